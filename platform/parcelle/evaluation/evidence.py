"""What a saved head records of its test: whether it beat chance, and its scores with their intervals."""

from dataclasses import astuple

import numpy as np

from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.head import Evidence
from parcelle.people.groups import Groups
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target

_RECORDED = ("auc", "balanced_accuracy", "sensitivity", "specificity", "mae", "r")


def evidence_on(board: Scoreboard) -> Evidence:
    """For the board's first model."""
    scores = {
        metric: astuple(each) for metric, each in board.estimates("model").items() if metric in _RECORDED
    }
    return Evidence(
        bool(against_chance(board).beats),
        {name: each for name, each in scores.items() if np.isfinite(each).all()},
    )


def evidence_of_held_out(target: Target, labels: np.ndarray, groups: Groups, scores: np.ndarray) -> Evidence:
    """For a head whose only test is its own inner folds, as is that of a pretrained model."""
    everyone = np.arange(len(labels))
    said = {Method.of_model("head"): [Prediction(scores, target.prior(labels))]}
    return evidence_on(
        Scoreboard(target, labels, groups.renumbered(), [Fold(0, 0, everyone[:0], everyone)], said)
    )
