"""What every way of predicting labels offers, from a probe to a network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from parcelle.models.backbone import Backbone
from parcelle.study.confounds import Design


@dataclass(frozen=True)
class Rule:
    """Calibrated scores from one atlas's features and a `Design`, whose first column is the intercept."""

    weights: np.ndarray
    offsets: np.ndarray
    embedded: np.ndarray | None = None
    """More weights, on the scan's embedding: what a rule on other features takes from earlier heads."""

    def __call__(self, features: np.ndarray, design: np.ndarray, embeddings: Any = None) -> np.ndarray:
        scores = features @ self.weights + design @ self.offsets
        return scores if self.embedded is None else scores + embeddings @ self.embedded

    @classmethod
    def mean(cls, rules: Sequence["Rule"]) -> "Rule":
        return cls(
            np.mean([each.weights for each in rules], axis=0),
            np.mean([each.offsets for each in rules], axis=0),
        )


@dataclass(frozen=True)
class Mix:
    """How a model's score comes from the calibrated scores of tangent ridge and of its network."""

    linear: float
    network: float
    bias: np.ndarray
    share: float
    """The network's part in the spread of the score, from 0 to 1."""
    people: int
    """How many people's held-out scores chose it."""

    @classmethod
    def network_alone(cls, outputs: int) -> "Mix":
        return cls(0.0, 1.0, np.zeros(outputs), 1.0, 0)

    def __call__(self, linear: np.ndarray, network: np.ndarray) -> np.ndarray:
        return self.linear * linear + self.network * network + self.bias

    def pooled(self, other: "Mix") -> "Mix":
        """The mean of both, by their people. The bias is scaled but not shared: it belongs to one cohort."""
        people = self.people + other.people
        own = self.people / people
        linear, network, share = (
            own * getattr(self, name) + (1 - own) * getattr(other, name)
            for name in ("linear", "network", "share")
        )
        return Mix(linear, network, own * self.bias, share, people)


@dataclass(frozen=True)
class Fit:
    scores: np.ndarray
    """[units, K] calibrated. A training unit's is from a fit without it, or NaN if there is none."""
    fitted: np.ndarray
    """The same, but training units are scored by the fit that learned them."""
    rules: dict[str, Rule] = field(default_factory=dict)
    design: Design = field(default_factory=lambda: Design({}, {}))
    backbone: Backbone | None = None
    """The encoder whose embeddings the rules take, if they take any."""
    mix: Mix | None = None
    network: "Fit | None" = None
    """With a `mix`, the network alone. The rules are then the network's."""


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
