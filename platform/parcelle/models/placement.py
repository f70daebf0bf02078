"""How an atlas with geometry reaches the weights that all atlases share.

Such an atlas adds a fixed projection onto the anchors, and no trainable parameters.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.atlases.catalogue import built_in
from parcelle.models.base import Fitted, PerAtlas

MODES = 160
"""How many modes an embedding uses. Their 12,720 pairs score as well as the 32,640 pairs of anchors."""

_WHOLE_BRAIN = ("aal", "cc200", "cc400", "ez", "ho", "shen268", "tt", "4S156", "4S456")


@cache
def anchor_modes() -> np.ndarray:
    """An orthonormal basis of patterns over the anchors, a mode in each row: [256, 256].

    It comes from geometry alone. The first modes are those that most whole-brain atlases can express.
    """
    projections = np.hstack([geometry.projection for name in _WHOLE_BRAIN if (geometry := built_in(name))])
    return np.linalg.eigh((projections @ projections.T).astype(float))[1].T[::-1].astype(np.float32)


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
    """[160, 256]. They are saved with the weights, since another machine's eigenvectors may differ in sign."""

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
