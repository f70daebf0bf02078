"""Diffusion-guided dropping and masking (diffusion paper, Eq. 15 to 19)."""

import torch
from torch import Tensor

from parcelle.graph.noise import Noise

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
