"""The regions of one atlas as weighted sums of another's: from geometry, and from recordings that are on both."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from parcelle.atlases.geometry import Geometry
from parcelle.models.restorer.conditioning import (
    Regression,
    identity,
    misfit,
    nearest_valid,
    unit_diagonal,
)
from parcelle.models.restorer.references import Field, Reference, Tally, conditioned, with_global_signal

_FIELD_WORTH, _TRUST = 3.0, 0.9
"""How many scans the field counts for, and how far it is moved to a mean scan."""
_GEOMETRY_WORTH = 4.0
"""The ridge that draws the weights to geometry's, times the number of recordings."""
_KRIGING_DOUBT = 2.4
_ROUNDS = 4
_MOST_LEVEL_GAP = 0.15


@dataclass(frozen=True)
class Transport:
    """y = W x + e, for the signals x of N source regions and y of M target regions."""

    weights: Tensor
    """[M, N]"""
    residual: Tensor
    """[M, M]: the covariance of e."""
    doubt: Tensor
    """[1]: a connection's squared error, over its region's variance in `residual` and the scan's `misfit`."""

    def carry(self, matrices: Tensor) -> Tensor:
        return unit_diagonal(self.weights @ matrices @ self.weights.T + self.residual)

    def suits(self, source: Tensor, target: Tensor) -> bool:
        """Whether [B, N, N] and [B, M, M] are the same recordings cut in two ways, and not also cleaned in two ways.

        Removing the global signal from one of them, for instance, moves its mean connection far from the other's.
        """
        return bool((self.carry(source.mean(dim=0)).mean() - target.mean()).abs() < _MOST_LEVEL_GAP)

    def refitted(self, source: Tensor, target: Tensor, cross: Tensor | None) -> "Transport":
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
        residual = nearest_valid((left / torch.outer(sizes, sizes)).fill_diagonal_(1)) * torch.outer(
            sizes, sizes
        )
        found = Transport(weights, residual, self.doubt)
        usual = Regression.under(ours[None], torch.ones(1, len(ours), dtype=torch.bool), torch.tensor([30.0]))
        error = torch.stack(
            [(found.carry(a) - b).square().mean() for a, b in zip(source, target, strict=True)]
        )
        trial = torch.stack([misfit(each, usual.inverse[0]) for each in source]) * residual.diagonal().mean()
        return replace(found, doubt=(error / trial.clamp_min(1e-6)).mean().view(1))


@dataclass(frozen=True)
class Kriging(Transport):
    """The best linear guess under a `Field`, for atlases that no recording shares."""

    inverse: Tensor
    """[N, N], of the field's correlations among the source's regions."""

    @classmethod
    def of(cls, field: Field, source: Geometry, target: Geometry, scans: Tally) -> Self:
        """For these `scans` on the source. If the field has a mean scan on the target, the weights agree with both."""
        ours, theirs, kept = slice(source.regions), slice(source.regions, None), scans.has_global_signal
        joint = field.correlation([source, target], kept)
        inverse = torch.linalg.inv(joint[ours, ours])
        mean = Reference(joint[ours, ours], _FIELD_WORTH).joined(scans).mean
        if known := field.means.get(target):
            for part, found in ((ours, mean), (theirs, with_global_signal(known.mean, kept))):
                usual = joint[part, part]
                joint = conditioned(joint, joint[part], usual, torch.lerp(usual, found, _TRUST))
        weights = torch.linalg.solve(joint[ours, ours], joint[theirs, ours], left=False)
        # The target's regions are taken to be as much rougher than the field as the source's are.
        precision = torch.linalg.inv(joint[ours, ours])
        roughness = (((precision @ mean) * precision).sum(dim=1) / precision.diagonal()).mean()
        return cls(
            weights,
            roughness * (joint[theirs, theirs] - weights @ joint[ours, theirs]),
            torch.tensor([_KRIGING_DOUBT]),
            inverse,
        )

    def variances(self, matrix: Tensor) -> Tensor:
        """[M]: the squared error to expect in each region's connections, for one [N, N] scan."""
        return self.doubt * self.residual.diagonal() * misfit(matrix, self.inverse)
