"""Pearson matrices, and their packing into upper triangles."""

import math
from functools import cache

import numpy as np

NO_GLOBAL_SIGNAL, GLOBAL_SIGNAL = 0.025, 0.07
"""Removing the global signal takes a scan's mean r below the first. Above the second, it was kept."""


def standardise(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Z-score a [T, N] series, and say which regions have signal: -> [T, N], [N].

    A region that is constant, far weaker than the others or has a missing value is dead, and comes back as zeros.
    """
    values = np.asarray(series, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
    if not (finite := np.isfinite(mean)).all():
        values, mean = np.where(finite, values, 0.0), np.where(finite, mean, 0.0)
    scores = values - mean
    spread = np.sqrt(np.einsum("tn,tn->n", scores, scores) / len(scores))
    # A constant that was filtered or rounded still varies in its last bits, and so does a parcel outside the mask.
    present = spread > np.maximum(1e-10 * np.abs(mean), 1e-5 * np.sort(spread)[int(0.9 * (len(spread) - 1))])
    scores /= np.where(present, spread, np.inf)
    return scores, present


def correlate(scores: np.ndarray) -> np.ndarray:
    """The Pearson matrix of a standardised [T, N] series."""
    return np.clip(scores.T @ scores / len(scores), -1.0, 1.0)


def pearson(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlation of a [T, N] series, zero for dead regions, and the regions with signal: [N, N], [N]."""
    scores, present = standardise(series)
    return correlate(scores), present


@cache
def _upper(regions: int) -> np.ndarray:
    return np.ravel_multi_index(np.triu_indices(regions, k=1), (regions, regions))


@cache
def _square_index(regions: int) -> np.ndarray:
    """For each entry of a flattened matrix, its place in the packed triangle (0 on the diagonal)."""
    index = np.zeros(regions * regions, dtype=np.int64)
    index[_upper(regions)] = np.arange(regions * (regions - 1) // 2)
    square = index.reshape(regions, regions)
    return (square + square.T).ravel()


def pack(matrices: np.ndarray) -> np.ndarray:
    """The entries above the diagonal, row by row: [..., N, N] -> [..., N(N-1)/2]."""
    regions = matrices.shape[-1]
    return np.take(matrices.reshape(*matrices.shape[:-2], regions * regions), _upper(regions), axis=-1)


def unpack(triangles: np.ndarray, diagonal: float = 1.0) -> np.ndarray:
    """The inverse of `pack`: [..., N(N-1)/2] -> symmetric [..., N, N]."""
    regions = round((1 + (1 + 8 * triangles.shape[-1]) ** 0.5) / 2)
    flat = np.take(triangles, _square_index(regions), axis=-1)
    flat[..., :: regions + 1] = diagonal
    return flat.reshape(*triangles.shape[:-1], regions, regions)


def present_pairs(present: np.ndarray) -> np.ndarray:
    """Which packed connections join two regions with signal: [..., N] -> [..., N(N-1)/2]."""
    pairs, lacking = (
        np.ones((*present.shape[:-1], math.comb(present.shape[-1], 2)), bool),
        ~present.all(axis=-1),
    )
    some = present[lacking]  # Most scans have every region.
    pairs[lacking] = pack(some[:, :, None] & some[:, None, :])
    return pairs


class MeanConnectome:
    """The mean of packed matrices, taken a block at a time. Each connection is averaged over the scans that have it."""

    def __init__(self, regions: int) -> None:
        self._total = np.zeros(regions * (regions - 1) // 2)
        self._count = np.zeros_like(self._total)

    def add(self, triangles: np.ndarray, present: np.ndarray) -> "MeanConnectome":
        """Take in [B, E] triangles, zero where [B, N] `present` is false."""
        self._total += triangles.sum(axis=0, dtype=np.float64)
        complete = present.all(axis=1)
        self._count += complete.sum() + present_pairs(present[~complete]).sum(axis=0)
        return self

    def merge(self, other: "MeanConnectome") -> None:
        self._total += other._total
        self._count += other._count

    def matrix(self) -> np.ndarray:
        return unpack(self._total / np.maximum(self._count, 1))
