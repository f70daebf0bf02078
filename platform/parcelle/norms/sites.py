"""A site's own controls adjust the norm, and turn a departure from it into z.

Both the site's mean and its spread are empirical Bayes estimates: they start at the norm's, and follow the controls
as far as their number supports. What is still uncertain widens the prediction, through Student's t.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy

from parcelle.corpus.moments import Moments
from parcelle.norms.measures import Measures

FEWEST_CONTROLS = 2
"""Unrelated people. With fewer, a site's offset cannot be told from its spread."""

_CONNECTION_PRIOR, _MEAN_PRIOR = 25.0, 4.0
"""How many controls the norm's spread counts for: in a connection, and in a mean over connections.

A site's overall spread is estimated from its controls, and the means rise and fall together, so they trust it less.
"""
_LEAST_OFFSET = 0.25
"""A site departs from the norm by at least this share of the variance between the norms' own sites."""
_LARGEST_T = 1e3


@dataclass(frozen=True)
class SiteNorm:
    """What to expect of a healthy person's departure from the norm at one site. Each field is [F]."""

    offset: np.ndarray
    """NaN for a measure that too few controls have."""
    offset_variance: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray

    @classmethod
    def fit(
        cls, controls: Moments, measures: Measures, variance: np.ndarray, between: np.ndarray | None
    ) -> Self:
        """`variance` [F] is the norm's within sites, and `between` [E] its connections' between sites.

        Without `between`, the offset is the controls' own.
        """
        freedom = np.where(controls.people >= FEWEST_CONTROLS, controls.people - 1, np.nan)
        squares, prior = controls.squares, np.full(len(variance), _MEAN_PRIOR)
        prior[measures.connections] = _CONNECTION_PRIOR
        expected = variance.astype(float)
        for level in (measures.connections, measures.regions, measures.networks):
            expected[level] *= relative_spread(squares[level], freedom[level], variance[level])
        local = (prior * expected + squares) / (prior + freedom)
        offset, error = controls.mean, local / controls.weight
        if between is not None:
            edges = measures.connections
            offset[edges], error[edges] = _shrunk(offset[edges], error[edges], measures.usual, between)
        return cls(offset, error, local, np.rint(prior + freedom))

    def spread(self, scales: np.ndarray) -> np.ndarray:
        """[B, F]: the scale of the t distribution, for scans with these relative variances."""
        return np.sqrt(scales[:, None] * self.variance + self.offset_variance)

    def z(self, departures: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """[B, F] float32: standard normal in the site's healthy people."""
        t = (departures - self.offset) / self.spread(scales)
        z = np.full(t.shape, np.nan, np.float32)
        for freedom in np.unique(self.freedom[~np.isnan(self.freedom)]):
            own = self.freedom == freedom
            z[:, own] = np.interp(np.arcsinh(t[:, own]), *_normal_of_t(freedom))
        return z


def relative_spread(squares: np.ndarray, freedom: np.ndarray, variance: np.ndarray) -> float:
    """A site's variance over the norm's, pooled over the measures that it has."""
    ratios = squares / variance
    known = np.isfinite(ratios) & (freedom > 0)
    return max(ratios[known].sum() / freedom[known].sum(), 1e-6) if known.any() else np.nan


def _shrunk(
    mean: np.ndarray, error: np.ndarray, usual: np.ndarray, between: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each connection's offset and its variance, from the controls' mean departure and that mean's variance.

    Another pipeline shifts and stretches all connections together, so that part is not shrunk. How large the rest
    is, is measured too: a site that is unlike the norms' then goes by its own controls.
    """
    known = np.isfinite(error)
    if known.sum() < 3:
        return mean, error
    slope, shift = np.polyfit(usual[known], mean[known], 1)
    rest = mean - shift - slope * usual
    size = np.mean(np.square(rest[known]) - error[known]) / between[known].mean()
    prior = max(size, _LEAST_OFFSET) * between
    trust = prior / (prior + error)
    return mean - (1 - trust) * rest, trust * error


@cache
def _normal_of_t(freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """A table from arcsinh(t) to the z with the same tail. The exact function would take most of a command's time."""
    grid = np.linspace(0, np.arcsinh(_LARGEST_T), 2000)
    z = -scipy.special.ndtri(scipy.special.stdtr(freedom, -np.sinh(grid)).clip(1e-300))
    return np.r_[-grid[:0:-1], grid], np.r_[-z[:0:-1], z]
