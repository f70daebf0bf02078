"""How to weigh a local ridge and heads from other cohorts: by the correlation with the label to expect of each.

What a head did at home says what to expect of it, and the local training labels correct that by Bayes' rule. Twenty
labels can hardly tell a good head from a useless one, so the expectation matters, and hundreds overrule it.
"""

import numpy as np

from parcelle.heads.validity import Validity
from parcelle.study.target import Target

_KEPT = np.linspace(0, 1.2, 25)
"""The shares of its correlation at home that a matching head may keep here. A quarter of heads keep none."""
_KEPT_CHANCES = np.r_[0.25, np.full(24, 0.75 / 24)]
_POSSIBLE = np.linspace(-1, 1, 101)
_OTHER_CHANCES = 0.8 * (_POSSIBLE == 0) + 0.2 * np.exp(-0.5 * (_POSSIBLE / 0.15) ** 2) / 18.8
"""A head for another label most likely tells nothing of this one, and otherwise a little, either way."""
_LOCAL_R, _FEW = 0.15, 20
"""What ridge on this few people usually reaches. It grows with the root of their number."""
_WEAK = 0.2
"""A head's correlation below this counts for less than its size, since weak heads can even reverse elsewhere."""


def trusted(
    target: Target,
    labels: np.ndarray,
    local: np.ndarray,
    heads: np.ndarray,
    validity: Validity | None,
    people: int,
) -> tuple[float, np.ndarray]:
    """A weight for the ridge's [n, K] held-out scores, and [C, K] for the `heads`' centred [n, C] scores.

    With a `validity`, the first K columns are those of a head for the same label.
    """
    weights = np.zeros((heads.shape[1], target.outputs))
    if not weights.size:
        return 1.0, weights
    wanted, local = _unit(target.centred(target.indicators(labels))), target.centred(local)
    usual = np.exp(-np.abs(_POSSIBLE) / (_LOCAL_R * np.sqrt(people / _FEW))) * (_POSSIBLE >= 0)
    # Held-out people train for each other, which doubles the variance of their correlation.
    own = _expected(local, wanted, people / 2, _POSSIBLE, usual)
    matching = target.outputs if validity else 0
    if validity:
        scores = heads[:, :matching]
        theirs = _discounted(
            _expected(scores, wanted, people, _KEPT * validity.r_among(target, labels), _KEPT_CHANCES)
        )
        alike = np.clip(np.vdot(_unit(local), _unit(scores)) * people / (people + _FEW), 0, 0.9)
        own, theirs = np.array([max(own - alike * theirs, 0.02), max(theirs - alike * own, 0)]) / (
            1 - alike**2
        )
        np.fill_diagonal(weights, theirs / _size(scores))
    rest = wanted - own * _unit(local) - heads @ weights
    for column, output in np.ndindex(len(weights) - matching, target.outputs):
        scores, left = heads[:, matching + column], rest[:, output]
        r = _discounted(_expected(scores, left, people, _POSSIBLE, _OTHER_CHANCES))
        weights[matching + column, output] = r * _size(left) / _size(scores)
    return own / _size(local), weights


def _expected(
    scores: np.ndarray, wanted: np.ndarray, people: float, possible: np.ndarray, chances: np.ndarray
) -> float:
    """The posterior mean of their correlation, among `possible` ones with prior `chances`."""
    misfit = people * np.square(np.vdot(_unit(scores), _unit(wanted)) - possible) / 2
    misfit[chances == 0] = np.inf
    posterior = chances * np.exp(misfit.min() - misfit)
    return float(posterior @ possible / posterior.sum())


def _discounted(r: float) -> float:
    return r * min(abs(r) / _WEAK, 1)


def _size(values: np.ndarray) -> float:
    return max(float(np.linalg.norm(values)), 1e-9)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / _size(values)
