"""How an atlas with geometry reaches the weights that all atlases share.

Such an atlas adds a fixed projection onto the anchors, and no trainable parameters.
"""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.atlases.anchors import anchor_modes
from parcelle.models.base import Fitted, PerAtlas

MODES = 160
"""How many modes an embedding uses. Their 12,720 pairs score as well as the 32,640 pairs of anchors."""


def unplaced_atlases(fitted: Fitted) -> Fitted:
    """The atlases that have no projection onto the anchors, and so need layers of their own."""
    return {atlas: arrays for atlas, arrays in fitted.items() if "projection" not in arrays}


def unit_scale(embeddings: Tensor) -> Tensor:
    """[B, E] with a mean square of 1 in each row, whatever the number and the size of the atlas's regions."""
    return F.normalize(embeddings, dim=1) * embeddings.shape[1] ** 0.5


class _Projection(nn.Module):
    matrix: Tensor

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.tensor(arrays["projection"]), persistent=False)


class Placement(nn.Module):
    """The projection of each atlas that has one."""

    modes: Tensor
    """[160, 256]. They are saved with the weights, which hold only for these modes."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        placed = [atlas for atlas in fitted if atlas not in unplaced_atlases(fitted)]
        self.projections = PerAtlas({atlas: _Projection(fitted[atlas]) for atlas in placed})
        self.in_use = bool(placed)
        if placed:
            self.register_buffer("modes", torch.tensor(anchor_modes()[:MODES]))

    def __contains__(self, atlas: str) -> bool:
        return atlas in self.projections

    def __getitem__(self, atlas: str) -> Tensor:
        """P [256, N], from the atlas's regions to the anchors."""
        return self.projections[atlas].matrix
