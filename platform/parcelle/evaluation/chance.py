"""Whether a method scores better than guessing."""

from dataclasses import dataclass

import numpy as np

from parcelle.evaluation.methods import Which
from parcelle.evaluation.scoreboard import Scoreboard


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
