"""Turn raw scores into log-likelihoods, or into the target's own scale, and record how well they predict.

Everything here must be fitted on held-out scores: a model's scores of its own training people are overconfident.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.heads.linear_score import Score
from parcelle.study.target import Target, log_shares

# Slopes are per standard deviation of a score. They stay positive, so that chance in a small training
# fold never reverses a ranking, and a weak prior keeps them finite when the classes do not overlap.
# scikit-learn's calibration has neither bounds nor slopes that the classes share, so SciPy minimises the loss.
_LEAST_SLOPE = 0.01
_PRIOR_SPREAD = 5.0
_USUAL_R = 0.45


@dataclass(frozen=True)
class Calibration:
    """A weighted sum of one or more sets of scores, plus a bias for each class."""

    slopes: np.ndarray
    bias: np.ndarray

    def __call__(self, *scores: Score) -> Score:
        first, *others = (each * slope for each, slope in zip(scores, self.slopes, strict=True))
        return sum(others, first) + self.bias


@dataclass(frozen=True)
class Mix(Calibration):
    """How a model combines the calibrated scores of tangent ridge and of its network, in that order."""

    share: float
    """The network's part in the spread of the score, from 0 to 1."""
    people: int
    """The number of people whose held-out scores chose the mix."""

    @classmethod
    def network_alone(cls, outputs: int) -> "Mix":
        return cls(np.array([0.0, 1.0]), np.zeros(outputs), 1.0, 0)

    @classmethod
    def linear_alone(cls, outputs: int) -> "Mix":
        return cls(np.array([1.0, 0.0]), np.zeros(outputs), 0.0, 0)

    @property
    def linear(self) -> float:
        return float(self.slopes[0])

    @property
    def network(self) -> float:
        return float(self.slopes[1])

    def pooled(self, other: "Mix") -> "Mix":
        """The mean of two mixes, weighted by their people. The other's bias belongs to its cohort, and is left out."""
        people = self.people + other.people
        own = self.people / people
        slopes = own * self.slopes + (1 - own) * other.slopes
        return Mix(slopes, own * self.bias, own * self.share + (1 - own) * other.share, people)


def calibrate(target: Target, labels: np.ndarray, *scores: np.ndarray) -> Calibration:
    """A slope for each of the [n, K] `scores`, and a bias for each class: Platt scaling, classes balanced."""
    stacked = np.stack(scores)
    centres = stacked.mean(axis=1, keepdims=True)
    spreads = np.sqrt(np.square(stacked - centres).mean(axis=(1, 2)))
    spreads = np.where(spreads > 1e-12, spreads, np.inf)
    standard = (stacked - centres) / spreads[:, None, None]
    if target.classes:
        slopes, bias = _logistic(standard, target.indicators(labels) / target.outputs)
    else:
        bounds = (_LEAST_SLOPE * labels.std(), np.inf)
        slopes = scipy.optimize.lsq_linear(standard[..., 0].T, labels - labels.mean(), bounds).x
        bias = np.array([labels.mean()])
    return Calibration(slopes / spreads, bias - (slopes / spreads) @ centres[:, 0])


def transfer_calibration(
    calibration: Calibration, target: Target, first: np.ndarray, second: np.ndarray
) -> Calibration:
    """Adapt the `first` model's calibration to the `second`, by matching the mean and spread of their scores."""
    sizes = [np.linalg.norm(target.centred(each)) for each in (first, second)]
    slopes = calibration.slopes * (sizes[0] / sizes[1] if sizes[1] > 1e-12 else 0)
    return Calibration(slopes, calibration(first).mean(axis=0) - slopes * second.mean(axis=0))


def _logistic(scores: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, _, classes = scores.shape
    flat, weights = scores.reshape(inputs, -1), members.sum(axis=1, keepdims=True)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_shares((parameters[:inputs] @ flat).reshape(members.shape) + parameters[inputs:])
        errors = np.exp(logs) * weights - members
        gradient = np.concatenate([flat @ errors.ravel(), errors.sum(axis=0)])
        pull = parameters / _PRIOR_SPREAD**2
        return pull @ parameters / 2 - np.vdot(members, logs), gradient + pull

    bounds = [(_LEAST_SLOPE, None)] * inputs + [(None, None)] * classes
    start = np.r_[np.full(inputs, 0.5), np.zeros(classes)]
    found = scipy.optimize.minimize(
        loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-13}
    ).x
    return found[:inputs], found[inputs:]


@dataclass(frozen=True)
class Validity:
    """A head's held-out correlation and score distribution in its training cohort."""

    r: float = _USUAL_R
    """The correlation of scores and labels. The default stands in for a head that has no record of it."""
    label_spread: float | None = None
    """The standard deviation of the labels, for regression."""
    class_means: tuple[tuple[float, ...], ...] = ()
    """[K, K]: the mean scores of each class's people."""
    score_spread: float | None = None
    """The standard deviation of the scores within a class."""

    @classmethod
    def of(cls, target: Target, labels: np.ndarray, scores: np.ndarray) -> "Validity":
        said, true = target.centred(scores), target.centred(target.indicators(labels))
        r = float(np.vdot(said, true) / max(np.linalg.norm(said) * np.linalg.norm(true), 1e-300))
        if not target.classes:
            return cls(r, float(labels.std()))
        scores = relative(scores)
        means = np.array([scores[labels == each].mean(axis=0) for each in range(target.outputs)])
        return cls(r, None, tuple(map(tuple, means.tolist())), float((scores - means[labels]).std()))

    def r_among(self, target: Target, labels: np.ndarray) -> float:
        """The correlation to expect among people with these labels. A narrower range lowers it (Thorndike)."""
        r = max(self.r, 0)
        ratio = labels.std() / self.label_spread if self.label_spread and not target.classes else 1
        return float(r * ratio / np.sqrt(max(1 - r**2 + (r * ratio) ** 2, 1e-12)))

    def expected(self, target: Target, labels: np.ndarray, spread: float) -> np.ndarray:
        """[n, K]: the mean scores that people with these labels had in the training cohort.

        If those were not recorded, the scores are taken to be true log-likelihoods, whose means follow from `spread`.
        """
        if not target.classes:
            return labels[:, None].astype(float)
        count = target.outputs
        means = self.class_means or relative(np.eye(count)) * spread**2 * count / (count - 1)
        return np.asarray(means)[labels]


def relative(scores: np.ndarray) -> np.ndarray:
    """[n, K] scores less each row's mean, which does not affect the probabilities."""
    return scores - scores.mean(axis=1, keepdims=True)
