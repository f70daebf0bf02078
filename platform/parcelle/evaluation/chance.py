"""Whether a method scores better than guessing, and the shuffled labels of a permutation test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.evaluation.methods import Which
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.study import Study


@dataclass(frozen=True)
class AgainstChance:
    metric: str
    value: float
    low: float
    high: float
    chance: float
    beats: bool
    """Whether the whole 95% interval lies above `chance`."""


def against_chance(board: Scoreboard, method: Which = "model") -> AgainstChance:
    """By the board's own metric for classes. A measurement goes by r, since MAE has no fixed level of chance."""
    metric = board.metric if board.target.classes else "r"
    if metric == "balanced_accuracy":
        # A fold that lacks some classes, as a site may, is easier to guess.
        present = [len(np.unique(board.labels[fold.test])) for fold in board.folds]
        chance = float(np.mean([1 / count for count in present if count > 1] or np.nan))
    else:
        chance = 0.5 if metric == "auc" else 0.0
    score = board.estimate(method, metric)
    return AgainstChance(metric, score.value, score.low, score.high, chance, score.low > chance)


def permuted_labels(study: Study, count: int) -> np.ndarray:
    """[count, units] labels, exchanged whole among groups of one site and one size.

    Where people go through the classes themselves, as with tasks, labels are shuffled within each person.
    """
    units = study.units
    random = np.random.default_rng(study.recipe.seed)
    people = units.groupby("person")
    if study.target.classes and (people["label"].nunique() > 1).mean() > 0.5:
        cells = [np.asarray(rows)[:, None] for rows in people.indices.values()]
    else:
        rows_of: dict[tuple, list[np.ndarray]] = {}
        sites = pd.factorize(units["site"])[0]
        for rows in units.groupby(study.groups).indices.values():
            rows_of.setdefault(tuple(sites[rows]), []).append(rows)
        cells = [np.array(rows) for rows in rows_of.values()]
    labels = study.labels
    shuffled = np.tile(labels, (count, 1))
    for cell in cells:
        order = random.permuted(np.tile(np.arange(len(cell)), (count, 1)), axis=1)
        shuffled[:, cell] = labels[cell[order]]
    return shuffled


def p_value(observed: float, permuted: np.ndarray, sign: int) -> float:
    """The share of labellings, the real one among them, that score as well as it does."""
    return float((1 + (sign * permuted >= sign * observed - 1e-12).sum()) / (1 + len(permuted)))
