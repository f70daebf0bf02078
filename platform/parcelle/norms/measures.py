"""What is compared with the norm: each connection in Fisher z, and its means over regions and pairs of networks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy

from parcelle.atlases.anchors import NETWORKS
from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.heads.sites import numerical_ranks, ranked_regions

NETWORK_PAIRS = tuple(combinations_with_replacement(NETWORKS, 2))
_LARGEST_R = 0.999
_LEAST_MEASURED = 0.5
"""A mean over connections is given only if this share of its weight has signal."""
_LEAST_STRENGTH = 0.02
_FEWEST_SAMPLES = 5
_RANKS_PER_SAMPLE, _NEARLY_FULL = 1.2, 0.8
"""In seven real cohorts, a scan's rank times its noise is mostly from 0.9 to 1.5."""


def fisher_z(scans: Connectomes, noise: np.ndarray) -> np.ndarray:
    """[B, E], NaN for a dead region. The bias of r / 2n, which makes a short scan look stronger, is taken off."""
    r = scans.triangles.clip(-_LARGEST_R, _LARGEST_R)
    values = np.arctanh(r) - r * (noise[:, None] / 2).astype(np.float32)
    if not scans.present.all():
        values[~present_pairs(scans.present)] = np.nan
    return values


def sampling_noise(scans: Connectomes) -> np.ndarray:
    """[B]: the variance of a connection's Fisher z that comes from the scan's length alone.

    It is 1 / (n - 3) for n independent samples. By Bartlett's formula, 1 / n is the sum of the squares of the
    normalised spectrum, so this allows for the repetition time and for any filter. A matrix shows n by its rank,
    unless that is nearly full, and then it gets NaN.
    """
    noise = np.full(len(scans), np.nan)
    if matrices := [at for at, series in enumerate(scans.series) if series is None]:
        some = scans.take(np.array(matrices))
        ranks, regions = numerical_ranks(some), ranked_regions(some).sum(axis=1)
        noise[matrices] = np.where(ranks < _NEARLY_FULL * regions, _RANKS_PER_SAMPLE / ranks, np.nan)
    for at, series in enumerate(scans.series):
        if series is not None:
            spectrum = scipy.fft.rfft(series.astype(np.float32, "C"), axis=0).view(np.float32)
            power = np.vecdot(spectrum, spectrum)
            samples = 2 * power.sum() ** 2 / np.square(power).sum()
            noise[at] = 1 / (max(samples, _FEWEST_SAMPLES) - 3)
    return noise


@dataclass(frozen=True)
class Measures:
    """The F measures of a scan on one atlas: E connections, then N regions, then the `NETWORK_PAIRS`.

    A region's measure is the mean of its connections, weighted towards its normally strongest ones. A plain mean
    is near zero whenever the global signal was removed, and would not show that a region is cut off.
    """

    atlas: Atlas
    usual: np.ndarray
    """[E]: the normal Fisher z."""

    @property
    def connections(self) -> slice:
        return slice(0, len(self.usual))

    @property
    def regions(self) -> slice:
        return slice(len(self.usual), len(self.usual) + self.atlas.regions)

    @property
    def networks(self) -> slice:
        return slice(self.regions.stop, self.regions.stop + len(NETWORK_PAIRS))

    def __call__(self, connections: np.ndarray) -> np.ndarray:
        """[B, E] -> [B, F]. NaN stands for what is not measured."""
        missing = np.isnan(connections)
        whole = self._weights.sum(axis=0)
        measured = ~missing @ self._weights if missing.any() else whole
        enough = np.where(measured > _LEAST_MEASURED * whole, measured, np.nan)
        return np.hstack([connections, np.where(missing, 0, connections) @ self._weights / enough])

    @cached_property
    def _weights(self) -> "scipy.sparse.csr_array":
        """[E, N + pairs]: each connection counts for its two regions, and for one pair of networks."""
        count, geometry = self.atlas.regions, self.atlas.trusted_geometry
        ends = np.array(np.triu_indices(count, k=1))
        named = (geometry and geometry.networks) or [""] * count
        networks = np.array([NETWORKS.index(name) if name else -1 for name in named])[ends]
        pairs = np.zeros((len(NETWORKS), len(NETWORKS)), int)
        pairs[np.triu_indices(len(NETWORKS))] = count + np.arange(len(NETWORK_PAIRS))
        typical = unpack(self.usual, diagonal=0).sum(axis=1) / (count - 1)
        strengths = np.square((self.usual - typical[ends]).clip(_LEAST_STRENGTH))
        weights = np.concatenate([*strengths, networks.min(axis=0) >= 0]).astype(np.float32)
        columns = np.concatenate([*ends, pairs[networks.min(axis=0), networks.max(axis=0)]])
        shape = len(self.usual), count + len(NETWORK_PAIRS)
        return scipy.sparse.csr_array((weights, (np.tile(np.arange(shape[0]), 3), columns)), shape)
