"""The mean matrix against which a scan is restored: from its site, from other sites, and from other atlases."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from parcelle.atlases.field import field_correlation
from parcelle.atlases.geometry import Geometry
from parcelle.connectome.correlation import GLOBAL_SIGNAL, NO_GLOBAL_SIGNAL
from parcelle.models.restorer.conditioning import Regression, connections, nearest_valid, unit_diagonal

BLIND_WORTH, _GEOMETRY_WORTH, _CARRIED_WORTH = 1.0, 5.0, 12.0
"""How many scans a guess counts for: without geometry, from geometry alone, and from other atlases' means."""
_OTHER_SITES_WORTH = 45.0
"""However many scans other sites have, they count for at most this many of the site's own."""
_NUGGET = 0.02
"""The share of a region's variance that no other region has, however they overlap."""
_GLOBAL_SHARE = 0.25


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
        return self - self if self._level < NO_GLOBAL_SIGNAL and scans.has_global_signal else self

    @property
    def has_global_signal(self) -> bool:
        return self._level > GLOBAL_SIGNAL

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

    def joined(self, tally: Tally) -> Self:
        """This guess, with the mean of some scans."""
        mean = nearest_valid((tally.total + self.evidence * self.mean) / (tally.pairs + self.evidence))
        counts = tally.pairs.diagonal()
        if self.evidence > BLIND_WORTH and counts.any():
            # The guessed row of a region that no scan has goes with the guessed matrix, and not with that of scans.
            mean = self.fill(mean, counts > 0)
        return type(self)(mean, float(counts.max()) + self.evidence)

    def fill(self, matrix: Tensor, present: Tensor) -> Tensor:
        """One [N, N] matrix, with the regions that are not `present` filled in by plain regression."""
        if present.all():
            return matrix
        rows = torch.nonzero(~present).T
        regression = Regression.under(self.mean[None], present[None], matrix.new_tensor([self.evidence]))
        cross, within = connections(matrix[None], *regression.of(rows))
        return with_rows(matrix, rows[0], cross[0], within[0])

    def with_peers(self, total: Tensor, peers: int) -> Self:
        """Joined by the `total` [N, N] of some filled-in scans from the site itself."""
        worth = 1 / (1 / self.evidence + 1 / _OTHER_SITES_WORTH)
        share = worth / (worth + peers)
        evidence = 1 / (share**2 / self.evidence + (1 - share) ** 2 / max(peers, 1))
        return type(self)((total + worth * self.mean) / (peers + worth), evidence)


@dataclass(frozen=True)
class Field:
    """What is known of the correlations between regions of any atlases: geometry, and the training scans' means."""

    means: Mapping[Geometry, Reference] = field(default_factory=dict)

    def correlation(self, geometries: list[Geometry], global_signal: bool) -> Tensor:
        """Among all their regions, in turn. Each other atlas's mean is carried to them, and those are averaged."""
        plain = _by_geometry(geometries)
        carried, shares = [plain], [0.3]
        for other, known in self.means.items():
            if other not in geometries:
                cross = torch.from_numpy(np.hstack([field_correlation(other, each) for each in geometries]))
                mean = with_global_signal(known.mean, False)
                carried.append(conditioned(plain, (1 - _NUGGET) * cross, _by_geometry([other]), mean))
                shares.append(known.evidence / (known.evidence + _OTHER_SITES_WORTH))
        mean = torch.tensordot(torch.tensor(shares) / sum(shares), torch.stack(carried), 1)
        # The global signal is a larger share of a large region's variance, as geometry has it.
        return unit_diagonal(mean - 0.9 * _global_part(mean) + global_signal * _global_part(plain))

    def guess(self, regions: int, geometry: Geometry | None, global_signal: bool) -> Reference:
        """At an atlas's mean scan, for when the training scans give none that suits."""
        if not geometry:
            return Reference(with_global_signal(torch.eye(regions), global_signal), BLIND_WORTH)
        mean = self.correlation([geometry], global_signal)
        if own := self.means.get(geometry):
            mean = (mean + with_global_signal(own.mean, global_signal)) / 2
        return Reference(mean, _CARRIED_WORTH if self.means else _GEOMETRY_WORTH)


def conditioned(joint: Tensor, cross: Tensor, own: Tensor, mean: Tensor) -> Tensor:
    """`joint` [N, N], once some regions are found to have the correlations `mean`, and not the expected `own` [K, K].

    `cross` [K, N] is how those regions go with all. Each region's regression on them stays as it was.
    """
    weights = torch.linalg.solve(own, cross)
    return joint + weights.T @ (mean - own) @ weights


def with_global_signal(matrix: Tensor, wanted: bool) -> Tensor:
    """A mean scan [N, N], as it would roughly be from a pipeline that keeps the global signal or removes it."""
    if wanted == bool(matrix.mean() - 1 / len(matrix) > GLOBAL_SIGNAL):
        return matrix
    if wanted:
        return (1 - _GLOBAL_SHARE) * matrix + _GLOBAL_SHARE
    return unit_diagonal(matrix - 0.9 * _global_part(matrix))


def _global_part(matrix: Tensor) -> Tensor:
    """The part of the covariances [N, N] that the mean of the regions explains."""
    rows = matrix.mean(dim=1)
    return torch.outer(rows, rows) / rows.mean()


def with_rows(matrix: Tensor, rows: Tensor, cross: Tensor, within: Tensor) -> Tensor:
    """A copy of [N, N] in which regions `rows` [R] have the connections `cross` [R, N] and `within` [R, R]."""
    matrix, cross = matrix.clone(), cross.index_copy(1, rows, within)
    matrix[rows], matrix[:, rows] = cross, cross.T
    return matrix


def _by_geometry(geometries: list[Geometry]) -> Tensor:
    joint = torch.from_numpy(np.block([[field_correlation(a, b) for b in geometries] for a in geometries]))
    return ((1 - _NUGGET) * joint).fill_diagonal_(1)
