"""Ridge regression with held-out scores: exact for a few thousand units, and by conjugate gradients for more."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.connectome.matrix_functions import eigh
from parcelle.people.groups import Groups

PENALTIES = (1.0, 1e-3, 1e-2, 0.1, 0.3, 3.0, 10.0, 100.0)
"""In units of the mean squared norm of a centred training scan. The first is the default."""
MOST_EXACT = 2_500
"""The most training units for the exact solver, whose time grows with their cube. Beyond it, iterating is faster."""
INNER_FOLDS = 5

_TOLERANCE = 1e-3
_TO_COMPARE = 1e-2
"""A tolerance that is enough to compare penalties."""
_MOST_STEPS = 1_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Solution:
    """A unit with features x and nuisance z scores x @ weights − z @ offset."""

    weights: np.ndarray | None
    """[E, K]. None if only inner products were given."""
    products: np.ndarray
    """[units, K]: x @ weights for every unit, in training or not."""
    offset: np.ndarray
    held_out: np.ndarray
    """[n, K]: each training unit's score from a fit without its group."""
    penalty: float


class Ridge(ABC):
    """Ridge regression on n `rows` of some features, after regressing out `nuisance` [n, C], which has an intercept."""

    def __init__(self, rows: np.ndarray, nuisance: np.ndarray, groups: Groups) -> None:
        self._rows, self._groups = rows, pd.factorize(groups)[0]
        self._basis, self._unmix = (
            scipy.linalg.orth(nuisance, rcond=1e-9),
            np.linalg.pinv(nuisance, rcond=1e-9),
        )

    @abstractmethod
    def fit(self, targets: np.ndarray) -> Solution:
        """Fit [n, K] targets at the default penalty or at one that is better by a standard error."""

    def explained(self, columns: np.ndarray) -> np.ndarray:
        """The coefficients [C, K] of the nuisance in [n, K] `columns`."""
        return self._unmix @ columns

    def _clean(self, columns: np.ndarray) -> np.ndarray:
        return columns - self._basis @ (self._basis.T @ columns)

    def _errors(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each group's squared error at the best scale, since calibration undoes mere shrinkage."""
        slope = max(np.vdot(scores, targets), 0) / max(np.vdot(scores, scores), 1e-300)
        return np.bincount(self._groups, np.square(targets - slope * scores).sum(axis=1))


def _unless_beaten(penalty: float, errors: dict[float, np.ndarray]) -> float:
    """`penalty`, unless the one with the least `errors` is better by a standard error."""
    best = min(errors, key=lambda each: errors[each].sum())
    gain = errors[penalty] - errors[best]
    return best if gain.mean() > gain.std() / np.sqrt(len(gain)) else penalty


class ExactRidge(Ridge):
    """Leaves out each group in turn. Its one eigendecomposition needs no labels, so each further fit costs O(n²)."""

    def __init__(
        self,
        vectors: np.ndarray | None,
        rows: np.ndarray,
        nuisance: np.ndarray,
        groups: Groups,
        gram: np.ndarray | None = None,
    ) -> None:
        """Takes all units' `vectors`, their inner products `gram`, or both."""
        super().__init__(rows, nuisance, groups)
        self._features, self._gram = vectors, gram
        if gram is None:
            assert vectors is not None
            inner = (training := vectors[rows]) @ training.T
        else:
            inner = gram[np.ix_(rows, rows)]
        values, directions = eigh(self._clean(self._clean(inner.astype(float)).T).astype(inner.dtype))
        self._values, self._vectors = np.maximum(values, 0, dtype=float), directions.astype(float)
        self._scale = max(self._values.mean(), 1e-30)
        order, sizes = np.argsort(self._groups, kind="stable"), np.bincount(self._groups)
        self._blocks = [order[sizes[self._groups[order]] == size].reshape(-1, size) for size in set(sizes)]
        self._kept = {each: 1 / (1 + self._values / (each * self._scale)) for each in (*PENALTIES, np.inf)}
        """For each penalty, the share of each eigenvector that stays in the residual."""
        self._inverses = dict(
            zip(self._kept, zip(*map(self._invert, self._blocks), strict=True), strict=True)
        )

    def fit(self, targets: np.ndarray) -> Solution:
        projected = self._vectors.T @ self._clean(targets)
        shrunk = np.hstack([projected * kept[:, None] for kept in self._kept.values()])
        residuals = dict(
            zip(self._kept, np.hsplit(self._clean(self._vectors @ shrunk), len(self._kept)), strict=True)
        )
        unexplained = self._held_out(residuals[np.inf], np.inf)
        scores = {each: unexplained - self._held_out(residuals[each], each) for each in PENALTIES}
        errors = {penalty: self._errors(each, unexplained) for penalty, each in scores.items()}
        penalty = _unless_beaten(PENALTIES[0], errors)
        dual = self._clean(self._vectors @ (projected / (self._values + penalty * self._scale)[:, None]))
        features, weights = self._features, None
        if features is not None:
            weights = features[self._rows].T @ dual.astype(features.dtype)
        if self._gram is None:
            assert features is not None and weights is not None
            products = features @ weights
        else:
            products = self._gram[:, self._rows] @ dual
        return Solution(weights, products, self.explained(products[self._rows]), scores[penalty], penalty)

    def smoother(self, penalty: float) -> np.ndarray:
        """[n, n]: times any targets, it gives their held-out scores at one of `PENALTIES`."""
        half = self._clean(self._vectors * np.sqrt(self._kept[penalty])).astype(np.float32)
        unexplained = self._held_out(self._clean(np.eye(len(half))), np.inf)
        return unexplained - self._held_out(half @ half.T, penalty)

    def _invert(self, rows: np.ndarray) -> np.ndarray:
        """(I − H)⁻¹ within [G, size] groups, for each penalty's hat matrix H. It turns residuals into held-out ones."""
        vectors, basis, kept = self._vectors[rows], self._basis[rows], np.array([*self._kept.values()])
        if rows.shape[1] == 1:  # Most groups are one unit, and then one product serves all the penalties.
            blocks = (kept @ np.square(vectors[:, 0]).T)[..., None, None]
        else:
            blocks = np.array([(vectors * each) @ vectors.mT for each in kept])
        # A person who is alone at a regressed site has no residual, and a singular block.
        return np.linalg.inv(blocks - basis @ basis.mT + 1e-9 * np.eye(rows.shape[1]))

    def _held_out(self, residuals: np.ndarray, penalty: float) -> np.ndarray:
        """Turn the residuals of the whole fit into those of fits without each group, in place."""
        for rows, inverse in zip(self._blocks, self._inverses[penalty], strict=True):
            residuals[rows] = inverse @ residuals[rows]
        return residuals


class IterativeRidge(Ridge):
    """Leaves out the groups in five folds. Time and memory are linear in the number of units.

    The folds and the whole fit are F systems that SciPy solves as one, so that a step reads the features once for all.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        rows: np.ndarray,
        nuisance: np.ndarray,
        groups: Groups,
        shares: np.ndarray | float = 1.0,
    ) -> None:
        """`shares` [n] say how much each row counts."""
        super().__init__(rows, nuisance, groups)
        self._features = vectors
        self._fold = np.random.default_rng(0).permutation(self._groups.max() + 1)[self._groups] % INNER_FOLDS
        self._taking_part = ((self._fold != np.arange(INNER_FOLDS + 1)[:, None]) * shares)[:, None]
        overlaps = [(self._basis.T * part) @ self._basis for part in self._taking_part]
        self._inverses = np.linalg.pinv(np.array(overlaps), rcond=1e-9, hermitian=True)

    def fit(self, targets: np.ndarray, choose: bool = True) -> Solution:
        """Fit [n, K] targets at the default penalty or, with `choose`, at one that is better by a standard error.

        The search goes outwards from the default, and stops at a penalty that is clearly worse than the best so far.
        """
        features = self._features
        training = features if len(self._rows) == len(features) else features[self._rows]
        squares = np.einsum("ne,ne->n", training, training).sum(dtype=float)
        shared = np.square(self._basis.T.astype(training.dtype) @ training).sum(dtype=float)
        scale = max((squares - shared) / len(training), 1e-30)
        # Two classes are one direction, and so take one system for each fold.
        directions = scipy.linalg.orth(self._clean(targets).T, rcond=1e-6)
        wanted = self._residuals((targets @ directions).T)
        unexplained, default = self._held_out(wanted), PENALTIES[0]
        solved, scores, errors = {}, {}, {}

        def attempt(penalty: float, start: np.ndarray | None, tolerance: float = _TO_COMPARE) -> None:
            solved[penalty] = self._solve(training, wanted, penalty * scale, start, tolerance)
            scores[penalty] = self._held_out(self._residuals(_times(solved[penalty], training.T)))
            errors[penalty] = self._errors(scores[penalty], unexplained)

        attempt(default, None)
        stronger = sorted(each for each in PENALTIES if each >= default)
        weaker = sorted((each for each in PENALTIES if each <= default), reverse=True)
        for path in (stronger, weaker) if choose else ():
            for last, penalty in pairwise(path):
                if _unless_beaten(last, errors) != last:
                    break
                attempt(penalty, solved[last])
        penalty = _unless_beaten(default, errors)
        attempt(penalty, solved[penalty], _TOLERANCE)
        weights = solved[penalty][-1].T @ directions.T
        products = features @ weights.astype(features.dtype)
        held_out = scores[penalty] @ directions.T
        return Solution(weights, products, self.explained(products[self._rows]), held_out, penalty)

    def _solve(
        self,
        training: np.ndarray,
        wanted: np.ndarray,
        penalty: float,
        start: np.ndarray | None,
        tolerance: float,
    ) -> np.ndarray:
        """Each fold's weights [F, K, E], from its normal equations."""
        moments = _times(wanted * self._taking_part, training)

        def normal(flat: np.ndarray) -> np.ndarray:
            scores = self._residuals(_times(flat.reshape(moments.shape), training.T))
            return _times(scores * self._taking_part, training).ravel() + penalty * flat

        operator = scipy.sparse.linalg.LinearOperator((moments.size, moments.size), normal, dtype=float)
        guess = None if start is None else start.ravel()
        weights, unsettled = scipy.sparse.linalg.cg(
            operator, moments.ravel(), guess, rtol=tolerance, maxiter=_MOST_STEPS
        )
        if unsettled:
            _log.warning(
                "Ridge had not converged after %d steps, so its scores may be a little low.", unsettled
            )
        return weights.reshape(moments.shape)

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        """[·, K, n] less the nuisance, as each fold's training rows estimate it: -> [F, K, n]."""
        return values - (values * self._taking_part) @ self._basis @ self._inverses @ self._basis.T

    def _held_out(self, values: np.ndarray) -> np.ndarray:
        """Each row's own fold of [F, K, n]: -> [n, K]."""
        return values[self._fold, :, np.arange(len(self._fold))]


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[F, K, a] @ [a, b] as one product, in the precision of `matrix`, which is too large to convert."""
    product = stack.reshape(-1, len(matrix)).astype(matrix.dtype) @ matrix
    return product.reshape(*stack.shape[:2], matrix.shape[1]).astype(float)
