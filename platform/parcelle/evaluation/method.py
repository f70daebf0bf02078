"""What every way of predicting labels offers, from a probe to a network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from parcelle.bundle import Bundle
from parcelle.evaluation.confounds import Design


@dataclass(frozen=True)
class Rule:
    """Calibrated scores from one atlas's features and a `Design`, whose first column is the intercept."""

    weights: np.ndarray
    offsets: np.ndarray

    def __call__(self, features: np.ndarray, design: np.ndarray) -> np.ndarray:
        return features @ self.weights + design @ self.offsets


@dataclass(frozen=True)
class Fit:
    scores: np.ndarray
    """[units, K] calibrated. A training unit's is from a fit without it, or NaN if there is none."""
    fitted: np.ndarray
    """The same, but training units are scored by the fit that learned them."""
    rules: dict[str, Rule] = field(default_factory=dict)
    design: Design = field(default_factory=lambda: Design({}, {}))
    bundle: Bundle | None = None
    """The encoder whose embeddings the rules take, if they take any."""


class Method(Protocol):
    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        """Learn from the units in `train`. `labels` has every unit's, and no others may be read."""


def mean_over_atlases(shape: tuple[int, int], parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each unit's mean score, from each atlas's units and their scores."""
    total, count = np.zeros(shape), np.zeros((shape[0], 1))
    for units, scores in parts:
        total[units] += scores
        count[units] += 1
    return total / np.maximum(count, 1)
