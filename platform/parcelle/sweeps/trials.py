"""One trial of a sweep: pretrain, score, and keep the results in a folder, so that a sweep can resume."""

import hashlib
import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from parcelle.cluster.executor import open_executor
from parcelle.core.cache import Entry
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import Work
from parcelle.core.storage import Location
from parcelle.corpus.selection import Selection
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.config import PretrainConfig
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.stages import runner
from parcelle.study.target import Prediction
from parcelle.sweeps.config import PRETRAINED
from parcelle.sweeps.differences import Sample, sample_of
from parcelle.sweeps.reconstruction import reconstruction_error
from parcelle.sweeps.restoration import RestorationScorer
from parcelle.sweeps.scoring import Predictions, TrialScorer
from parcelle.training.engines import local_device
from parcelle.training.loop import Callbacks

Scorer = TrialScorer | RestorationScorer
Judged = tuple[Predictions, float | None, Sample]
"""A trial's predictions, its reconstruction error, and what is compared with other trials."""


def remembered(entry: Entry, predict: Callable[[], Predictions]) -> Predictions:
    """The predictions in the cache's `entry`, which are made only if it has none."""
    return [Prediction(*each) for each in entry.get(lambda: _stored(predict()))]


def _stored(predictions: Predictions) -> list[Any]:
    return [[each.scores, each.prior] for each in predictions]


@dataclass(frozen=True)
class TrialFolder:
    """A trial's state, checkpoints and model."""

    location: Location

    @classmethod
    def of(cls, root: Location, identity: object) -> "TrialFolder":
        return cls(root / "trials" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16])

    @property
    def state(self) -> dict[str, Any]:
        """Its `point`, its `scores` at each rung so far, whether it has `finished`, and any `error`."""
        return self._entry.read() or {"scores": [], "finished": False, "seconds": 0.0}

    @property
    def _entry(self) -> Entry:
        return Entry(self.location / "trial.entry")

    def update(self, **changes: Any) -> None:
        self._entry.write(self.state | changes)

    @property
    def predictions(self) -> Predictions:
        return [Prediction(*each) for each in self.state["predictions"]]

    @property
    def sample(self) -> Sample:
        """Empty for a row that scores no pretrained model."""
        return self.state["sample"]

    def restart_if_damaged(self) -> bool:
        """Forget the work of a trial whose state or finished model cannot be read, and say whether it was so."""
        state = self._entry.read()
        try:
            if state and (not state["finished"] or Model.load(self.location / "model")):
                return False
        except ParcelleError:
            pass
        self.location.remove()
        if state:
            self.update(point=state["point"], started=state["started"])
        return True


def run_trial(
    folder: TrialFolder,
    config: PretrainConfig,
    scans: Selection,
    scorer: Scorer,
    rungs: int = 1,
    method: str | None = None,
    linked: list[list[str]] | None = None,
) -> Iterator[tuple[int, float]]:
    """Train in `rungs` stages, each to twice the epochs of the last, and yield the score after each.

    A score comes with the training so far, in units of the first stage. Pausing changes no weight.
    `linked` are the groups of people that the driver found. Another node has neither its fingerprints nor its rulings.
    """
    run = Pretraining(config, scans, linked)
    for rung in range(rungs):
        if rung >= len(folder.state["scores"]):
            epochs = math.ceil(config.train.epochs / 2 ** (rungs - 1 - rung))
            _advance(folder, run, scans, scorer, epochs, method)
        yield 2**rung, scorer.sign * folder.state["scores"][rung]


def _advance(
    folder: TrialFolder,
    run: Pretraining,
    scans: Selection,
    scorer: Scorer,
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
            job = run.job(folder.location / "checkpoints", pause_after=epochs)
            result = run.train(job, execute, Callbacks())
    model = run.model(result)
    predictions, reconstruction, sample = _judge(run, model.backbone, scans, scorer, method)
    if result.finished:
        model.save(folder.location / "model")
    folder.update(
        scores=[*state["scores"], scorer.score(predictions)],
        finished=result.finished,
        history=result.state.history,
        epochs=model.facts["epochs"],
        validation_loss=model.facts["validation_loss"],
        reconstruction=reconstruction,
        predictions=_stored(predictions),
        sample=dict(sample),
        seconds=state["seconds"] + time.monotonic() - started,
    )
    if result.finished:
        (folder.location / "checkpoints").remove()


def _judge(
    run: Pretraining, backbone: Backbone, scans: Selection, scorer: Scorer, method: str | None
) -> Judged:
    """Score the trial's model. A trial that has workers reserves no core or GPU itself, so it sends this as a task."""
    cluster, trained = run.config.cluster, run.scans[~run.held_out]
    unseen = scans[~scans.scans["person"].isin(run.scans.scans["person"])]
    scored = scorer.scans[scorer.scans.scans["atlas"].isin(scorer.atlases_for(backbone.atlases))]

    def judge(device: str) -> Judged:
        placed = backbone.to(local_device(device))
        return (
            scorer.predict(placed, method, trained),
            reconstruction_error(method, placed, unseen),
            sample_of(placed.covering(scored.atlases), scored)
            if method in PRETRAINED and scorer.study
            else {},
        )

    if cluster.engine == "torch":
        return judge(cluster.device)
    with open_executor() as executor:
        (judged,) = executor.map(judge, [cluster.device], Work("Scoring", gpu=cluster.device != "cpu"))
    return judged


def recorded(
    folder: TrialFolder, point: Mapping[str, Any], scores: Iterator[tuple[int, float]]
) -> Iterator[tuple[int, float]]:
    """Pass on a trial's `scores`. If it fails, store the error in its folder and yield a score of NaN."""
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
