"""Heads from an embedding to a label."""

import numpy as np
import torch
from torch import Tensor, nn

# Adam moves every weight by about the learning rate, so a score moves in proportion to the input's L1
# norm. Fixing that norm lets one rate serve embeddings of 16 numbers and of 25,000.
_INPUT_NORM = 100.0


class LinearHead(nn.Module):
    """Starts at zero, so that its first gradients do not disturb a pretrained encoder."""

    centre: Tensor

    def __init__(self, embeddings: np.ndarray, outputs: int) -> None:
        """`embeddings` [n, E] are of training scans, and set the input's centre and scale."""
        super().__init__()
        centre = embeddings.mean(axis=0)
        self.register_buffer("centre", torch.tensor(centre))
        self.scale = _INPUT_NORM / max(float(np.abs(embeddings - centre).sum(axis=1).mean()), 1e-6)
        self.weights = nn.Parameter(torch.zeros(len(centre), outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def start_from(self, weights: np.ndarray) -> None:
        """Take [E, K] weights on raw embeddings."""
        self.weights.data.copy_(torch.tensor(weights / self.scale))

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) @ self.weights * self.scale + self.bias

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The [E, K] weights and [K] bias that give the same scores from raw embeddings."""
        centre, weights, bias = (
            each.detach().cpu().double().numpy() for each in (self.centre, self.weights, self.bias)
        )
        return weights * self.scale, bias - centre @ weights * self.scale
