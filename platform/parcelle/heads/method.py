"""The interface of every way to predict labels, from a ridge probe to a fine-tuned network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from parcelle.corpus.shared_tangents import TangentReference
from parcelle.heads.calibration import Mix
from parcelle.heads.linear_score import LinearScore
from parcelle.study.confounds import Design

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone


class RidgePart(Protocol):
    """A ridge within a model, as it was last fitted. The test of chance tries it on other labels."""

    def smoother(self, penalty: float) -> np.ndarray:
        """[units, units]: times any labels, it gives each training unit's score from a fit without its group."""

    def carried(self) -> np.ndarray | None:
        """[units, K]: the scores of a head for the same label that it carries from another cohort, if any."""


@dataclass(frozen=True)
class Fit:
    """A method's scores of all units of a study, after it was trained on some of them."""

    scores: np.ndarray
    """[units, K] calibrated. A training unit's is from a fit without it, or NaN if there is none."""
    fitted: np.ndarray
    """The same, but training units are scored by the fit that learned them."""
    rules: dict[str, LinearScore] = field(default_factory=dict)
    """For each atlas, the weights that give `fitted`. Slimmed feature sets give none."""
    design: Design = field(default_factory=lambda: Design({}, {}))
    backbone: "Backbone | None" = None
    """The encoder whose embeddings the rules take, if they take any."""
    mix: Mix | None = None
    network: "Fit | None" = None
    """With a `mix`, the network alone. The rules are then the network's."""
    references: dict[str, TangentReference] = field(default_factory=dict)
    """For each atlas whose rule takes tangent features, their tangent space."""
    ridges: tuple[RidgePart, ...] = ()
    """The ridges that it is made of. A network that trains is none."""


class Learner(Protocol):
    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        """Learn from the units in `train`. `labels` covers all units, but only those in `train` may be read."""


def mean_over_atlases(shape: tuple[int, int], parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each unit's mean score, from each atlas's units and their scores."""
    total, count = np.zeros(shape), np.zeros((shape[0], 1))
    for units, scores in parts:
        total[units] += scores
        count[units] += 1
    return total / np.maximum(count, 1)
