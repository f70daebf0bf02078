"""Regions that were not measured, as weighted sums of those that were: dead ones, or those of another atlas.

If their signals are y = W x + e, and C is the scan's matrix of x, their connections are W C to the measured regions
and W C Wᵀ + Cov(e) among themselves. That is a correlation matrix whatever W is, so the network changes only W.
"""

import torch
from torch import Tensor

from parcelle.graph.structures import restrict
from parcelle.models.restorer.network import Draft

FORMS, CONTEXT = 14, 9
_MOST_EXPLAINED = 0.995
_USUAL_SIZE = 0.04
"""The mean square of a scan's departure from its reference."""


def identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], device=matrices.device)


def ridged_inverse(matrices: Tensor, ridge: Tensor | float) -> Tensor:
    return torch.linalg.inv_ex(matrices + ridge * identity(matrices)).inverse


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


def take_rows(matrices: Tensor, rows: Tensor) -> Tensor:
    """[B, N, C], [B, R] -> [B, R, C]."""
    return matrices.take_along_dim(rows.unsqueeze(2), dim=1)


def take_block(matrices: Tensor, rows: Tensor) -> Tensor:
    """[B, N, N], [B, R] -> [B, R, R]."""
    return take_rows(matrices, rows).take_along_dim(rows.unsqueeze(1), dim=2)


def regress(reference: Tensor, measured: Tensor, rows: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge regression of regions `rows` [B, R] on the `measured` [B, N], under a mean of `evidence` [B] scans.

    Returns W [B, R, N] and Cov(e) [B, R, R].
    """
    ridge = (0.04 + measured.sum(dim=1) / (100 * evidence.clamp_min(2))).view(-1, 1, 1)
    cross = take_rows(reference, rows) * measured.unsqueeze(1)
    weights = cross @ ridged_inverse(restrict(reference, measured), ridge)
    return weights, take_block(reference, rows) - weights @ cross.mT


def connections(matrix: Tensor, weights: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """The new regions' connections to the measured ones [B, R, N], and among themselves [B, R, R].

    The residual makes up whatever variance the weights leave, so only its correlations count.
    """
    cross = weights @ matrix
    explained = (cross * weights).sum(dim=2, keepdim=True)
    scale = (_MOST_EXPLAINED / explained.clamp_min(_MOST_EXPLAINED)).sqrt()
    cross, left = cross * scale, (1 - explained.clamp(0, _MOST_EXPLAINED)).sqrt()
    return cross, cross @ (weights * scale).mT + left * unit_diagonal(residual) * left.mT


def draft_weights(
    matrix: Tensor, measured: Tensor, reference: Tensor, evidence: Tensor, weights: Tensor, residual: Tensor
) -> Draft:
    """The population's `weights` [B, R, N], with the ways in which they may be suited to each scan.

    A scan shows which of its regions are noisy: those that its other regions predict worse than is usual.
    """
    matrix, reference = restrict(matrix, measured), restrict(reference, measured)
    live = measured.unsqueeze(1).to(matrix.dtype)
    weights, departure = weights * live, matrix - reference

    def centred(values: Tensor) -> Tensor:
        values = values.unsqueeze(1) * live
        return (values - values.sum(dim=2, keepdim=True) / live.sum(dim=2, keepdim=True)) * live

    def nearest(similarity: Tensor) -> Tensor:
        sharp = similarity.clamp_min(0).square_().square_().square_()
        return sharp / sharp.sum(dim=2, keepdim=True).clamp_min(1e-20)

    usual, moved = weights @ reference, weights @ departure
    neighbours = nearest(usual)
    own_inverse, usual_inverse = ridged_inverse(matrix, 1.0), ridged_inverse(reference, 1.0)
    precision = (own_inverse.diagonal(dim1=1, dim2=2) / usual_inverse.diagonal(dim1=1, dim2=2)).abs().log()
    lone, count = centred(precision), live.sum(dim=2, keepdim=True)
    local = centred((nearest(reference - identity(reference)) * departure).sum(dim=2))
    strength = centred(departure.sum(dim=2) / live.sum(dim=2))
    left = residual.diagonal(dim1=1, dim2=2).unsqueeze(2).clamp(0.01, 1)
    excess = (moved * weights).sum(dim=2, keepdim=True)
    base = weights * (1 + excess).clamp_min(0.1).rsqrt()
    apart = (neighbours - weights) @ departure
    forms = [
        weights * left,
        weights - base,
        neighbours - weights,
        weights @ usual_inverse,
        moved @ usual_inverse,
        moved @ own_inverse,
        apart @ own_inverse,
        weights * moved,
        neighbours * moved,
        weights * lone,
        neighbours * lone,
        weights * local,
        neighbours * local,
        weights * strength,
    ]
    # Both of these grow as a scan gets shorter.
    roughness = (precision.unsqueeze(1) * live).sum(dim=2, keepdim=True) / count
    size = departure.square().sum(dim=(1, 2), keepdim=True) / count.square() + 1e-3
    doubt = evidence.clamp_min(1).rsqrt().view(-1, 1, 1)
    context = [usual, moved, lone, local, left, excess, roughness, size.sqrt(), doubt]
    valid = live.expand_as(base)
    return Draft(
        base,
        (torch.stack(forms) * valid).movedim(0, 3),
        torch.stack([each * valid for each in context]).movedim(0, 3),
        valid,
        (left * (size + _USUAL_SIZE) / 2).squeeze(2),
    )
