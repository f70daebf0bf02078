"""The mean matrix against which a scan is restored: from its site, from other sites, and from geometry."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from parcelle.atlases.geometry import Geometry
from parcelle.atlases.overlap import field_correlation, region_maps
from parcelle.models.restorer.conditioning import connections, identity, nearest_valid, regress

GUESS_WORTH = 3.0
"""How many scans the guess from geometry counts for."""
_OTHER_SITES_WORTH = 30.0
"""However many scans other sites have, they count for at most this many of the site's own."""
_NO_GLOBAL_SIGNAL, _GLOBAL_SIGNAL = 0.025, 0.07
_REACH, _MIRROR = 12.0, 0.4
_LEVEL, _NETWORK, _OWN = 0.15, 0.1, 0.25


@dataclass(frozen=True)
class Tally:
    """Sums over scans, each [N, N]."""

    pairs: Tensor
    """How many scans have each connection."""
    total: Tensor
    """Of the connections that were measured."""

    @classmethod
    def of(cls, matrices: Tensor, present: Tensor) -> Self:
        """Of [B, N, N] matrices, which are zero where a region is not `present`."""
        return cls(present.float().T @ present.float(), matrices.sum(dim=0))

    def fit_for(self, scans: Self) -> Self:
        """These sums or, if they lack the global signal and `scans` have it, none.

        Without it the regions nearly sum to zero, and regression would take that for a law.
        """
        return self - self if self._level < _NO_GLOBAL_SIGNAL and scans._level > _GLOBAL_SIGNAL else self

    @property
    def _level(self) -> float:
        """The mean connection."""
        return float(self.total.triu(1).sum() / self.pairs.triu(1).sum().clamp_min(1))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.pairs + other.pairs, self.total + other.total)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.pairs - other.pairs, self.total - other.total)


@dataclass(frozen=True)
class Reference:
    mean: Tensor
    """[N, N], a correlation matrix."""
    evidence: float
    """How many scans it rests on."""

    @classmethod
    def of(cls, tally: Tally, geometry: Geometry | None) -> Self:
        """The mean of the scans. A region that most of them lack is regressed on the others, under a rougher mean."""
        guess = _from_geometry(geometry) if geometry else _LEVEL + (1 - _LEVEL) * identity(tally.total)
        rough = nearest_valid((tally.total + GUESS_WORTH * guess) / (tally.pairs + GUESS_WORTH))
        counts = tally.pairs.diagonal()
        scans = float(counts.max()) + GUESS_WORTH
        if (
            geometry
        ):  # Geometry's row of an unseen region goes with geometry's matrix, and not with that of scans.
            rough = cls(guess, _OTHER_SITES_WORTH).fill(rough, (counts > 0) | (counts.max() == 0))
        return cls(rough, scans)

    def fill(self, matrix: Tensor, present: Tensor) -> Tensor:
        """One [N, N] matrix, with the regions that are not `present` filled in by plain regression."""
        if present.all():
            return matrix
        rows = torch.nonzero(~present).T
        weights, residual = regress(self.mean[None], present[None], rows, matrix.new_tensor([self.evidence]))
        return with_rows(matrix, rows[0], *(each[0] for each in connections(matrix[None], weights, residual)))

    def with_peers(self, total: Tensor, peers: int) -> Self:
        """Joined by the `total` [N, N] of some filled-in scans from the site itself."""
        worth = 1 / (1 / self.evidence + 1 / _OTHER_SITES_WORTH)
        share = worth / (worth + peers)
        evidence = 1 / (share**2 / self.evidence + (1 - share) ** 2 / max(peers, 1))
        return type(self)((total + worth * self.mean) / (peers + worth), evidence)


def with_rows(matrix: Tensor, rows: Tensor, cross: Tensor, within: Tensor) -> Tensor:
    """A copy of [N, N] in which regions `rows` [R] have the connections `cross` [R, N] and `within` [R, R]."""
    matrix, cross = matrix.clone(), cross.index_copy(1, rows, within)
    matrix[rows], matrix[:, rows] = cross, cross.T
    return matrix


@lru_cache(maxsize=8)
def _from_geometry(geometry: Geometry) -> Tensor:
    """Connections fall with distance, and are stronger between mirror images and within a network."""
    near = torch.from_numpy(field_correlation(region_maps(geometry), _REACH, _MIRROR))
    names = geometry.networks or [""] * geometry.regions
    networks = torch.tensor([names.index(name) for name in names])
    together = networks == networks[:, None]
    return (1 - _LEVEL - _NETWORK - _OWN) * near + _LEVEL + _NETWORK * together + _OWN * identity(near)
