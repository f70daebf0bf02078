"""How well frozen latents tell the task (geometry paper, section 3.2.3)."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.analysis.scores import score_in_folds
from parcelle.evaluation.estimators import Examples, estimator_method
from parcelle.study.target import Target

FOLDS = 5
NO_TASKS = "It needs a task column with two or more tasks. Name yours with --task."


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
