"""The default model: one diffusion kernel on the anchors, for every atlas.

Guided masking teaches a kernel K of low rank to rebuild a region's connections from those of the others. What it
can rebuild is the few broad signals that everyone has, and that hide what sets people apart. So the encoder takes
a share γ of that away, and keeps all the rest: S X Sᵀ with S = I − γ K, as in Eq. 17 of the diffusion paper.
"""

import torch
from torch import Tensor, nn

from parcelle.atlases.anchors import ANCHORS
from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import drop_probability, drop_regions
from parcelle.graph.noise import Noise
from parcelle.graph.structures import restrict
from parcelle.models.base import Encoder, Fitted, Losses, Objective, PerAtlas, weighted_mean
from parcelle.models.diffusion.config import AnchorKernelConfig
from parcelle.models.placement import Placement, unit_scale, unplaced_atlases


class LowRankKernel(nn.Module):
    """K = U Vᵀ. It starts at zero, so that the untrained encoder passes its input on."""

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.spread = nn.Parameter(torch.zeros(size, rank))
        self.gather = nn.Parameter(torch.randn(size, rank) * size**-0.5)


class AnchorKernel(Encoder):
    linear = True

    def __init__(self, config: AnchorKernelConfig, fitted: Fitted) -> None:
        super().__init__()
        self.strength, rank = config.model.strength, config.model.rank
        self.placement = Placement(fitted)
        if self.placement.in_use:
            self.shared = LowRankKernel(ANCHORS, rank)
        self.own = PerAtlas(
            {
                atlas: LowRankKernel(len(arrays.get("regions", arrays.get("mean", ()))), rank)
                for atlas, arrays in unplaced_atlases(fitted).items()
            }
        )

    def factors(self, atlas: str) -> tuple[Tensor, Tensor]:
        """U and V on the atlas's regions: [N, rank] each."""
        if atlas not in self.placement:
            return self.own[atlas].spread, self.own[atlas].gather
        projection = self.placement[atlas]
        return projection.T @ self.shared.spread, projection.T @ self.shared.gather

    def embed(self, batch: GraphBatch) -> Tensor:
        return unit_scale(self.unscaled(batch))

    def unscaled(self, batch: GraphBatch) -> Tensor:
        spread, gather = self.factors(batch.atlas)
        operator = torch.eye(len(spread), device=spread.device) - self.strength * spread @ gather.T
        if placed := batch.atlas in self.placement:
            operator = self.placement.modes @ self.placement[batch.atlas] @ operator
        with self.mixed_precision(operator.device):  # X is symmetric, so all the batch's rows go at once.
            pairs = ((batch.matrix @ operator.T).mT @ operator.T).float()
        pairs = pairs if placed else restrict(pairs, batch.present)
        rows, columns = torch.triu_indices(len(operator), len(operator), 1, device=pairs.device)
        return pairs.flatten(1).index_select(1, rows * len(operator) + columns)


class AnchorMasking(Objective):
    encoder: AnchorKernel

    def __init__(self, config: AnchorKernelConfig, fitted: Fitted) -> None:
        super().__init__()
        self.rate, self.guidance = config.gmae.rate, config.objective.guidance
        self.encoder = AnchorKernel(config, fitted)

    def mask_probability(self, batch: GraphBatch) -> Tensor:
        with torch.no_grad():  # Eq. 15 under the kernel so far: ‖(K X)ᵢ‖, without forming K X.
            spread, gather = self.encoder.factors(batch.atlas)
            gathered = batch.matrix @ gather
            energy = ((spread @ (gathered.mT @ gathered)) * spread).sum(dim=2).clamp_min(0).sqrt()
        return drop_probability(energy, batch.present, self.rate, self.guidance)

    def forward(self, batch: GraphBatch) -> Losses:
        (spread, gather), probability = self.encoder.factors(batch.atlas), self.mask_probability(batch)
        kept = drop_regions(probability, batch.present, Noise(batch.extras["key"]).stream("mask"))
        # Kept regions are scaled up, so that a masked scan is on average the whole one that `embed` is given.
        with self.encoder.mixed_precision(spread.device):
            signals = (batch.matrix @ (gather * (kept / (1 - probability)).unsqueeze(2))).float()
            echoes = (2 * batch.matrix @ signals).float()
        # ‖xᵢ − S uᵢ‖² for each region i, expanded so that nothing of size N × N is formed.
        errors = (
            torch.linalg.vector_norm(batch.matrix, dim=2).square()
            + ((spread @ (signals.mT @ signals) - echoes) * spread).sum(dim=2)
        ) / batch.present.sum(dim=1, keepdim=True)
        return {"loss": weighted_mean(errors, batch.present & ~kept)}
