"""A score that is linear in a scan's features.

It adds, scales and multiplies by a matrix as an array of scores does. So one formula, such as a calibration or a
weighted sum, gives the scores of a study's people from arrays, and the weights to save from `LinearScore`s.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

EMBEDDING, TANGENT, DESIGN = "embedding", "tangent", "design"
"""The inputs: the encoder's output, tangent features, and a `Design`, whose first column is the intercept."""


@dataclass(frozen=True)
class LinearScore:
    """K scores: the sum of x @ w over the inputs, plus a bias."""

    weights: Mapping[str, np.ndarray]
    """[features, K] for each input. An input that is absent has weights of zero."""
    bias: np.ndarray | float = 0.0
    """[K]."""

    __array_ufunc__ = None  # Makes NumPy leave `array + score` and `scalar * score` to the methods below.

    def __call__(self, **inputs: np.ndarray) -> np.ndarray:
        """[n, features] of each input -> [n, K]."""
        return np.asarray(sum(inputs[name] @ weights for name, weights in self.weights.items()) + self.bias)

    def __add__(self, other: "LinearScore | np.ndarray | float") -> "LinearScore":
        if not isinstance(other, LinearScore):
            return LinearScore(self.weights, self.bias + other)
        both = {
            name: each + other.weights[name] for name, each in self.weights.items() if name in other.weights
        }
        return LinearScore({**self.weights, **other.weights, **both}, self.bias + other.bias)

    __radd__ = __add__

    def __mul__(self, factor: float) -> "LinearScore":
        return LinearScore({name: each * factor for name, each in self.weights.items()}, self.bias * factor)

    __rmul__ = __mul__

    def __sub__(self, other: "LinearScore | np.ndarray | float") -> "LinearScore":
        return self + other * -1

    def __matmul__(self, matrix: np.ndarray) -> "LinearScore":
        """The C combinations of the scores that a [K, C] matrix gives."""
        weights = {name: each @ matrix for name, each in self.weights.items()}
        return LinearScore(weights, np.broadcast_to(self.bias, len(matrix)) @ matrix)

    @property
    def outputs(self) -> int:
        return next(iter(self.weights.values())).shape[1]

    def uses(self, name: str) -> bool:
        """Whether the scores depend on this input."""
        return name in self.weights and bool(self.weights[name].any())

    def part(self, *names: str) -> "LinearScore":
        """What these inputs contribute, without the bias."""
        return LinearScore({name: each for name, each in self.weights.items() if name in names})


Score = TypeVar("Score", np.ndarray, LinearScore)
"""Either [n, K] scores, or the weights that give them."""


def mean_score(scores: Sequence[LinearScore]) -> LinearScore:
    return sum(scores[1:], scores[0]) * (1 / len(scores))


def side_by_side(scores: Sequence[LinearScore]) -> LinearScore:
    """One score with the columns of all, as `np.hstack` gives for arrays."""
    widths = [each.outputs for each in scores]
    places = np.split(np.eye(sum(widths)), np.cumsum(widths)[:-1])
    first, *others = (each @ place for each, place in zip(scores, places, strict=True))
    return sum(others, first)
