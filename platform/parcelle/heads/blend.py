"""A model that starts at tangent ridge, and takes in its network only as far as held-out scores support."""

from dataclasses import replace

import numpy as np
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.heads.calibration import Mix, calibrate
from parcelle.heads.method import Fit, Learner
from parcelle.people.groups import Groups
from parcelle.study.study import Study
from parcelle.study.target import Target


class Blend:
    """Fits a `linear` learner and a `network`, and mixes their scores."""

    def __init__(self, study: Study, linear: Learner, network: Learner, inherited: Mix | None = None) -> None:
        """`inherited` is a fine-tuned parent's mix. It is averaged in, weighted by the parent's number of people."""
        self._study, self._linear, self._network, self._inherited = study, linear, network, inherited

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        linear, network = self._linear.fit(train, labels), self._network.fit(train, labels)
        known = train[np.isfinite(network.scores[train, 0])]
        mix = supported_mix(
            self._study.target,
            labels[known],
            self._study.groups[known],
            linear.scores[known],
            network.scores[known],
        )
        if self._inherited:
            mix = mix.pooled(self._inherited)
        scores, fitted = mix(linear.scores, network.scores), mix(linear.fitted, network.fitted)
        ridges = linear.ridges + network.ridges
        return replace(network, scores=scores, fitted=fitted, mix=mix, network=network, ridges=ridges)


def supported_mix(
    target: Target, labels: np.ndarray, groups: Groups, linear: np.ndarray, network: np.ndarray
) -> Mix:
    """The best mix of both scores, shrunk towards the `linear` ones by the factor 1 − 1/t² (James and Stein).

    t is the score test of what the network knows beyond the linear model, with a standard error over groups.
    At t ≤ 1 the network is left out.
    """
    if target.classes:
        members = target.indicators(labels)
        errors = members - scipy.special.softmax(linear, axis=1) * members.sum(axis=1, keepdims=True)
    else:
        errors = labels[:, None] - linear
    old, new = target.centred(linear), target.centred(network)
    beyond = new - old * np.vdot(old, new) / max(np.vdot(old, old), 1e-300)
    pulls = np.bincount(groups, (errors * beyond).sum(axis=1))
    t, people = pulls.sum() / max(np.linalg.norm(pulls), 1e-300), len(np.unique(groups))
    if t <= 1:
        return Mix(np.array([1.0, 0.0]), np.zeros(target.outputs), 0.0, people)
    step, best = 1 - 1 / t**2, calibrate(target, labels, linear, network)
    weights = (1 - step) * np.array([1, 0]) + step * best.slopes
    spreads = weights * [np.linalg.norm(old), np.linalg.norm(new)]
    return Mix(weights, step * best.bias, float(spreads[1] / spreads.sum()), people)


def stacked(study: Study, train: np.ndarray, *fits: Fit) -> Fit:
    """Combine several fits, with weights that are calibrated on their held-out scores of training units."""
    known = train[np.all([np.isfinite(fit.scores[train, 0]) for fit in fits], axis=0)]
    calibration = calibrate(study.target, study.labels[known], *(fit.scores[known] for fit in fits))
    return Fit(calibration(*(fit.scores for fit in fits)), calibration(*(fit.fitted for fit in fits)))
