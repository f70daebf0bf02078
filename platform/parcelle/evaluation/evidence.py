"""What a saved head records of its test: whether it beat chance, and its scores with their intervals."""

from dataclasses import astuple

import numpy as np

from parcelle.evaluation.chance import AgainstChance, against_chance
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.head import Evidence
from parcelle.study.folds import Fold
from parcelle.study.study import Study
from parcelle.study.target import Prediction

_RECORDED = ("auc", "balanced_accuracy", "sensitivity", "specificity", "mae", "r")


def evidence_on(board: Scoreboard, chance: AgainstChance) -> Evidence:
    """For the board's first model."""
    scores = {
        metric: astuple(each) for metric, each in board.estimates("model").items() if metric in _RECORDED
    }
    return Evidence(
        chance.beats,
        {name: each for name, each in scores.items() if np.isfinite(each).all()},
    )


def evidence_of_held_out(study: Study, scores: np.ndarray) -> Evidence:
    """For a head whose only test is its own inner folds, as is that of a pretrained model.

    `scores` are [units, K], and NaN for a unit that took no part.
    """
    known = np.flatnonzero(np.isfinite(scores[:, 0]))
    study, everyone = study.subset(known), np.arange(len(known))
    said = {Method.of_model("head"): [Prediction(scores[known], study.target.prior(study.labels))]}
    board = Scoreboard(study.target, study.labels, study.groups, [Fold(0, 0, everyone, everyone)], said)
    return evidence_on(board, against_chance(study, board))
