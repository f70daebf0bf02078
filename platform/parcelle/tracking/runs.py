"""MLflow runs: their parameters, their curves, and the model that each registers."""

import logging
import re
import subprocess
import tempfile
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from parcelle.core.cache import code_version
from parcelle.core.storage import home
from parcelle.tracking.client import EXPERIMENT, TrackingError, connect, is_stranded, place_for_models
from parcelle.tracking.registry import BUNDLE_PATH, require_valid_name

if TYPE_CHECKING:
    from parcelle.model import Model

_WITHHELD = "(withheld)"
_PARAMETERS = [
    ("atlas", "string", ""),
    ("target", "string", ""),
    ("site", "string", ""),
    ("output", "string", ""),
    ("tr", "double", 0.0),
]
_SERVING = (
    *("torch", "torch-geometric", "numpy", "pandas", "pyarrow", "scipy", "scikit-learn"),
    *("safetensors", "pydantic", "pyyaml", "filelock", "threadpoolctl"),
)
_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def _version_and_commit() -> str:
    """The code's version, and its commit if it runs from a checkout."""
    if not (_PACKAGE.parents[1] / ".git").exists():
        return code_version()
    found = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=_PACKAGE, capture_output=True, text=True
    )
    return f"{code_version()} commit {found.stdout.strip()}" if found.returncode == 0 else code_version()


@dataclass(frozen=True)
class TrackedRun:
    id: str

    @classmethod
    def start(
        cls,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, Any] | None = None,
        key: str | None = None,
        storage: str | None = None,
    ) -> "TrackedRun":
        """Start a run, or reopen the one that was started with the same `key`, which must hold no quote.

        `storage` is the command's `cluster.storage`, where a database without a server keeps its models.
        """
        with connect() as client:
            from mlflow.entities import Param

            experiment = _experiment(client, storage)
            if key and (earlier := client.search_runs([experiment], f"tags.key = '{key}'", max_results=1)):
                client.update_run(earlier[0].info.run_id, "RUNNING")
                return cls(earlier[0].info.run_id)
            texts = {**(tags or {}), "code_version": _version_and_commit(), **({"key": key} if key else {})}
            run = client.create_run(experiment, run_name=name, tags={k: str(v) for k, v in texts.items()})
            client.log_batch(
                run.info.run_id,
                params=[Param(_valid_key(k), _parameter_text(k, v)) for k, v in params.items()],
            )
            return cls(run.info.run_id)

    def log(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self.log_many({step: metrics})

    def log_many(self, by_step: Mapping[int, Mapping[str, float]]) -> None:
        with connect() as client:
            from mlflow.entities import Metric

            now = int(time.time() * 1000)
            points = [
                Metric(_valid_key(name), float(value), now, step)
                for step, metrics in by_step.items()
                for name, value in metrics.items()
            ]
            client.log_batch(self.id, metrics=points)

    def register(self, model: "Model", name: str, tags: Mapping[str, Any] | None = None) -> int:
        """Store it as a pyfunc model, and make it the next version of `name`."""
        require_valid_name(name)
        with connect() as client, tempfile.TemporaryDirectory() as scratch:
            from mlflow.exceptions import MlflowException
            from mlflow.models import ModelSignature
            from mlflow.pyfunc import save_model
            from mlflow.types import ParamSchema, ParamSpec

            # MLflow names an artifact after its folder.
            copy = Path(scratch, Path(BUNDLE_PATH).name)
            _without_filter(model).save(copy)
            warnings.filterwarnings("ignore", ".*An input example was not provided")
            save_model(
                f"{scratch}/model",
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                artifacts={"bundle": str(copy)},
                signature=ModelSignature(params=ParamSchema([ParamSpec(*each) for each in _PARAMETERS])),
                pip_requirements=_requirements(),
            )
            client.log_artifacts(self.id, f"{scratch}/model", "model")
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            source = f"{client.get_run(self.id).info.artifact_uri}/model"
            texts = {key: str(value) for key, value in {**_summary_tags(model), **(tags or {})}.items()}
            return int(client.create_model_version(name, source, self.id, tags=texts).version)

    def finish(self, status: str = "FINISHED") -> None:
        with connect() as client:
            client.set_terminated(self.id, status)


def _experiment(client: Any, storage: str | None) -> str:
    """MLflow fixes where an experiment's models go when it is made. One that is of no use is renamed and replaced."""
    with FileLock(home() / "mlflow.lock"):
        found = client.get_experiment_by_name(EXPERIMENT)
        deleted = found and found.lifecycle_stage != "active"
        if found and not deleted and not is_stranded(found.artifact_location):
            return found.experiment_id
        place = place_for_models(storage)
        if found:
            if deleted:  # It keeps its name, and only a live one can be renamed.
                client.restore_experiment(found.experiment_id)
            fate = "deleted" if deleted else "earlier"
            client.rename_experiment(found.experiment_id, f"{EXPERIMENT}-{fate}-{found.experiment_id}")
            if deleted:
                client.delete_experiment(found.experiment_id)
        return client.create_experiment(EXPERIMENT, place)


def _parameter_text(key: str, value: Any) -> str:
    """A parameter's value as text. Any `where` filter in it is withheld, since a filter can list subjects."""
    if key.endswith("where") and value is not None:
        return _WITHHELD
    return re.sub(r"(?s)(\bwhere['\"]?\s*[=:]).*", rf"\1{_WITHHELD}", str(value))[:6000]


def _without_filter(model: "Model") -> "Model":
    if model.network is None:
        return model
    return replace(model, network=replace(model.backbone, config=model.config.without_filters(_WITHHELD)))


def _summary_tags(model: "Model") -> dict[str, str]:
    """What `models list` shows, so that it need not fetch any bundle."""
    scores = {"validation loss": model.facts.get("validation_loss")}
    if tested := model.facts.get("cross_validation"):
        scores = {
            key.removeprefix("model_"): each for key, each in tested.items() if key.startswith("model_")
        }
    score = [f"{name} {value:.3f}" for name, value in scores.items() if value is not None]
    told = {"atlases": list(model.atlases), "heads": list(model.heads), "score": score}
    return {key: ",".join(names)[:250] for key, names in told.items() if names}


def _requirements() -> list[str]:
    """The libraries that serving imports.

    parcelle itself is left out, since an installer would look that name up in a public index.
    """
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in _SERVING]


