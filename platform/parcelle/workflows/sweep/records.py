"""A sweep's trials as a table and as MLflow runs, and its winner in the registry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from parcelle.bundle import MANIFEST, Bundle
from parcelle.config.loading import flatten
from parcelle.data.selection import Selection
from parcelle.evaluation.overlap import remembering
from parcelle.evaluation.sweep_findings import SweepFindings
from parcelle.storage import run_storage
from parcelle.tracking.journal import Journal
from parcelle.tracking.runs import TrackedRun
from parcelle.workflows.preparation import Pretraining
from parcelle.workflows.pretrain import complete, record, register
from parcelle.workflows.sweep.trials import TrialFolder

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


def track(name: str, key: str, findings: SweepFindings, folders: Sequence[TrialFolder]) -> TrackedRun:
    """The sweep's MLflow run, with a child run for each trial."""
    parent = TrackedRun.start(name, findings.facts, {"synthetic": findings.synthetic}, key)
    for row, folder in zip(findings.trials.to_dict("records"), folders, strict=True):
        params = {column: row[column] for column in (*findings.varied, "seed") if column in row}
        tags = {
            _PARENT: parent.id,
            "synthetic": findings.synthetic,
            **({"error": row["error"]} if row["status"] == "failed" else {}),
        }
        child = TrackedRun.start(f"{name}-{row['trial']}", params, tags, f"{key}-{folder.location.name}")
        child.log_many(dict(enumerate(folder.state.get("history", ()), 1)))
        if row["status"] != "failed":
            child.log({findings.metric: row["score"]})
        child.finish({"finished": "FINISHED", "failed": "FAILED"}.get(row["status"], "KILLED"))
    if findings.test:
        parent.log(
            {
                f"test_{findings.metric}": findings.test.model,
                f"test_tangent_{findings.metric}": findings.test.tangent,
            }
        )
    parent.finish()
    return parent


def crown(
    run: Pretraining, trial: TrialFolder, judged_by: Selection, name: str, key: str, parent: TrackedRun
) -> str:
    """Register the winning trial. It was chosen by the labels of `judged_by`, and remembers that."""
    folder = run_storage(run.config.cluster.storage) / "runs" / f"{key}-{trial.location.name}"
    if not (folder / "model" / MANIFEST).exists():
        record(run, folder)
        bundle = remembering(complete(run, Bundle.load(trial.location / "model"), folder), judged_by)
        replace(bundle, facts={**bundle.facts, "sweep": key}).save(folder / "model")
    journal = Journal(
        name,
        f"{key}-{trial.location.name}",
        flatten(run.config.model_dump(mode="json")),
        {_PARENT: parent.id},
    )
    return register(Bundle.load(folder / "model"), name, journal).uri
