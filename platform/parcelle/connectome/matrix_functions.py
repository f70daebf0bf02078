"""Square roots, logarithms and the tangent map of correlation matrices."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.linalg._umath_linalg import cholesky_lo, eigh_lo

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


def eigenvalues_exceed(matrices: np.ndarray, least: float) -> np.ndarray:
    """For each of [..., N, N], whether all its eigenvalues do. A Cholesky factor tells in a tenth of their time."""
    shifted = matrices.copy()
    _diagonals(shifted)[:] -= least
    with np.errstate(invalid="ignore"):
        return ~np.isnan(cholesky_lo(shifted)[..., 0, 0])


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices)


def square_root(matrices: np.ndarray) -> np.ndarray:
    """The symmetric root of the nearest positive semi-definite matrix."""
    return on_eigenvalues(matrices, lambda values: np.sqrt(np.maximum(values, 0)))


def correlation_of(factors: np.ndarray) -> np.ndarray:
    """The cosines between the rows of [..., N, R] factors: positive definite [..., N, N], unit diagonal."""
    rows = factors.astype(np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    matrices = (1 - _RIDGE) * (rows @ rows.swapaxes(-1, -2))
    _diagonals(matrices)[:] = 1
    return matrices


MOST_SQUARED = 300
_FEWEST_SQUARINGS, _MOST_SQUARINGS = 5, 12
_TOP, _VANISHED = 0.8, 0.02


def logarithm(matrices: np.ndarray, least: float) -> np.ndarray:
    """The logarithms of symmetric float32 [B, N, N], whose eigenvalues are first raised to `least`.

    Scale A to have eigenvalues x in (0, 0.8], and let Y = I - A. Since -log x is close to log 2 · Σ (1 - x)^(2^k), a
    weighted sum of Y, Y², Y⁴… gives log A, to 1e-4 in each eigenvalue. Those are about eight products. A matrix whose
    powers don't vanish, or that has an eigenvalue under `least`, is decomposed instead. So is one of over
    `MOST_SQUARED` regions, from which on that is as quick.
    """
    count, regions, _ = matrices.shape
    logs, done = np.empty_like(matrices), np.zeros(count, bool)
    if regions <= MOST_SQUARED:
        scales, powers, needed = _repeated_squares(matrices)
        done = needed > 0
        if (unsure := done & (scales * _least_eigenvalue(needed) < least)).any():
            done[unsure] = eigenvalues_exceed(matrices[unsure], least * (1 - _RIDGE))
        for terms in set(needed[done].tolist()):
            weights, own = _weights_of_powers(terms), needed == terms
            sums = (weights[1:] @ powers[:, :terms].reshape(count, terms, -1)).reshape(logs.shape)
            _diagonals(sums)[:] += weights[0] + np.log(np.where(own, scales, 1))[:, None]
            logs = sums if own.all() else np.where(own[:, None, None], sums, logs)
    if not done.all():
        logs[~done] = on_eigenvalues(matrices[~done], lambda values: np.log(np.maximum(values, least)))
    return logs


def _repeated_squares(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each A's scale s, the powers Y, Y², Y⁴… of Y = I - A / s, and how many it takes them to vanish, or 0."""
    count, regions, _ = matrices.shape
    powers = np.empty((count, _MOST_SQUARINGS + 1, regions, regions), np.float32)
    flat, needed = powers.reshape(count, -1, regions**2), np.zeros(count, int)
    first, second = powers[:, 0], np.matmul(matrices, matrices.mT, out=powers[:, 1])
    with np.errstate(all="ignore"):
        scales = np.vecdot(flat[:, 1], flat[:, 1]) ** 0.25 / _TOP  # The fourth root of Σ λ⁴ exceeds every λ.
        np.divide(matrices, -scales[:, None, None], out=first)
        second /= np.square(scales)[:, None, None]
        second += 2 * first
        _diagonals(powers[:, :2])[:] += 1
        for at in range(2, _MOST_SQUARINGS + 1):
            # BLAS needs half the time for a product with the matrix's own transpose.
            np.matmul(powers[:, at - 1], powers[:, at - 1].mT, out=powers[:, at])
            if at >= _FEWEST_SQUARINGS:
                needed[(needed == 0) & (np.vecdot(flat[:, at], flat[:, at]) < _VANISHED**2)] = at + 1
            if needed.all():
                break
    return scales, powers, needed


def _least_eigenvalue(powers: np.ndarray | int) -> np.ndarray:
    """The least x for which the last of this many powers of 1 - x has vanished."""
    return 1 - _VANISHED ** np.exp2(1 - powers)


@cache
def _weights_of_powers(powers: int) -> np.ndarray:
    """The weights of 1, y, y², y⁴… that give log x by least squares, with y = 1 - x."""
    x = np.geomspace(_least_eigenvalue(powers), _TOP, 500)
    terms = (1 - x[:, None]) ** np.array([0, *2 ** np.arange(powers)])
    return np.linalg.lstsq(terms, np.log(x))[0].astype(np.float32)


def _in_small_batches(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], triangles: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """[B, E], from batches that stay in the cache. Smaller ones would have threads wait for the interpreter."""
    features, size = np.empty(triangles.shape, np.float32), max(2**18 // present.shape[1] ** 2, 1)
    for start in range(0, len(features), size):
        rows = slice(start, start + size)
        features[rows] = function(triangles[rows], present[rows])
        if not present[rows].all():
            features[rows] *= present_pairs(present[rows])
    return features


def log_connectivity(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    """log(I + C) off the diagonal, with each region's connections evened out: [B, E], [B, N] -> [B, E].

    Like the tangent map, the logarithm keeps a few strong signals from drowning all others.
    """
    return by_rows(partial(_in_small_batches, _evened_logarithm), triangles, present)


def _evened_logarithm(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    logs = logarithm(unpack(triangles.astype(np.float32, copy=False), 2), least=1)
    _diagonals(logs)[:] = 0
    evening = np.vecdot(logs, logs).clip(1e-12) ** -0.25
    logs *= evening[:, :, None]
    logs *= evening[:, None, :]
    return pack(logs)


# Matrices that were rounded or averaged connection by connection can be slightly indefinite.
_SMALLEST_EIGENVALUE = 1e-4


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
        return by_rows(partial(_in_small_batches, self._features), triangles, present)

    def _features(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        shrunk = unpack(np.multiply(triangles, 1 - self._shrinkage, dtype=np.float32))
        for at in np.flatnonzero(~present.all(axis=1)):
            shrunk[at] = self._fill(shrunk[at], present[at])
        return pack(logarithm(self._whitener @ shrunk @ self._whitener, _SMALLEST_EIGENVALUE))

    def _fill(self, shrunk: np.ndarray, alive: np.ndarray) -> np.ndarray:
        """Let dead regions follow the others as they do in the reference.

        Left at zero they would be a large departure from it, which whitening spreads over the
        living regions: scans with the same dead regions would look alike.
        """
        living = np.ix_(alive, alive)
        regression = np.linalg.solve(self._reference[living], self._reference[alive]).T
        return self._reference + regression @ (shrunk[living] - self._reference[living]) @ regression.T
