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
_STEPS = 1999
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
            own = np.flatnonzero(self.freedom == freedom)
            # A slice copies nothing.
            run = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
            z[:, run] = _normal_of_t(t[:, run], freedom)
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
    # A straight line by least squares. It is fitted for each control, and np.polyfit is many times slower.
    centred = usual[known] - (middle := usual[known].mean(dtype=float))
    slope = centred @ mean[known] / max(centred @ centred, 1e-300)
    shift = mean[known].mean() - slope * middle
    rest = mean - shift - slope * usual
    size = np.mean(np.square(rest[known]) - error[known]) / between[known].mean()
    prior = max(size, _LEAST_OFFSET) * between
    trust = prior / (prior + error)
    return mean - (1 - trust) * rest, trust * error


def _normal_of_t(t: np.ndarray, freedom: float) -> np.ndarray:
    """The z with the same tail, from a table. The exact function would take most of a command's time."""
    z, rises = _table_of_z(freedom)
    places = np.arcsinh(np.minimum(np.abs(t), _LARGEST_T)) * (_STEPS / np.arcsinh(_LARGEST_T))
    below = np.fmax(places, 0).astype(int)  # It takes NaN to 0.
    return np.copysign(z[below] + (places - below) * rises[below], t)


@cache
def _table_of_z(freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """z in even steps of arcsinh(t), and its rise in each."""
    t = np.sinh(np.linspace(0, np.arcsinh(_LARGEST_T), _STEPS + 1))
    z = -scipy.special.ndtri(scipy.special.stdtr(freedom, -t).clip(1e-300))
    return z, np.diff(z, append=z[-1])
