"""Choose a network's epoch by its scores of held-out people."""

import numpy as np
from scipy.special import log_softmax

from parcelle.heads.calibration import calibrate
from parcelle.study.sampling import subsample
from parcelle.study.study import Study


class EpochChoice:
    """The best epoch has the lowest loss after calibration.

    The raw loss would choose too early: a network grows overconfident while its ranking still improves.
    """

    def __init__(self, study: Study, units: np.ndarray, labels: np.ndarray, patience: int | None) -> None:
        """`labels` has every unit's. Without `patience`, the last epoch is the best."""
        self._study, self._units, self._labels, self._patience = study, units, labels, patience
        self._scores: list[np.ndarray] = []
        self._losses: list[float] = []

    def add(self, scores: np.ndarray) -> None:
        """The next epoch's raw [units, K] scores."""
        self._scores.append(scores)
        self._losses.append(self._loss(scores, np.ones(len(scores), bool)))

    @property
    def best(self) -> int:
        """Counting from 1."""
        return self._lowest(self._losses) + 1

    @property
    def out_of_patience(self) -> bool:
        return self._patience is not None and len(self._scores) - self.best >= self._patience

    def held_out_scores(self, random: np.random.Generator) -> np.ndarray:
        """Calibrated, with each half of the people scored at the epoch that the other half would choose.

        The best epoch's own scores would flatter the network, since they were chosen for being good.
        """
        half = np.isin(self._units, subsample(self._study, self._units, self._labels, 0.5, random, least=1))
        scores = np.empty_like(self._scores[0])
        for own in (half, ~half):
            others = ~own if (~own).any() else own
            raw = self._scores[self._lowest([self._loss(each, others) for each in self._scores])]
            scores[own] = calibrate(self._study.target, self._labels[self._units], raw)(raw[own])
        return scores

    def _lowest(self, losses: list[float]) -> int:
        return int(np.argmin(losses)) if self._patience else len(losses) - 1

    def _loss(self, scores: np.ndarray, rows: np.ndarray) -> float:
        target, labels = self._study.target, self._labels[self._units[rows]]
        calibrated = calibrate(target, labels, scores[rows])(scores[rows])
        if target.classes:
            return -float(np.vdot(target.indicators(labels), log_softmax(calibrated, axis=1)))
        return float(np.square(calibrated[:, 0] - labels).sum())
