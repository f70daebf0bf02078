"""Square roots, logarithms and the tangent map of correlation matrices, all by way of their eigenvalues."""

from collections.abc import Callable

import numpy as np
from numpy.linalg._umath_linalg import eigh_lo

from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.core.parallel import by_rows

# Keeps a matrix positive definite after it is rounded to float32.
_RIDGE = 1e-4


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.linalg.eigh` in the input's own precision, which for float32 takes 0.6 of the time.

    NumPy's wrapper always converts to float64, and SciPy's keeps other threads waiting.
    """
    with np.errstate(invalid="raise"):
        return eigh_lo(matrices)


def on_eigenvalues(matrices: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of symmetric [..., N, N] matrices."""
    values, vectors = eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def square_root(matrices: np.ndarray) -> np.ndarray:
    """The symmetric root of the nearest positive semi-definite matrix."""
    return on_eigenvalues(matrices, lambda values: np.sqrt(np.maximum(values, 0)))


def correlation_of(factors: np.ndarray) -> np.ndarray:
    """The cosines between the rows of [..., N, R] factors: positive definite [..., N, N], unit diagonal."""
    rows = factors.astype(np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    matrices = (1 - _RIDGE) * (rows @ rows.swapaxes(-1, -2))
    np.einsum("...ii->...i", matrices)[:] = 1
    return matrices


def log_connectivity(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    """log(I + C) off the diagonal, with each region's connections evened out: [B, E], [B, N] -> [B, E].

    Like the tangent map, the logarithm keeps a few strong signals from drowning all others.
    """
    return by_rows(_evened_logarithm, triangles, present)


def _evened_logarithm(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    logs = on_eigenvalues(unpack(triangles.astype(np.float32)), lambda values: np.log1p(values.clip(0)))
    np.einsum("bii->bi", logs)[:] = 0
    evening = np.einsum("bij,bij->bi", logs, logs).clip(1e-12) ** -0.25
    return pack(logs * evening[:, :, None] * evening[:, None, :]) * present_pairs(present)


# Matrices that were rounded or averaged connection by connection can be slightly indefinite.
_SMALLEST_EIGENVALUE = 1e-4


def _floored(matrices: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return on_eigenvalues(matrices, lambda values: function(np.maximum(values, _SMALLEST_EIGENVALUE)))


class TangentSpace:
    """The tangent space at a mean correlation matrix, which must come from training scans alone."""

    def __init__(self, mean: np.ndarray, shrinkage: float = 0.5) -> None:
        self._shrinkage = shrinkage
        values, vectors = eigh(mean.astype(np.float64))
        values = (1 - shrinkage) * np.maximum(values, _SMALLEST_EIGENVALUE) + shrinkage
        self._reference = (vectors * values) @ vectors.T
        self._whitener = ((vectors * values**-0.5) @ vectors.T).astype(np.float32)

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
