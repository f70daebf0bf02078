"""Tangent-space connectivity: log(R^-½ S R^-½), with S a shrunk correlation matrix and R its mean."""

from collections.abc import Callable

import numpy as np

from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.roots import on_eigenvalues
from parcelle.core.parallel import by_rows

# Matrices that were rounded or averaged connection by connection can be slightly indefinite.
_SMALLEST_EIGENVALUE = 1e-4


def _floored(matrices: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return on_eigenvalues(matrices, lambda values: function(np.maximum(values, _SMALLEST_EIGENVALUE)))


class TangentSpace:
    """The tangent space at a mean correlation matrix, which must come from training scans alone."""

    def __init__(self, mean: np.ndarray, shrinkage: float = 0.5) -> None:
        self._shrinkage = shrinkage
        positive = _floored(mean.astype(np.float64), lambda values: values)
        self._reference = (1 - shrinkage) * positive + shrinkage * np.eye(len(mean))
        self._whitener = _floored(self._reference, lambda values: values**-0.5).astype(np.float32)

    def __call__(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Packed Pearson matrices [B, E] to packed tangent matrices [B, E], zero for dead regions."""
        return by_rows(self._in_turn, triangles, present)

    def _in_turn(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        features = np.empty(triangles.shape, dtype=np.float32)
        for index, (triangle, alive) in enumerate(zip(triangles, present, strict=True)):
            shrunk = unpack(np.multiply(triangle, 1 - self._shrinkage, dtype=np.float32))
            if not alive.all():
                shrunk = self._fill(shrunk, alive).astype(np.float32)
            features[index] = pack(_floored(self._whitener @ shrunk @ self._whitener, np.log))
            if not alive.all():
                features[index] *= present_pairs(alive)
        return features

    def _fill(self, shrunk: np.ndarray, alive: np.ndarray) -> np.ndarray:
        """Let dead regions follow the others as they do in the reference.

        Left at zero they would be a large departure from it, which whitening spreads over the
        living regions: scans with the same dead regions would look alike.
        """
        living = np.ix_(alive, alive)
        regression = np.linalg.solve(self._reference[living], self._reference[alive]).T
        return self._reference + regression @ (shrunk[living] - self._reference[living]) @ regression.T
