"""The rows of a time series that are no volumes of the scan, and would decide every correlation."""

import numpy as np

FAR = 7
"""In robust standard deviations. The worst spike of motion in 3,500 real series reached 4.7."""
_SUSPECT = 10
"""A series is searched for far rows only if one has this many times the usual row's share of the variance."""


def false_volumes(values: np.ndarray) -> np.ndarray:
    """Which rows are all zeros, or far from the rest in most regions: [T, N] -> [T] bool.

    These are censored volumes that were written as zeros, coordinates above the series, and the like.
    """
    if not np.isfinite(values.sum()):
        values = values[:, np.isfinite(values).all(axis=0)]
    false = np.asarray((values == 0).all(axis=1))
    if false.all():  # It has no signal at all, which is a better reason to refuse it.
        return ~false
    rest = values[~false] if false.any() else values
    if len(rest) > 2 and _has_suspect_row(rest):
        distances = np.abs(rest - np.median(rest, axis=0))
        spread = 1.4826 * np.median(distances, axis=0)
        if spread.any():
            false[~false] = np.median(distances[:, spread > 0] / spread[spread > 0], axis=1) > FAR
    return false


def _has_suspect_row(values: np.ndarray) -> bool:
    """Medians are slow, so means rule out nearly every series first."""
    squares = values - values.mean(axis=0)
    squares *= squares
    totals = squares.sum(axis=0)
    shares = np.sort(squares @ (1 / np.where(totals > 0, totals, np.inf)))
    return bool(shares[-1] > _SUSPECT * shares[len(shares) // 2])