def _valid_key(key: str) -> str:
    """Keys can hold users' names, such as a cohort's, and MLflow allows few characters in them."""
    return "".join(letter if letter.isalnum() or letter in "_-. " else "_" for letter in key)[:250]


def probe_tracking(storage: str | None = None) -> None:
    """Try what the end of a run needs: a run, an artifact and the registry. The run is then deleted."""
    run = TrackedRun.start("doctor", {}, storage=storage)
    with connect() as client:
        client.log_text(run.id, "parcelle doctor", "doctor.txt")
        client.search_registered_models(max_results=1)
        client.set_terminated(run.id)
        client.delete_run(run.id)


_SECONDS_PER_WRITE = 10
_SECONDS_AFTER_FAILURE = 300

logger = logging.getLogger(__name__)


class Journal:
    """A training run's curves, written to MLflow in batches.

    Training goes on whatever happens to MLflow: what could not be written is tried again later.
    """

    def __init__(
        self,
        name: str,
        key: str,
        params: Mapping[str, Any],
        tags: Mapping[str, Any],
        storage: str | None = None,
    ) -> None:
        place_for_models(storage)  # A run whose model could not be kept is refused before it trains.
        self._start = lambda: TrackedRun.start(name, params, tags, key, storage)
        self._run: TrackedRun | None = None
        self._unwritten: dict[int, Mapping[str, float]] = {}
        self._next_write = 0.0

    def note(self, metrics: Mapping[str, float], step: int) -> None:
        self._unwritten[step] = metrics
        if time.monotonic() >= self._next_write:
            try:
                self.flush()
                self._next_write = time.monotonic() + _SECONDS_PER_WRITE
            except TrackingError as error:
                logger.warning("%s\nTraining goes on, and the model will be saved.", error)
                self._next_write = time.monotonic() + _SECONDS_AFTER_FAILURE

    def flush(self) -> TrackedRun:
        self._run = self._run or self._start()
        self._run.log_many(self._unwritten)
        self._unwritten = {}
        return self._run

    def abandon(self, status: str) -> None:
        """Mark a run that has started as KILLED or FAILED, if MLflow lets us."""
        if self._run:
            with suppress(TrackingError):
                self.flush().finish(status)
