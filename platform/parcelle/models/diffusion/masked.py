"""GMAE and HGMAE: rebuild masked regions (diffusion paper, section 4.2 and Algorithm 3)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.atlases.anchors import ANCHORS
from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import diffusion_energy, drop_probability, mask_regions
from parcelle.graph.noise import Noise
from parcelle.graph.structures import take_rows
from parcelle.models.base import Fitted, Losses, PerAtlas, weighted_mean
from parcelle.models.diffusion.config import NodeEncoderConfig
from parcelle.models.diffusion.encoders import NodeEncoder, View
from parcelle.models.placement import unplaced_atlases


def _scaled_to_one(target: Tensor, least: float = 1e-12) -> Tensor:
    """Each scan's values over their largest, or over `least` if that is more."""
    return target / target.amax(dim=tuple(range(1, target.ndim)), keepdim=True).clamp_min(least)


def _shares(pairs: Tensor) -> Tensor:
    return pairs / pairs.sum(dim=(1, 2), keepdim=True).clamp_min(1)


class EdgeLoss(nn.Module):
    """Eq. 28 and 29, on the pairs of the masked regions.

    The paper scores edges alone. In the `balanced` loss, edges and non-edges carry half of the weight each:
    the mean over all ways to sample as many non-edges as edges. Any loss without diffusion is weighted like that
    too, since "always an edge" would otherwise be a perfect answer.
    """

    def __init__(self, config: NodeEncoderConfig) -> None:
        super().__init__()
        self.diffuse, self.balanced = config.gmae.diffuse_target, config.gmae.structure_loss == "balanced"
        if self.balanced:
            # Inner products of normalised embeddings are large and mostly positive, and most targets are small.
            self.scale = nn.Parameter(torch.tensor([2.0]))
            self.offset = nn.Parameter(torch.tensor([-1.0]))

    def forward(self, nodes: Tensor, whole: View, masked: Tensor, pairs: Tensor) -> Tensor:
        adjacency = whole.structure.adjacency
        edges = target = take_rows(adjacency, masked) * pairs
        if self.diffuse:
            target = (take_rows(whole.kernel, masked) @ adjacency @ whole.kernel.mT).mul_(pairs)
            # The paper's target lies in [0, 1], which the random walk's does not by itself.
            target = _scaled_to_one(target) if self.balanced else _scaled_to_one(target, 1)
        weights = _shares(edges)
        if self.balanced or not self.diffuse:
            weights = (weights + _shares(pairs - edges)) / 2
        if self.balanced:
            logits = (take_rows(nodes, masked) * (self.scale / nodes.shape[2])) @ nodes.mT + self.offset
        else:
            logits = take_rows(nodes, masked) @ nodes.mT
        return F.binary_cross_entropy_with_logits(logits, target, weights, reduction="none").sum(dim=(1, 2))


class HyperedgeLoss(nn.Module):
    """Eq. 30 and 31: a sum over all hyperedges or, if `balanced`, a mean over those of the masked regions.

    Without diffusion, the target is uᵀ A u. A there is the weight that the other hyperedges give each pair,
    since in the clique expansion every hyperedge is complete and all targets would be equal.
    """

    def __init__(self, config: NodeEncoderConfig) -> None:
        super().__init__()
        self.diffuse, self.balanced = config.gmae.diffuse_target, config.gmae.structure_loss == "balanced"
        self.head = nn.Linear(config.model.width, 1)

    def forward(self, nodes: Tensor, whole: View, masked: Tensor, pairs: Tensor) -> Tensor:
        structure = whole.structure
        members, counts = structure.links, whole.present.float()
        if self.balanced:
            members, counts = take_rows(members, masked), pairs.amax(dim=2)
        if self.diffuse:  # uᵀ K A Kᵀ u, without forming K A Kᵀ.
            spread, weights = members @ whole.kernel, structure.adjacency
        else:
            spread, weights = members, structure.walk_weights
        target = _scaled_to_one((spread @ weights).mul_(spread).sum(dim=2) * counts)
        pooled = (members @ self.head(nodes)).squeeze(2) / members.sum(dim=2).clamp_min(1)
        errors = (pooled.sigmoid() - target).square()
        return weighted_mean(errors, counts) if self.balanced else (errors * counts).sum(dim=1)


class MaskedReconstruction(nn.Module):
    def __init__(self, config: NodeEncoderConfig, fitted: Fitted) -> None:
        super().__init__()
        width = config.model.width
        self.config = config
        self.decoder = nn.Sequential(nn.Linear(width, width), nn.GELU())
        own = unplaced_atlases(fitted)
        self.outputs = PerAtlas({name: nn.Linear(width, len(each["mean"])) for name, each in own.items()})
        if len(own) < len(fitted):
            self.shared_output = nn.Linear(width, ANCHORS)
        kind = EdgeLoss if config.graph.structure == "graph" else HyperedgeLoss
        self.structure_loss = kind(config) if config.gmae.structure_weight else None

    def forward(self, encoder: NodeEncoder, batch: GraphBatch, whole: View) -> Losses:
        settings, guidance = self.config.gmae, self.config.objective.guidance
        probability = torch.full_like(batch.matrix[:, 0], settings.rate)
        if guidance:
            energy = diffusion_energy(whole.kernel, batch.matrix)
            probability = drop_probability(energy, batch.present, settings.rate, guidance)
        noise = Noise(batch.extras["key"]).stream("mask")
        masked, counts = mask_regions(probability, batch.present, settings.rate, noise)

        hidden = torch.zeros_like(batch.present).scatter_(1, masked, counts)
        if settings.hide == "row":  # Eq. 24 and 25: the columns and the structure stay.
            view, shown = whole, encoder.project(whole, hidden)
        else:
            view = encoder.masked_view(batch, hidden)
            shown = encoder.project(view)
        nodes = encoder.encode(view, shown)
        # Eq. 26
        latents = (
            take_rows(view.kernel, masked) @ nodes if settings.diffuse_latents else take_rows(nodes, masked)
        )
        if batch.atlas in encoder.placement:
            rebuilt = self.shared_output(self.decoder(latents)) @ encoder.placement[batch.atlas]
        else:
            rebuilt = self.outputs[batch.atlas](self.decoder(latents))

        pairs = (counts.unsqueeze(2).float() * batch.present.unsqueeze(1).float()).scatter_(
            2, masked.unsqueeze(2), 0
        )
        node = weighted_mean((rebuilt - take_rows(batch.matrix, masked)).square(), pairs)
        if settings.node_loss == "sum":  # Eq. 27: each masked row has an entry for every other region.
            node = node * (batch.present.sum(dim=1) - 1)
        if self.structure_loss is None:
            return {"loss": node, "node": node}
        structure = self.structure_loss(nodes, whole, masked, pairs)
        return {"loss": node + settings.structure_weight * structure, "node": node, "structure": structure}
