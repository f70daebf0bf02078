"""From node embeddings [B, N, D] to one vector per scan. Dead and dropped regions take no part."""

import torch
from torch import Tensor, nn


def diffusion_readout(nodes: Tensor, kernel: Tensor, present: Tensor) -> Tensor:
    """Mean of diffused node embeddings (diffusion paper, Eq. 21), pooling the kernel first."""
    share = present / present.sum(dim=1, keepdim=True)
    return ((share.unsqueeze(1) @ kernel) * present.unsqueeze(1) @ nodes).squeeze(1)


class Readout(nn.Module):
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
