"""Latents across tasks: how well they tell the task, and how far a person's latent moves, against their behaviour.

These are the geometry paper's sections 3.2.3 and 3.3.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from parcelle.analysis.columns import Columns, values_of
from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.analysis.scores import score_in_folds
from parcelle.evaluation.estimators import Examples, estimator_method
from parcelle.study.target import Target

FOLDS = 5
NO_TASKS = "It needs a task column with two or more tasks. Name yours with --task."
LEAST_PEOPLE = 10


def task_classifier() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))


def decode_tasks(profiles: Profiles, tasks: pd.Series, seed: int) -> dict[str, float | None]:
    """Out-of-fold accuracy, with folds by person and family, from the latents and from as many PCA scores."""
    if tasks.nunique() < 2:
        raise LeftOut(NO_TASKS)
    known = tasks.notna().to_numpy()
    (labels, names), people = pd.factorize(tasks[known]), profiles.scans["_group"].to_numpy()[known]
    if len(set(people)) < FOLDS:
        raise LeftOut(
            f"It needs {FOLDS} or more unrelated people with a task, and there are {len(set(people))}."
        )
    splitter = GroupKFold(FOLDS, shuffle=True, random_state=seed)
    if any(len(set(labels[fit])) < 2 for fit, _ in splitter.split(labels, groups=people)):
        raise LeftOut("Too few people did more than the one task for every fold to have two.")
    target, unseen, rows = Target("task", tuple(names)), profiles.unseen[known], np.arange(len(labels))
    methods = [
        estimator_method(name, task_classifier(), target, [Examples(rows, features[known])])
        for name, features in (("model", profiles.latents), ("pca", profiles.pca_scores))
    ]
    board = score_in_folds(profiles.scans[known], target, labels, methods, splitter)
    scores: dict[str, float | None] = {
        "tasks": tasks.nunique(),
        "commonest": np.bincount(labels).max() / len(labels),
    }
    for method in methods:
        scores[method.name] = board.pooled.estimate(method, "accuracy").value
        scores[f"{method.name}_unseen"] = (
            board.among(unseen).estimate(method, "accuracy").value if unseen.any() else None
        )
    return scores


@dataclass(frozen=True)
class Reconfiguration:
    by_task: pd.Series
    """For each person and task, the distance of the task's latent from the mean of that person's tasks."""
    by_person: pd.DataFrame
    """Each person's mean dispersion, and their variance across tasks along each principal component."""

    @property
    def task_summary(self) -> pd.DataFrame:
        return self.by_task.groupby("task").agg(people="size", mean="mean", sd="std").reset_index()

    @property
    def person_summary(self) -> pd.DataFrame:
        return self.by_person.agg(["mean", "std"]).T


def reconfiguration(
    latents: np.ndarray, components: pd.DataFrame, people: pd.Series, tasks: pd.Series
) -> Reconfiguration:
    """Runs of one task are averaged first, and people with one task are left out."""
    if tasks.nunique() < 2:
        raise LeftOut(NO_TASKS)
    several = tasks.groupby(people).transform("nunique") > 1
    if not several.any():
        raise LeftOut("Nobody has scans of two or more tasks.")
    keys = [people.rename("person"), tasks.where(several).rename("task")]
    places = pd.DataFrame(latents, people.index).groupby(keys).mean()
    offsets = places - places.groupby("person").transform("mean")
    dispersion = pd.Series(np.linalg.norm(offsets, axis=1), offsets.index, name="dispersion")
    variances = components.groupby(keys).mean().groupby("person").var().add_prefix("variance along ")
    mean = dispersion.groupby("person").mean().to_frame("mean dispersion")
    return Reconfiguration(dispersion, mean.join(variances))


def regress(outcome: pd.Series, predictor: pd.Series, covariates: pd.DataFrame) -> dict[str, float] | None:
    """The predictor's standardised β in least squares, on complete rows. None if they cannot give one."""
    complete = outcome.notna() & predictor.notna() & covariates.notna().all(axis=1)
    y, x, others = outcome[complete], predictor[complete], covariates[complete]
    if len(y) < LEAST_PEOPLE or y.nunique() < 2 or x.nunique() < 2:
        return None
    design = np.column_stack(
        [np.ones(len(y)), *([pd.get_dummies(others).to_numpy(float)] if others.size else [])]
    )
    both = stats.zscore(np.column_stack([y, x]))
    weights, _, rank, _ = np.linalg.lstsq(design, both)
    (y_left, x_left), freedom = (both - design @ weights).T, len(y) - rank - 1
    if freedom < 3 or min(x_left.std(), y_left.std()) < 1e-8:
        return None
    beta = x_left @ y_left / (x_left @ x_left)
    error = max(np.sqrt(np.square(y_left - beta * x_left).sum() / freedom / (x_left @ x_left)), 1e-300)
    margin = stats.t.ppf(0.975, freedom) * error
    p = 2 * stats.t.sf(abs(beta) / error, freedom)
    return {"people": len(y), "beta": beta, "low": beta - margin, "high": beta + margin, "p": p}


def associations(moves: Reconfiguration, scans: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """Every test, with Benjamini and Hochberg's `q` among those per task and among those per person."""
    if not columns.behaviour:
        raise LeftOut("It needs a column of behaviour, such as accuracy or iq. Name yours with --behaviour.")
    names = dict.fromkeys((*columns.behaviour, *columns.covariates))
    values = pd.DataFrame({name: values_of(scans[name]) for name in names})
    summary = {name: "mean" if pd.api.types.is_numeric_dtype(values[name]) else "first" for name in names}
    keys = [scans["person"], columns.tasks(scans).rename("task")]
    per_task = values.groupby(keys).agg(summary).reindex(moves.by_task.index)
    per_person = values.groupby(keys[0]).agg(summary).reindex(moves.by_person.index)
    tests = [("task", task, moves.by_task[rows.index], rows) for task, rows in per_task.groupby("task")]
    tests += [("person", "all", predictor, per_person) for _, predictor in moves.by_person.items()]
    found = [
        {"per": level, "task": task, "predictor": predictor.name, "behaviour": name, **result}
        for level, task, predictor, rows in tests
        for name in columns.behaviour
        if (result := regress(rows[name], predictor, rows[[c for c in columns.covariates if c != name]]))
    ]
    if not found:
        raise LeftOut(
            f"It needs {LEAST_PEOPLE} or more people with two tasks, all covariates, and differing values of "
            f"{' or '.join(columns.behaviour)}."
        )
    table = pd.DataFrame(found)
    return table.assign(q=table.groupby("per")["p"].transform(stats.false_discovery_control))
