"""How a method's predictions go with the labels: its ROC curve, calibration, confusion matrix and agreement."""

from dataclasses import dataclass

import numpy as np

from parcelle.evaluation.methods import Which
from parcelle.evaluation.metrics import confidence
from parcelle.evaluation.scoreboard import Scoreboard

_UNITS_PER_BIN = 20


@dataclass(frozen=True)
class Diagnostics:
    board: Scoreboard

    def roc(self, method: Which) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, averaged over folds and, where there are more than two, over classes."""
        from sklearn.metrics import roc_curve

        board, grid, curves = self.board, np.linspace(0, 1, 201), []
        for fold, said in zip(board.folds, board.predictions[method], strict=True):
            for each in [1] if board.target.binary else range(board.target.outputs):
                if len(set(positive := board.labels[fold.test] == each)) == 2:
                    curves.append(np.interp(grid, *roc_curve(positive, said.margins[:, each])[:2]))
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

    def agreement(self, method: Which) -> tuple[np.ndarray, np.ndarray]:
        """True and predicted values, in the first repeat."""
        board = self.board.pooled
        return board.labels[board.folds[0].test], board.predictions[method][0].decisions
