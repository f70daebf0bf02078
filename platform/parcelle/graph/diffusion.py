"""Diffusion kernels (diffusion paper, Eq. 5), and the dropping and masking that they guide (Eq. 15 to 19).

Each kernel is a truncated series in a transition matrix.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from parcelle.graph.config import KernelConfig
from parcelle.graph.noise import Noise
from parcelle.graph.structures import Structure, symmetric_transition, transition


def polynomial(matrix: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Σ cₖ Mᵏ for a batch [B, N, N], in about 2√T products instead of T (Paterson and Stockmeyer)."""
    degree = len(coefficients) - 1
    stride = max(math.isqrt(degree), 1)
    powers = [matrix]
    while len(powers) < stride:
        powers.append(powers[-1] @ matrix)
    total = None
    for start in reversed(range(0, degree, stride)):
        # The highest chunk takes M^stride as one of its own terms, which saves a product.
        terms = coefficients[start + 1 : start + stride + (total is None)]
        total = torch.zeros_like(matrix) if total is None else total @ powers[-1]
        for power, coefficient in zip(powers, terms, strict=False):
            total.add_(power, alpha=coefficient)
        total.diagonal(dim1=1, dim2=2).add_(coefficients[start])
    assert total is not None
    return total


def random_walk_kernel(weights: Tensor, decay: float, hops: int) -> Tensor:
    """Σ λᵏ Pᵏ."""
    return polynomial(transition(weights), [decay**k for k in range(hops + 1)])


def ppr_kernel(weights: Tensor, alpha: float, hops: int) -> Tensor:
    """α Σ (1 − α)ᵏ Pᵏ."""
    return polynomial(transition(weights), [alpha * (1 - alpha) ** k for k in range(hops + 1)])


def heat_kernel(weights: Tensor, time: float, hops: int) -> Tensor:
    """e^(−tL), as e^−t Σ tᵏ (I − L)ᵏ / k!: the paper's series in L alternates, and cut short goes negative."""
    coefficients = [math.exp(k * math.log(time) - time - math.lgamma(k + 1)) for k in range(hops + 1)]
    return polynomial(symmetric_transition(weights), coefficients)


def diffusion_kernel(structure: Structure, config: KernelConfig) -> Tensor:
    """K [B, N, N]. A dead region diffuses to itself alone."""
    match config.kernel:
        case "ppr":
            return ppr_kernel(structure.walk_weights, config.alpha, config.hops)
        case "heat":
            return heat_kernel(structure.walk_weights, config.time, config.hops)
        case "random_walk":
            return random_walk_kernel(structure.walk_weights, config.decay, config.hops)


_LEVELS = 1024


def diffusion_energy(kernel: Tensor, features: Tensor) -> Tensor:
    """‖(K X)ᵢ‖ (Eq. 15): -> [B, N]."""
    return torch.linalg.vector_norm(kernel @ features, dim=2)


def diffused_adjacency(kernel: Tensor, adjacency: Tensor) -> Tensor:
    """K A Kᵀ (Eq. 17)."""
    return kernel @ adjacency @ kernel.mT


def ranks(scores: Tensor, valid: Tensor) -> Tensor:
    """The rank of each non-negative score among its scan's `valid` ones, scaled to (0, 1): [B, ...].

    Counting into levels takes linear time, where sorting N² edges would outlast the encoder.
    Ties share their mid-rank, so the valid ranks have a mean of exactly ½.
    """
    weights = valid.flatten(1).float()
    flat = scores.flatten(1) * weights
    levels = flat.mul_((_LEVELS - 1) / flat.amax(dim=1, keepdim=True).clamp_min(1e-30)).long()
    levels.clamp_(0, _LEVELS - 1)  # A NaN must reach the loss and be reported, not index out of range.
    counts = weights.new_zeros(len(weights), _LEVELS).scatter_add_(1, levels, weights)
    middle = (counts.cumsum(dim=1) - counts / 2) / counts.sum(dim=1, keepdim=True).clamp_min(1)
    return middle.gather(1, levels).view_as(scores)


def drop_probability(scores: Tensor, valid: Tensor, rate: float, guidance: float) -> Tensor:
    """Ψ (Eq. 16): falls linearly with the score's rank, and has mean `rate`. Guidance 0 is uniform."""
    spread = guidance * min(rate, 1 - rate)
    return ranks(scores, valid).mul_(-2 * spread).add_(rate + spread)


def drop_regions(probability: Tensor, present: Tensor, noise: Noise) -> Tensor:
    """The regions that stay in a view: -> [B, N] bool. At least one always does."""
    margin = (noise.uniform(present.shape[1]) - probability).masked_fill(~present, -torch.inf)
    return margin >= margin.amax(dim=1, keepdim=True).clamp_max(0)


def mask_regions(probability: Tensor, present: Tensor, rate: float, noise: Noise) -> tuple[Tensor, Tensor]:
    """Choose a share `rate` of each scan's regions, each with about its own probability (Pareto sampling).

    Returns their indices [B, M] and which of these count, since a scan with dead regions has fewer.
    A fixed M lets the decoder work on the masked rows alone.
    """
    size = present.shape[1]
    order = noise.uniform(size).logit() - probability.logit(eps=1e-6)
    slots = min(max(round(rate * size), 1), size - 1)
    chosen = order.masked_fill(~present, torch.inf).topk(slots, dim=1, largest=False).indices
    alive = present.sum(dim=1, keepdim=True)
    count = torch.minimum((rate * alive).round().clamp_min(1), alive - 1)
    return chosen, torch.arange(slots, device=present.device) < count
