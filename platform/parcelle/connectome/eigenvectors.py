"""The leading eigenvectors of many small symmetric matrices."""

import numpy as np


def after_first(matrices: np.ndarray, first: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues [B, count] and eigenvectors [B, N, count] after a known `first` [B, N].

    Lanczos is several times faster than a full decomposition, which any matrix gets that it does not settle.
    """
    scans, size = first.shape
    steps = 2 * count + 10 + size // 32  # Enough for 99 real scans in 100.
    if 2 * steps <= size:
        values, vectors, settled = _lanczos(matrices, first, count, steps)
    else:
        values, vectors = np.empty((scans, count), first.dtype), np.empty((scans, size, count), first.dtype)
        settled = np.zeros(scans, bool)
    if not settled.all():
        every, whole = np.linalg.eigh(matrices[~settled])
        values[~settled], vectors[~settled] = every[:, -2::-1][:, :count], whole[:, :, -2::-1][:, :, :count]
    return values, vectors


def _lanczos(matrices: np.ndarray, first: np.ndarray, count: int, steps: int) -> tuple[np.ndarray, ...]:
    scans, size = first.shape
    basis, lengths = (
        np.empty((scans, steps + 2, size), first.dtype),
        np.empty((scans, steps + 1, 1), first.dtype),
    )
    basis[:, 0], small = first, np.zeros((scans, steps + 1, steps + 1), first.dtype)
    vector = np.tile(np.random.default_rng(0).standard_normal((1, size)).astype(first.dtype), (scans, 1, 1))
    for step in range(steps + 1):
        known = basis[:, : step + 1]
        overlaps = np.matmul(vector, known.mT, out=small[:, step : step + 1, : step + 1])
        vector -= overlaps @ known
        vector -= (vector @ known.mT) @ known  # Rounding leaves some of what was taken away.
        length = np.sqrt(vector @ vector.mT + 1e-30, out=lengths[:, step : step + 1])
        vector = np.divide(vector, length, out=basis[:, step + 1 : step + 2])
        vector = vector @ matrices
    values, mixtures = np.linalg.eigh(small[:, 1:, 1:])
    values, mixtures = values[:, : -count - 1 : -1], np.ascontiguousarray(mixtures[:, :, : -count - 1 : -1])
    # A vanishing length means repeated eigenvalues, of which Lanczos finds only one.
    rounding, misfit = np.finfo(first.dtype).eps, lengths[:, -1] * np.abs(mixtures[:, -1])
    settled = (misfit < 1000 * rounding * values).all(axis=1) & (lengths.min(axis=(1, 2)) > 100 * rounding)
    return values, basis[:, 1:-1].mT @ mixtures, settled
