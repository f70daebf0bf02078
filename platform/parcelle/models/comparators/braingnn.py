"""BrainGNN (Li et al., 2021): convolutions whose weights depend on the region, and pooling of the best regions."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.structures import Graph, restrict, transition
from parcelle.models.comparators.config import BrainGNNConfig
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.objective import weighted_mean
from parcelle.models.per_atlas import PerAtlas

_COMMUNITIES = 8
_KEPT = 0.5
_SHRINKAGE = 0.1


class Pooling(NamedTuple):
    scores: Tensor
    """[B, N], standardised over the regions that were `offered`."""
    offered: Tensor
    kept: Tensor


def partial_correlations(matrix: Tensor, present: Tensor) -> Tensor:
    """From [B, N, N] correlations with a zero diagonal. They are shrunk first, since most scans are short."""
    identity = torch.eye(matrix.shape[1], device=matrix.device)
    precision = torch.linalg.inv_ex(identity + (1 - _SHRINKAGE) * restrict(matrix, present)).inverse
    return identity - restrict(precision, precision.diagonal(dim1=1, dim2=2).rsqrt())


def top_k_loss(pooling: Pooling) -> Tensor:
    """Drives the gates of kept regions to 1, and those of the others to 0: -> [B]."""
    errors = F.binary_cross_entropy_with_logits(pooling.scores, pooling.kept.float(), reduction="none")
    return weighted_mean(errors, pooling.offered)


def consistency_loss(pooling: Pooling, labels: Tensor) -> Tensor:
    """Makes a class's scans in the batch keep the same regions: -> [B], whose mean is Σ tr(Sᵀ L S) / M².

    S holds the gates of a class's M scans, and L is the Laplacian of the complete graph on them.
    """
    gates = pooling.scores.sigmoid() * pooling.offered
    same = (labels.unsqueeze(1) == labels).float()
    members = same.sum(dim=1)
    return (gates - same @ gates / members.unsqueeze(1)).square().sum(dim=1) * len(labels) / members


class RegionConvolution(nn.Module):
    """A region's weights are a mix of a few shared matrices, by its membership of communities."""

    def __init__(self, regions: int, inputs: int, width: int) -> None:
        super().__init__()
        self.membership = nn.Parameter(torch.rand(regions, _COMMUNITIES) / _COMMUNITIES**0.5)
        self.bases = nn.Parameter(torch.randn(_COMMUNITIES + 1, inputs, width) / inputs**0.5)
        self.direction = nn.Parameter(F.normalize(torch.randn(width), dim=0))

    def convolve(self, nodes: Tensor, edges: Tensor) -> Tensor:
        weights = torch.tensordot(F.pad(self.membership.relu(), (0, 1), value=1.0), self.bases, 1)
        own = torch.einsum("bni,niw->bnw", nodes, weights)
        return (own + transition(edges + 1e-6 * torch.eye(edges.shape[1]).to(edges)) @ own).relu()

    def forward(self, nodes: Tensor, edges: Tensor, offered: Tensor) -> tuple[Tensor, Pooling]:
        """Convolve, then keep half of the `offered` regions. The others are zeroed, so shapes never change."""
        nodes = self.convolve(nodes, restrict(edges, offered))
        scores, count = nodes @ F.normalize(self.direction, dim=0), offered.sum(dim=1, keepdim=True)
        scores = scores - (scores * offered).sum(dim=1, keepdim=True) / count
        scores = scores / ((scores.square() * offered).sum(dim=1, keepdim=True) / count + 1e-6).sqrt()
        rank = scores.masked_fill(~offered, -torch.inf).argsort(dim=1, descending=True).argsort(dim=1)
        kept = rank < (_KEPT * count).ceil()
        return nodes * (scores.sigmoid() * kept).unsqueeze(2), Pooling(scores, offered, kept)


class BrainGNN(Encoder):
    """Li et al. (2021): convolutions whose weights depend on the region, and pooling of the best regions."""

    def __init__(self, config: BrainGNNConfig, fitted: Fitted) -> None:
        super().__init__()
        self.config, width, layers = config, config.model.width, config.model.layers
        sizes = {atlas: len(arrays["mean"]) for atlas, arrays in fitted.items()}
        self.blocks = PerAtlas(
            {
                atlas: nn.ModuleList(
                    RegionConvolution(size, width if at else size, width) for at in range(layers)
                )
                for atlas, size in sizes.items()
            }
        )
        self.out = nn.Sequential(
            nn.Linear(2 * width * layers, 2 * width), nn.ReLU(), nn.Dropout(config.model.dropout)
        )
        partial = fitted if config.model.edges == "partial" else {}
        self.scales = {atlas: arrays["scale"].item() for atlas, arrays in partial.items()}

    def embed(self, batch: GraphBatch) -> Tensor:
        return self._pooled(batch)[0]

    def embed_for_labels(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """With the paper's unit, top-k and group consistency losses. The last needs classes."""
        (embeddings, poolings), model, labels = self._pooled(batch), self.config.model, batch.extras["label"]
        penalty = model.top_k_weight * torch.stack([top_k_loss(each) for each in poolings]).sum(dim=0)
        if not labels.is_floating_point():
            penalty = penalty + model.consistency_weight * consistency_loss(poolings[0], labels)
        for block in self.blocks[batch.atlas].children():
            penalty = penalty + (block.get_parameter("direction").norm() - 1).square()
        return embeddings, penalty

    def _pooled(self, batch: GraphBatch) -> tuple[Tensor, list[Pooling]]:
        strengths = batch.matrix
        if self.config.model.edges == "partial":
            strengths = partial_correlations(strengths / self.scales[batch.atlas], batch.present)
        edges = Graph.build(strengths, batch.present, self.config.graph).links * strengths.relu()
        nodes, kept, summaries, poolings = batch.matrix, batch.present, [], []
        for block in self.blocks[batch.atlas].children():
            nodes, pooling = block(nodes, edges, kept)
            kept = pooling.kept
            poolings.append(pooling)
            summaries += [nodes.sum(dim=1) / kept.sum(dim=1, keepdim=True), nodes.amax(dim=1)]
        return self.out(torch.cat(summaries, dim=1)), poolings
