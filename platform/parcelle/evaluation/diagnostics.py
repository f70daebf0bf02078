"""How a method's predictions go with the labels: its ROC curve, calibration, confusion matrix and agreement."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.evaluation.methods import Which
from parcelle.evaluation.metrics import confidence
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.disclosure import LEAST_PEOPLE

_UNITS_PER_BIN = 20
_MOST_BINS = 30


@dataclass(frozen=True)
class Diagnostics:
    board: Scoreboard

    def roc(self, method: Which) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, averaged over folds and, where there are more than two, over classes."""
        board, grid, curves = self.board, np.linspace(0, 1, 201), []
        for fold, said in zip(board.folds, board.predictions[method], strict=True):
            for each in [1] if board.target.binary else range(board.target.outputs):
                if len(set(positive := board.labels[fold.test] == each)) == 2:
                    curves.append(np.interp(grid, *_rates(positive, said.margins[:, each])))
        return np.r_[0, grid], np.r_[0, np.mean(curves or [grid * np.nan], axis=0)]

    def calibration(self, method: Which) -> tuple[np.ndarray, np.ndarray]:
        """The mean stated probability and the share that came true, in bins of equal size."""
        board = self.board.pooled
        pairs = zip(board.folds, board.predictions[method], strict=True)
        stated, right = np.hstack([confidence(board.target, board.labels[f.test], said) for f, said in pairs])
        bins = np.array_split(stated.argsort(), np.clip(len(board.labels) // _UNITS_PER_BIN, 2, 10))
        return np.array([stated[rows].mean() for rows in bins]), np.array(
            [right[rows].mean() for rows in bins]
        )

    def confusion(self, method: Which = "model") -> np.ndarray:
        """Test units by [label, predicted class], as a mean over the repeats."""
        board = self.board.pooled
        counts = np.zeros((board.target.outputs,) * 2)
        for fold, said in zip(board.folds, board.predictions[method], strict=True):
            np.add.at(counts, (board.labels[fold.test], said.decisions), 1)
        return counts / len(board.folds)

    def agreement(self, method: Which, people: pd.Series) -> pd.DataFrame:
        """The mean `true` and `predicted` value and the predictions' `sd`, in bins of the true value.

        A point for each person would publish their label, so a bin has at least five. `people` names each unit's.
        """
        board = self.board.pooled
        test = board.folds[0].test
        table = pd.DataFrame(
            {"true": board.labels[test], "predicted": board.predictions[method][0].decisions}
        )
        rank = table["true"].groupby(people.to_numpy()[test]).mean().rank(method="first") - 1
        bins = rank * np.clip(len(rank) // LEAST_PEOPLE, 1, _MOST_BINS) // len(rank)
        by_bin = table.groupby(bins[people.to_numpy()[test]].to_numpy())
        return by_bin.mean().assign(sd=by_bin["predicted"].std())


def _rates(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates as the threshold falls."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.r_[0, np.bincount(ranks, each).cumsum()] for each in (~positive, positive))
    return false / false[-1], true / true[-1]
