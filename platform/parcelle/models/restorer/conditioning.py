"""Regions that were not measured, as weighted sums of those that were: dead ones, or those of another atlas.

If their signals are y = W x + e, and C is the scan's matrix of x, their connections are W C to the measured regions
and W C Wᵀ + Cov(e) among themselves. That is a correlation matrix whatever W is, so the network changes only W.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from parcelle.graph.cpu import eager_on_cpu
from parcelle.graph.structures import restrict, take_block, take_rows
from parcelle.models.restorer.network import Draft

FORMS, CONTEXT = 13, 9
_MOST_EXPLAINED = 0.995
_RIDGE = 0.2


def identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], device=matrices.device)


def ridged_inverse(matrices: Tensor, ridge: Tensor | float) -> Tensor:
    """For symmetric matrices. Cholesky's way is thrice as fast, but a user's matrix may be far from positive."""
    ridged = matrices + ridge * identity(matrices)
    if eager_on_cpu(ridged) and not (factored := torch.linalg.cholesky_ex(ridged)).info.any():
        # From the right, this is quicker than `cholesky_inverse`.
        half = torch.linalg.solve_triangular(factored.L, identity(ridged), upper=False, left=False)
        return half.mT @ half
    return torch.linalg.inv_ex(ridged).inverse


def unit_diagonal(matrices: Tensor) -> Tensor:
    """Covariances as correlations. A region with no variance keeps its zeros."""
    scale = matrices.diagonal(dim1=-2, dim2=-1).clamp_min(1e-8).rsqrt()
    return matrices * scale.unsqueeze(-1) * scale.unsqueeze(-2)


def nearest_valid(matrix: Tensor) -> Tensor:
    """One [N, N] matrix with ones on its diagonal, rid of any negative eigenvalues."""
    if torch.linalg.cholesky_ex(matrix).info == 0:
        return matrix
    values, vectors = torch.linalg.eigh(matrix)
    return unit_diagonal((vectors * values.clamp_min(1e-4)) @ vectors.mT)


class Regression(NamedTuple):
    """Ridge regression on a scan's measured regions, under a mean scan."""

    reference: Tensor
    """[B, N, N]"""
    measured: Tensor
    """[B, N] bool"""
    evidence: Tensor
    """[B]: how many scans the reference rests on."""
    ridge: Tensor
    """[B, N]"""
    inverse: Tensor
    """[B, N, N], of the measured part of the reference with its ridge, and zero elsewhere."""

    @classmethod
    def under(cls, reference: Tensor, measured: Tensor, evidence: Tensor) -> "Regression":
        """A region's ridge is a share of what the others leave of it, so smooth scans and fine atlases get less."""
        left = 1 / ridged_inverse(reference, 0.05).diagonal(dim1=1, dim2=2)
        ridge = _RIDGE * left * (30 / evidence.clamp(2, 300)).pow(0.25).unsqueeze(1)
        inverse = ridged_inverse(restrict(reference, measured), ridge.unsqueeze(1))
        return cls(reference, measured, evidence, ridge, restrict(inverse, measured))

    def of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """W [B, R, N] and Cov(e) [B, R, R], for regions `rows` [B, R]."""
        cross = take_rows(self.reference, rows)
        weights = cross @ self.inverse
        return weights, take_block(self.reference, rows) - weights @ cross.mT


def misfit(matrix: Tensor, inverse: Tensor) -> Tensor:
    """The squared error of predicting each of a scan's regions from the others, per unit of variance left: -> [B].

    This trial on measured regions shows how far off the estimates of the others will be. `inverse` is the reference's.
    """
    precisions = inverse.diagonal(dim1=-2, dim2=-1)
    misses = (inverse @ matrix).square_()
    rows = (misses.sum(dim=-1) - misses.diagonal(dim1=-2, dim2=-1)) / precisions.clamp_min(1e-6)
    return rows.sum(dim=-1) / (precisions > 0).sum(dim=-1).square().clamp_min(1)


def connections(matrix: Tensor, weights: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """The new regions' connections to the measured ones [B, R, N], and among themselves [B, R, R].

    The residual makes up whatever variance the weights leave, so only its correlations count.
    """
    cross = weights @ matrix
    explained = (cross * weights).sum(dim=2, keepdim=True)
    scale = (_MOST_EXPLAINED / explained.clamp_min(_MOST_EXPLAINED)).sqrt()
    cross, left = cross * scale, (1 - explained.clamp(0, _MOST_EXPLAINED)).sqrt()
    return cross, cross @ (weights * scale).mT + left * unit_diagonal(residual) * left.mT


def draft_weights(matrix: Tensor, regression: Regression, weights: Tensor, residual: Tensor) -> Draft:
    """The population's `weights` [B, R, N], with the ways in which they may be suited to each scan.

    A scan shows which of its regions are noisy: those that its other regions predict worse than is usual.
    """
    live = regression.measured.unsqueeze(1).to(matrix.dtype)
    count, reference = live.sum(dim=2, keepdim=True), restrict(regression.reference, regression.measured)
    weights, departure = weights * live, matrix - reference

    def centred(values: Tensor) -> Tensor:
        values = values.unsqueeze(1)
        return values - values.sum(dim=2, keepdim=True) / count

    usual, moved, own_inverse = weights @ reference, weights @ departure, ridged_inverse(matrix, 1.0)
    neighbours = usual.clamp_min(0).square_().square_().square_()
    neighbours /= neighbours.sum(dim=2, keepdim=True).clamp_min(1e-20)
    lone, odd = (centred((departure * each).sum(dim=2)) for each in (own_inverse, regression.inverse))
    left = residual.diagonal(dim1=1, dim2=2).unsqueeze(2).clamp(0.01, 1)
    excess = (moved * weights).sum(dim=2, keepdim=True)
    level = departure.sum(dim=(1, 2), keepdim=True) / count.square()
    # More ridge on all weights, and on the small ones alone, by how noisy the reference is.
    doubt = (count / regression.evidence.clamp_min(2).view(-1, 1, 1)).sqrt()
    small = 1 / (1 + weights.square() / (weights.square().sum(dim=2, keepdim=True) / count).clamp_min(1e-12))
    ridged = doubt * weights * regression.ridge.unsqueeze(1)
    forms = [
        *(weights * each for each in (1, left, excess, level, moved, lone, odd)),
        *(neighbours * each for each in (excess, moved, odd)),
        ridged @ regression.inverse,
        (ridged * small) @ regression.inverse,
        (weights * usual) @ own_inverse,
    ]
    size = misfit(matrix, regression.inverse).view(-1, 1, 1) + 1e-4
    context = [usual, moved, lone, odd, left, excess, level, size.sqrt(), doubt.log()]
    valid = live.expand_as(weights)
    return Draft(
        weights * (1 + excess).clamp_min(0.1).pow(-0.25),
        torch.stack(forms).mul_(live).movedim(0, 3),
        torch.stack(torch.broadcast_tensors(*context)).mul_(live).movedim(0, 3),
        valid,
        (left * size).squeeze(2),
    )
