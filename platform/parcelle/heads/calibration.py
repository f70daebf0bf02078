"""From raw scores to log-likelihoods, or to the target's own scale. Fit this on held-out scores only."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear, minimize
from scipy.special import log_softmax

from parcelle.study.target import Target

# Slopes are per standard deviation of a score. They stay positive, so that chance in a small training
# fold never reverses a ranking, and a weak prior keeps them finite when the classes do not overlap.
# scikit-learn's calibration has neither bounds nor slopes that the classes share, so SciPy minimises the loss.
_LEAST_SLOPE = 0.01
_PRIOR_SPREAD = 5.0


@dataclass(frozen=True)
class Calibration:
    slopes: np.ndarray
    bias: np.ndarray

    def __call__(self, *scores: np.ndarray) -> np.ndarray:
        return np.tensordot(self.slopes, scores, 1) + self.bias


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
        slopes = lsq_linear(standard[..., 0].T, labels - labels.mean(), bounds).x
        bias = np.array([labels.mean()])
    return Calibration(slopes / spreads, bias - (slopes / spreads) @ centres[:, 0])


def carried_over(
    calibration: Calibration, target: Target, first: np.ndarray, second: np.ndarray
) -> Calibration:
    """The calibration of one model for another, by matching the mean and spread of their scores of the same units."""
    sizes = [np.linalg.norm(target.centred(each)) for each in (first, second)]
    slopes = calibration.slopes * (sizes[0] / sizes[1] if sizes[1] > 1e-12 else 0)
    return Calibration(slopes, calibration(first).mean(axis=0) - slopes * second.mean(axis=0))


def _logistic(scores: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, _, classes = scores.shape

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(parameters[:inputs], scores, 1) + parameters[inputs:], axis=1)
        errors = np.exp(logs) * members.sum(axis=1, keepdims=True) - members
        gradient = np.r_[np.tensordot(scores, errors, 2), errors.sum(axis=0)]
        pull = parameters / _PRIOR_SPREAD**2
        return pull @ parameters / 2 - np.vdot(members, logs), gradient + pull

    bounds = [(_LEAST_SLOPE, None)] * inputs + [(None, None)] * classes
    start = np.r_[np.full(inputs, 0.5), np.zeros(classes)]
    found = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-13}).x
    return found[:inputs], found[inputs:]
