"""The regions of one atlas as weighted sums of another's: from geometry, and from recordings that are on both."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from parcelle.atlases.geometry import Geometry
from parcelle.atlases.overlap import field_correlation, region_maps
from parcelle.models.restorer.conditioning import identity, nearest_valid, unit_diagonal

_REACH, _NUGGET = 6.0, 0.1
_LEAST_COVER = 0.25
"""Of the cover that the source gives to a usual region of the target."""
_GEOMETRY_WORTH = 4.0
"""The ridge that draws the weights to geometry's, times the number of recordings."""
_ROUNDS = 4
_MOST_LEVEL_GAP = 0.15


@dataclass(frozen=True)
class Transport:
    """y = W x + e, for the signals x of N source regions and y of M target regions."""

    weights: Tensor
    """[M, N]"""
    residual: Tensor
    """[M, M]: the covariance of e."""

    def to(self, device: torch.device) -> Self:
        return type(self)(self.weights.to(device), self.residual.to(device))

    def carry(self, matrices: Tensor) -> Tensor:
        return unit_diagonal(self.weights @ matrices @ self.weights.T + self.residual)

    def suits(self, source: Tensor, target: Tensor) -> bool:
        """Whether [B, N, N] and [B, M, M] are the same recordings cut in two ways, and not also cleaned in two ways.

        Removing the global signal from one of them, for instance, moves its mean connection far from the other's.
        """
        return bool((self.carry(source.mean(dim=0)).mean() - target.mean()).abs() < _MOST_LEVEL_GAP)

    def refitted(self, source: Tensor, target: Tensor, cross: Tensor | None) -> Self:
        """On paired matrices [B, N, N] and [B, M, M], and the mean correlations `cross` [M, N] of their series.

        Without series, W is found from how people differ: alternating least squares on ‖Dₜ − W Dₛ Wᵀ‖.
        """
        ours, theirs, weights = source.mean(dim=0), target.mean(dim=0), self.weights
        ridge = _GEOMETRY_WORTH / len(source)

        def solve(inputs: Tensor, outputs: Tensor) -> Tensor:
            pull = ridge * inputs.diagonal().mean().clamp_min(1e-8)
            return torch.linalg.solve(
                inputs + pull * identity(inputs), outputs + pull * self.weights, left=False
            )

        if cross is not None:
            weights = solve(ours, cross)
        for _ in range(_ROUNDS if cross is None else 0):
            halfway = (weights @ (source - ours)).flatten(0, 1)
            weights = (weights + solve(halfway.T @ halfway, (target - theirs).flatten(0, 1).T @ halfway)) / 2
        left = theirs - weights @ ours @ weights.T
        share = 1 / (1 + ridge)
        left = share * left + (1 - share) * self.residual
        sizes = left.diagonal().clamp_min(0.01).sqrt()
        return type(self)(
            weights,
            nearest_valid((left / torch.outer(sizes, sizes)).fill_diagonal_(1)) * torch.outer(sizes, sizes),
        )


@lru_cache(maxsize=8)
def by_geometry(source: Geometry, target: Geometry) -> Transport:
    """Kriging: the best linear guess if each region is a mean of one field whose correlation falls with distance."""
    maps = np.hstack([region_maps(source), region_maps(target)])
    joint, size = torch.from_numpy(field_correlation(maps, _REACH)), source.regions
    joint = (1 - _NUGGET) * joint + _NUGGET * identity(joint)
    weights = torch.linalg.solve(joint[:size, :size], joint[size:, :size], left=False)
    return Transport(weights, joint[size:, size:] - weights @ joint[:size, size:])


def covered(source: Geometry, target: Geometry) -> np.ndarray:
    """[M] bool: the target's regions that the source reaches. A sliver at a border does not count."""
    theirs = region_maps(target)
    cover = region_maps(source).sum(axis=1) @ theirs / theirs.sum(axis=0).clip(1e-9)
    touched = cover > 1e-3
    return touched & (cover >= _LEAST_COVER * np.median(cover[touched] if touched.any() else 1))
