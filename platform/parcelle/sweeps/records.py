"""A sweep's trials as a table and as MLflow runs, and its winner in the registry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from parcelle.bundle.files import is_bundle
from parcelle.core.config import flatten
from parcelle.core.storage import run_storage
from parcelle.model import Model
from parcelle.people.training_record import LabelRecord
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.stages import complete, record, register
from parcelle.study.study import Study
from parcelle.sweeps.results import SweepResults
from parcelle.sweeps.trials import TrialFolder
from parcelle.tracking.journal import Journal
from parcelle.tracking.runs import TrackedRun

_PARENT = "mlflow.parentRunId"


def trial_table(folders: Sequence[TrialFolder], points: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    rows = []
    for number, (folder, point) in enumerate(zip(folders, points, strict=True)):
        state = folder.state
        error = state.get("error") or (
            None if state["scores"] else "Its process died, perhaps for lack of memory."
        )
        rows.append(
            {
                "trial": number,
                **point,
                "status": "failed" if error else "finished" if state["finished"] else "stopped early",
                "score": None if error else state["scores"][-1],
                **{key: state.get(key) for key in ("validation_loss", "reconstruction", "epochs", "seconds")},
                "error": error,
            }
        )
    table = pd.DataFrame(rows).astype({"score": float, "validation_loss": float, "reconstruction": float})
    # A key's choices can mix types, which one Parquet column cannot.
    return table.astype({key: str for key in points[0] if table[key].dtype == object})


def track(name: str, key: str, results: SweepResults, folders: Sequence[TrialFolder]) -> TrackedRun:
    """The sweep's MLflow run, with a child run for each trial."""
    parent = TrackedRun.start(name, results.facts, {"synthetic": results.synthetic}, key)
    for row, folder in zip(results.trials.to_dict("records"), folders, strict=True):
        params = {column: row[column] for column in (*results.varied, "seed") if column in row}
        tags = {_PARENT: parent.id, "synthetic": results.synthetic}  # Not the error, which can name people.
        child = TrackedRun.start(f"{name}-{row['trial']}", params, tags, f"{key}-{folder.location.name}")
        child.log_many(dict(enumerate(folder.state.get("history", ()), 1)))
        if row["status"] != "failed":
            child.log({results.metric: row["score"]})
        child.finish({"finished": "FINISHED", "failed": "FAILED"}.get(row["status"], "KILLED"))
    if results.test:
        parent.log(
            {
                f"test_{results.metric}": results.test.model,
                f"test_tangent_{results.metric}": results.test.tangent,
            }
        )
    parent.finish()
    return parent


def crown(
    run: Pretraining, trial: TrialFolder, judged_by: Study, name: str, key: str, parent: TrackedRun
) -> str:
    """Register the winning trial. It was chosen by the labels of `judged_by`, and remembers that."""
    folder = run_storage(run.config.cluster.storage) / "runs" / f"{key}-{trial.location.name}"
    if not is_bundle(folder / "model"):
        record(run, folder)
        model = complete(run, Model.load(trial.location / "model"), folder)
        chosen_by = LabelRecord.of(judged_by.target, judged_by.scans, in_weights=True)
        provenance = model.provenance.including(judged_by.scans, chosen_by)
        replace(model, provenance=provenance, facts={**model.facts, "sweep": key}).save(folder / "model")
    journal = Journal(
        name,
        f"{key}-{trial.location.name}",
        flatten(run.config.model_dump(mode="json")),
        {_PARENT: parent.id},
    )
    return register(Model.load(folder / "model"), name, journal).uri
