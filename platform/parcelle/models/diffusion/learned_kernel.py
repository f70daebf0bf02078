"""A diffusion kernel that is learned on each atlas's own regions.

Pretraining masks regions, and rebuilds the whole matrix by diffusion from the others.
"""

import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import drop_probability, drop_regions
from parcelle.graph.noise import Noise
from parcelle.graph.structures import restrict
from parcelle.models.base import Encoder, Fitted, Losses, Objective, PerAtlas
from parcelle.models.diffusion.config import LearnedKernelConfig


class AtlasKernel(nn.Module):
    """Starts as the identity, so that the untrained encoder passes its input on."""

    upper: Tensor

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.eye(regions))
        rows, columns = torch.triu_indices(regions, regions, offset=1)
        self.register_buffer("upper", rows * regions + columns, persistent=False)


class LearnedKernel(Encoder):
    """K X Kᵀ, as in Eq. 17 of the diffusion paper: each connection borrows from those of like regions."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        self.atlases = PerAtlas({atlas: AtlasKernel(len(arrays["mean"])) for atlas, arrays in fitted.items()})

    def diffuse(self, atlas: str, matrix: Tensor) -> Tensor:
        """For symmetric X, K X Kᵀ is (X Kᵀ)ᵀ Kᵀ: two products with all the batch's rows at once."""
        kernel = self.atlases[atlas].kernel
        with self.mixed_precision(matrix.device):
            return ((matrix @ kernel.T).mT @ kernel.T).float()

    def embed(self, batch: GraphBatch) -> Tensor:
        diffused = restrict(self.diffuse(batch.atlas, batch.matrix), batch.present)
        return diffused.flatten(1).index_select(1, self.atlases[batch.atlas].upper)


class KernelMasking(Objective):
    """Mask regions, and rebuild the whole matrix by diffusion from the others."""

    encoder: LearnedKernel

    def __init__(self, config: LearnedKernelConfig, fitted: Fitted) -> None:
        super().__init__()
        self.rate, self.guidance = config.gmae.rate, config.objective.guidance
        self.encoder = LearnedKernel(fitted)

    def mask_probability(self, batch: GraphBatch) -> Tensor:
        with torch.no_grad():  # Eq. 15 under the kernel so far: column i of X Kᵀ is row i of K X.
            energy = (batch.matrix @ self.encoder.atlases[batch.atlas].kernel.T).square_().sum(dim=1).sqrt_()
        return drop_probability(energy, batch.present, self.rate, self.guidance)

    def forward(self, batch: GraphBatch) -> Losses:
        probability = self.mask_probability(batch)
        kept = drop_regions(probability, batch.present, Noise(batch.extras["key"]).stream("mask"))
        # Kept regions are scaled up, so that a masked scan is on average the whole one that `embed` is given.
        rebuilt = self.encoder.diffuse(batch.atlas, restrict(batch.matrix, kept / (1 - probability)))
        errors = restrict(rebuilt - batch.matrix, batch.present)
        errors.diagonal(dim1=1, dim2=2).zero_()
        alive = batch.present.sum(dim=1)
        return {"loss": errors.square().sum(dim=(1, 2)) / (alive * (alive - 1)).clamp_min(1)}
