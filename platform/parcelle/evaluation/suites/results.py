"""A benchmark's scores as tables, for each task and as a mean over tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from parcelle.evaluation.methods import Method
from parcelle.evaluation.results import finite
from parcelle.evaluation.scoreboard import Comparison, Mean
from parcelle.evaluation.suites.scoring import (
    ALL,
    OVERALL,
    Cell,
    Scores,
    TaskScorer,
    benchmark_rows,
    controls_of,
)
from parcelle.study.publication import public_recipe

MEAN = "mean over tasks"
TANGENT = Method.baseline("tangent")


@dataclass(frozen=True)
class BenchmarkResults:
    description: str
    models: Sequence[str]
    tasks: Sequence[TaskScorer]
    by_task: Mapping[str, Scores]

    @property
    def restored(self) -> str:
        return " ".join(dict.fromkeys(filter(None, (task.job.study.scans.restored for task in self.tasks))))

    @property
    def synthetic(self) -> bool:
        return any(
            task.job.study.scans.synthetic or each.model.synthetic
            for task in self.tasks
            for each in task.job.candidates.values()
        )

    @cached_property
    def methods(self) -> list[Method]:
        """The rows of the tables."""
        return benchmark_rows(
            self.models, dict.fromkeys(name for task in self.tasks for name in task.job.tables)
        )

    @property
    def label_counts(self) -> list[str]:
        counts = {count for task in self.tasks for count in task.job.study.recipe.report.label_counts}
        return [*map(str, sorted({0, *counts})), ALL]

    @cached_property
    def contenders(self) -> list[Method]:
        """The models, and the tables of embeddings that every task has, the best first."""
        methods = [method for method in self.methods if method.role in ("model", "embeddings")]
        whole = [
            method
            for method in methods
            if all(Cell(OVERALL, method) in each for each in self.by_task.values())
        ]
        return sorted(whole, key=lambda method: -self.mean(Cell(OVERALL, method))[0].value)

    @property
    def tied(self) -> list[Method]:
        """The best contender, and those that cannot be told from it."""
        best, *others = self.contenders
        return [best, *(method for method in others if self.overall(best, method).outcome != "better")]

    def overall(self, first: Method, second: Method) -> Comparison:
        return self.mean(Cell(OVERALL, first, second))[0].comparison("r")

    def mean(self, cell: Cell) -> tuple[Mean, int]:
        """Over the tasks that have the cell, and how many they are."""
        found = {
            place: mean
            for place, task in enumerate(self.tasks)
            if (mean := self.by_task[task.name].get(cell)) and np.isfinite(mean.value)
        }
        return mean_over_tasks(list(found.values()), self._cohorts[list(found)]), len(found)

    @cached_property
    def _cohorts(self) -> np.ndarray:
        """A number for each task, shared by those that have people or scans in common."""
        tables = [task.job.study.scans.scans for task in self.tasks]
        marks = [{*each["person"], *each["_digest"]} for each in tables]
        return connected_components(
            np.array([[not one.isdisjoint(other) for one in marks] for other in marks])
        )[1]

    def scores(self) -> pd.DataFrame:
        """The learning curves."""
        return self._table([(method, None) for method in self.methods])

    def against_tangent(self) -> pd.DataFrame:
        return self._table([(method, TANGENT) for method in self.methods])

    def pretraining(self) -> pd.DataFrame:
        """Each network less its untrained encoder, both frozen and on local labels alone."""
        return self._table([controls_of(name) for name in self.models])

    @property
    def pretraining_gains(self) -> dict[str, Comparison]:
        """The same over all tasks and numbers of labels, for each model that has both."""
        means = {name: self.mean(Cell(OVERALL, *controls_of(name))) for name in self.models}
        return {name: mean.comparison("r") for name, (mean, tasks) in means.items() if tasks}

    def model_pairs(self) -> pd.DataFrame:
        return self._table(list(combinations(self.contenders, 2)))

    def task_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "task": task.name,
                "label": task.job.study.target.name,
                "metric": task.metric,
                "people": task.job.study.people,
                "atlases": ", ".join(task.job.study.scans.atlases),
                "folds": len(task.job.folds),
                "draws": task.draws * len(task.job.folds),
                "all_labels": task.most_labels,
                "skipped_label_counts": ", ".join(map(str, task.skipped)),
            }
            for task in self.tasks
        )

    def overlap(self) -> pd.DataFrame:
        """Whose unlabelled scans each model has seen. None is unknown."""
        return pd.DataFrame(
            {"task": task.name, "model": each.name, "people_in_pretraining": each.overlap.people}
            for task in self.tasks
            for each in task.job.candidates.values()
        ).astype({"people_in_pretraining": "Int64"})

    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds."""
        tables = {
            "tasks": self.task_table(),
            "scores": self.scores(),
            "against_tangent": self.against_tangent(),
            "pretraining": self.pretraining(),
            "model_pairs": self.model_pairs(),
            "overlap": self.overlap(),
        }
        return finite(
            {
                "best": [method.name for method in self.tied],
                "synthetic": self.synthetic,
                **{name: table.to_dict("records") for name, table in tables.items()},
                "recipes": {task.name: public_recipe(task.job.study) for task in self.tasks},
            }
        )

    def _table(self, pairs: Sequence[tuple[Method, Method | None]]) -> pd.DataFrame:
        cells = [Cell(labels, *pair) for pair in pairs for labels in (*self.label_counts, OVERALL)]
        rows = [self._row(MEAN, cell, *self.mean(cell), "r") for cell in cells]
        rows += [
            self._row(task.name, cell, self.by_task[task.name][cell], 1, task.metric)
            for task in self.tasks
            for cell in cells
            if cell in self.by_task[task.name]
        ]
        return pd.DataFrame(row for row in rows if row["tasks"])

    def _row(self, task: str, cell: Cell, mean: Mean, tasks: int, metric: str) -> dict[str, Any]:
        row = {"task": task, "tasks": tasks, "labels": cell.labels}
        row |= {"role": cell.method.role, "method": cell.method.name}
        if cell.against is None:
            return row | asdict(mean.estimate(metric))
        compared = asdict(mean.comparison(metric))
        del compared["metric"]
        return row | {"against": cell.against.name} | compared


def mean_over_tasks(means: Sequence[Mean], cohorts: np.ndarray) -> Mean:
    """Tasks of one cohort are taken to err together, which is the worst case, and cohorts independently."""
    if not means:
        return Mean(np.nan, np.nan, 1)
    table = pd.DataFrame(map(asdict, means))
    grouped = table.groupby(cohorts)
    variances = (grouped["error"].sum() / len(means)) ** 2
    if not variances.any():  # Every task compares a method with itself.
        return Mean(0.0, 0.0, int(table["freedom"].min()))
    # Welch and Satterthwaite's degrees of freedom.
    freedom = variances.sum() ** 2 / (variances**2 / grouped["freedom"].min()).sum()
    return Mean(float(table["value"].mean()), float(np.sqrt(variances.sum())), round(freedom))
