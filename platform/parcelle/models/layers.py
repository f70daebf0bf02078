"""Layers that several models share: self-attention over regions, and readouts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.cpu import eager_on_cpu


def attend(projected: Tensor, bias: Tensor) -> Tensor:
    """Queries, keys and values [B, N, 3, H, d], with `bias` [B, 1, 1 or N, N] on the logits: -> [B, N, H, d]."""
    query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
    if (
        not eager_on_cpu(projected) or torch.backends.cuda.flash_sdp_enabled()
    ):  # `fast_products` may turn it off.
        return F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype)).transpose(1, 2)
    # Some region is always present. torch's unfused attention guards against rows with none, for a tenth of a step.
    weights = (query * query.shape[3] ** -0.5 @ key.mT).add_(bias).softmax(dim=3)
    return (weights.to(value.dtype) @ value).transpose(1, 2)


class SelfAttention(nn.Module):
    """Multi-head attention. It has no dropout inside, which would cost a third of a step."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # A bias on the keys would cancel in the softmax and never learn.
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, nodes: Tensor, bias: Tensor) -> Tensor:
        """[B, N, D], with `bias` [B, 1, 1 or N, N] added to the logits."""
        return self.out(attend(self.project(nodes).unflatten(2, (3, self.heads, -1)), bias).flatten(2))


def diffusion_readout(nodes: Tensor, kernel: Tensor, present: Tensor, times: int = 1) -> Tensor:
    """Mean of node embeddings that are diffused some `times` (diffusion paper, Eq. 21), pooling the kernel first."""
    share = (present / present.sum(dim=1, keepdim=True)).unsqueeze(1)
    for _ in range(times):
        share = (share @ kernel) * present.unsqueeze(1)
    return (share @ nodes).squeeze(1)


class Readout(nn.Module):
    """From node embeddings [B, N, D] to one vector per scan. Dead and dropped regions take no part."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind = kind
        # Zeros make attention start as the mean, and stay so under an objective that has no readout.
        self.query = nn.Parameter(torch.zeros(width)) if kind == "attention" else None

    def forward(self, nodes: Tensor, kernel: Tensor | None, present: Tensor) -> Tensor:
        inside = present.unsqueeze(2)
        match self.kind:
            case "diffusion":
                assert kernel is not None
                return diffusion_readout(nodes, kernel, present)
            case "mean":  # Eq. 33
                return (nodes * inside).sum(dim=1) / inside.sum(dim=1)
            case "max":  # Eq. 33
                return nodes.masked_fill(~inside, -torch.inf).amax(dim=1)
            case "attention":  # Eq. 34
                assert self.query is not None
                weights = (nodes @ self.query).masked_fill(~present, -torch.inf).softmax(dim=1)
                return (weights.unsqueeze(1) @ nodes).squeeze(1)
            case "regions":
                return (nodes * inside).flatten(1)
        raise ValueError(self.kind)
