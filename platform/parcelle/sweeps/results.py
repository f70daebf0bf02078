"""What a sweep found, as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from parcelle.core.wording import without_paths
from parcelle.evaluation.scoreboard import Comparison
from parcelle.study.publication import without_ids
from parcelle.study.study import Study
from parcelle.sweeps.differences import ALIKE
from parcelle.sweeps.trials import TrialFolder


@dataclass(frozen=True)
class TestScore:
    """A search's winner on the people who took no part in choosing it."""

    people: int
    model: float
    tangent: float
    comparison: Comparison


@dataclass(frozen=True)
class SweepResults:
    title: str
    metric: str
    synthetic: bool
    facts: Mapping[str, object]
    trials: pd.DataFrame
    varied: Sequence[str]
    """The columns of `trials` that hold a grid's axes or a search's keys."""
    winner: int | None = None
    summary: pd.DataFrame | None = None
    test: TestScore | None = None
    importance: Mapping[str, float] = field(default_factory=dict)
    registered: str | None = None
    baseline: str = "tangent ridge"
    """What the columns named `tangent` hold."""
    restored: str | None = None
    subjects: frozenset[str] = field(default=frozenset(), repr=False)
    """The IDs that a trial's error might quote."""

    @property
    def public_trials(self) -> pd.DataFrame:
        """The trials without the paths that an error or a searched key may hold, and without an error's IDs."""
        trials = self.trials.apply(
            lambda column: column.map(lambda each: without_paths(each) if isinstance(each, str) else each)
        )
        return trials.assign(error=trials["error"].map(partial(without_ids, ids=self.subjects), "ignore"))

    @property
    def best(self) -> dict[str, str]:
        """The winner's label on each axis, or its value of each key."""
        return self.public_trials.set_index("trial").loc[self.winner, list(self.varied)].astype(str).to_dict()

    @property
    def reference(self) -> str:
        """The first label on a grid's first axis, with which the other rows are compared."""
        return self._rows[self.varied[0]].iloc[0]

    @property
    def like_reference(self) -> list[list[str]]:
        """The labels of the rows whose embeddings are nearly those of their reference."""
        return self._rows.loc[self._rows["embeddings_differ"] < ALIKE, list(self.varied)].to_numpy().tolist()

    @property
    def reconstruction_errors(self) -> pd.Series:
        """Each row's mean squared error on unseen people. NaN unless it is an autoencoder."""
        return self.trials.groupby(list(self.varied), sort=False)["reconstruction"].mean()

    def outcomes(self, rival: str) -> Counter[str]:
        """How many rows are better than `tangent` or their `reference`, worse, or not distinguishable."""
        return Counter(self._rows[f"{rival}_outcome"].dropna())

    @property
    def _rows(self) -> pd.DataFrame:
        assert self.summary is not None, "Only a grid has rows."
        return self.summary


@dataclass(frozen=True)
class Swept:
    """The results of a grid or a search, with what is needed to record them and to register the winner."""

    results: SweepResults
    folders: list[TrialFolder]
    judged_by: Study | None
    """The people whose labels chose the winner, if any did."""
    best_model: int | None = None
    """The trial to register. A grid's winner may be a row that pretrains nothing, such as tangent ridge."""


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
