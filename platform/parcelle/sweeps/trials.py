"""One trial of a sweep: pretrain, score, and keep everything in a folder, so that nothing is done twice."""

import hashlib
import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from parcelle.cluster.tasks import map_tasks
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.selection import Selection
from parcelle.models.backbone import Backbone
from parcelle.models.config import PretrainConfig
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.stages import runner
from parcelle.study.target import Prediction
from parcelle.sweeps.config import PRETRAINED
from parcelle.sweeps.differences import Sample, sample_of
from parcelle.sweeps.references import reconstruction_error
from parcelle.sweeps.scoring import Predictions, TrialScorer
from parcelle.training.engines import local_device
from parcelle.training.loop import Callbacks

Judged = tuple[Predictions, float | None, Sample]
"""A trial's predictions, its reconstruction error, and what is compared with other trials."""


def save_predictions(file: Location, predictions: Predictions) -> None:
    arrays = {f"scores{fold}": np.ascontiguousarray(said.scores) for fold, said in enumerate(predictions)}
    arrays |= {f"prior{fold}": said.prior for fold, said in enumerate(predictions) if said.prior is not None}
    file.write(safetensors.numpy.save(arrays))


def load_predictions(file: Location) -> Predictions:
    arrays = safetensors.numpy.load(file.read())
    folds = sum(name.startswith("scores") for name in arrays)
    return [Prediction(arrays[f"scores{fold}"], arrays.get(f"prior{fold}")) for fold in range(folds)]


def remembered(file: Location, predict: Callable[[], Predictions]) -> Predictions:
    """The predictions in `file`, which are made only if it is not there yet."""
    if not file.exists():
        save_predictions(file, predict())
    return load_predictions(file)


@dataclass(frozen=True)
class TrialFolder:
    location: Location

    @classmethod
    def of(cls, root: Location, identity: object) -> "TrialFolder":
        return cls(root / "trials" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16])

    @property
    def state(self) -> dict[str, Any]:
        """Its `point`, its `scores` at each rung so far, whether it has `finished`, and any `error`."""
        file = self.location / "trial.json"
        return file.read_json() if file.exists() else {"scores": [], "finished": False, "seconds": 0.0}

    def update(self, **changes: Any) -> None:
        (self.location / "trial.json").write_json(self.state | changes)

    @property
    def predictions(self) -> Predictions:
        return load_predictions(self.location / "predictions.safetensors")

    @property
    def sample(self) -> Sample:
        """Empty for a row that scores no pretrained model."""
        file = self.location / "sample.safetensors"
        return safetensors.numpy.load(file.read()) if file.exists() else {}


def run_trial(
    folder: TrialFolder,
    config: PretrainConfig,
    scans: Selection,
    scorer: TrialScorer,
    rungs: int = 1,
    method: str | None = None,
) -> Iterator[tuple[int, float]]:
    """Score the run after 1, 2, 4… of its 2^(rungs − 1) shares of epochs. Pausing changes no weight."""
    run = Pretraining(config, scans)
    for rung in range(rungs):
        if rung >= len(folder.state["scores"]):
            epochs = math.ceil(config.train.epochs / 2 ** (rungs - 1 - rung))
            _advance(folder, run, scans, scorer, epochs, method)
        yield 2**rung, scorer.sign * folder.state["scores"][rung]


def _advance(
    folder: TrialFolder,
    run: Pretraining,
    scans: Selection,
    scorer: TrialScorer,
    epochs: int,
    method: str | None,
) -> None:
    started, state = time.monotonic(), folder.state
    if state["finished"]:
        folder.update(scores=[*state["scores"], state["scores"][-1]])
        return
    result = run.untrained
    if epochs:
        with runner(run.config, threads=1) as execute:
            result = execute(
                replace(run.job(folder.location / "checkpoints"), pause_after=epochs), Callbacks()
            )
    model = run.model(result)
    predictions, reconstruction, sample = _judge(run, model.backbone, scans, scorer, method)
    save_predictions(folder.location / "predictions.safetensors", predictions)
    (folder.location / "sample.safetensors").write(safetensors.numpy.save(dict(sample)))
    if result.finished:
        model.save(folder.location / "model")
    folder.update(
        scores=[*state["scores"], scorer.score(predictions)],
        finished=result.finished,
        history=result.state.history,
        epochs=model.facts["epochs"],
        validation_loss=model.facts["validation_loss"],
        reconstruction=reconstruction,
        seconds=state["seconds"] + time.monotonic() - started,
    )
    if result.finished:
        (folder.location / "checkpoints").remove()


def _judge(
    run: Pretraining, backbone: Backbone, scans: Selection, scorer: TrialScorer, method: str | None
) -> Judged:
    """A trial with workers holds no core or GPU, so a task does this."""
    cluster, trained = run.config.cluster, run.scans[~run.held_out]
    unseen = scans[~scans.scans["person"].isin(run.scans.scans["person"])]
    scored = scorer.study.scans[scorer.study.scans.scans["atlas"].isin(scorer.atlases_for(backbone.atlases))]

    def judge(backbone: Backbone, device: str) -> Judged:
        backbone = backbone.to(local_device(device))
        return (
            scorer.predict(backbone, method, trained),
            reconstruction_error(method, backbone, unseen),
            sample_of(backbone.covering(scored.atlases), scored) if method in PRETRAINED else {},
        )

    if cluster.engine == "torch":
        return judge(backbone, cluster.device)
    return map_tasks(judge, backbone, [cluster.device], gpu=cluster.device != "cpu")[0]


def recorded(
    folder: TrialFolder, point: Mapping[str, Any], scores: Iterator[tuple[int, float]]
) -> Iterator[tuple[int, float]]:
    """`scores`, with a failure written down in the folder and passed on as a score of NaN."""
    folder.update(point=dict(point), error=None, started=folder.state.get("started", time.time()))
    try:
        yield from scores
    except Exception as error:
        folder.update(
            error=str(error)
            if isinstance(error, ParcelleError)
            else traceback.format_exception_only(error)[-1]
        )
        yield 1, math.nan
