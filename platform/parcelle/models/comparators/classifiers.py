"""The diffusion paper's comparators, which learn from labels alone: BrainGNN, BrainNetTF, GDC and adaptive GDC."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.config import KernelConfig
from parcelle.graph.diffusion import diffusion_kernel
from parcelle.graph.structures import Graph, restrict, strongest, transition
from parcelle.models.base import Encoder, Fitted, Objective, PerAtlas, weighted_mean
from parcelle.models.comparators.config import AdaptiveGDCConfig, BrainGNNConfig, BrainNetTFConfig, GDCConfig
from parcelle.models.config import PretrainConfig
from parcelle.models.layers import Readout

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
        nodes = self.convolve(nodes, restrict(edges, offered)).float()
        with torch.autocast(nodes.device.type, enabled=False):  # In bf16, regions' scores would tie.
            return self._pool(nodes, offered)

    def _pool(self, nodes: Tensor, offered: Tensor) -> tuple[Tensor, Pooling]:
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
            with self.mixed_precision(nodes.device):
                nodes, pooling = block(nodes, edges, kept)
            kept = pooling.kept
            poolings.append(pooling)
            summaries += [nodes.sum(dim=1) / kept.sum(dim=1, keepdim=True), nodes.amax(dim=1)]
        return self.out(torch.cat(summaries, dim=1)), poolings


_NUMBERS_PER_CLUSTER = 8
_BOTTLENECK = 32
_PERCEPTRON = (256, 32)


def _perceptron(*sizes: int) -> nn.Sequential:
    return nn.Sequential(*(each for pair in pairwise(sizes) for each in (nn.Linear(*pair), nn.LeakyReLU())))


def clustered(nodes: Tensor, centres: Tensor, present: Tensor) -> Tensor:
    """Each cluster's sum of [B, N, D] `nodes`, shared out by their squared projections on [K, D] `centres`."""
    members = (nodes @ centres.T).square().softmax(dim=2) * present.unsqueeze(2)
    return members.mT @ nodes


class BrainNetLayers(nn.Module):
    """BrainNetTF's layers as its authors have them, as wide as the atlas has regions."""

    centres: Tensor

    def __init__(self, model: BrainNetTFConfig.Attention, regions: int) -> None:
        super().__init__()
        self.width = width = model.heads * math.ceil(regions / model.heads)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, model.heads, model.feed_forward, model.dropout, batch_first=True
            )
            for _ in range(model.layers)
        )
        # This is in the authors' code, though not in their paper.
        self.bottleneck = nn.Sequential(
            _perceptron(regions * width, _BOTTLENECK, _BOTTLENECK), nn.Linear(_BOTTLENECK, regions * width)
        )
        clusters = min(model.clusters, width)  # No more can be orthonormal.
        self.register_buffer("centres", nn.init.orthogonal_(torch.empty(clusters, width)))
        self.reduce = _perceptron(width, _NUMBERS_PER_CLUSTER)
        self.out = _perceptron(clusters * _NUMBERS_PER_CLUSTER, *_PERCEPTRON)

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        nodes = F.pad(rows, (0, self.width - rows.shape[2]))
        for layer in self.layers:
            nodes = layer(nodes, src_key_padding_mask=~present)
        nodes = self.bottleneck((nodes * present.unsqueeze(2)).flatten(1)).view_as(nodes)
        return self.out(self.reduce(clustered(nodes, self.centres, present)).flatten(1))


class BrainNetTF(Encoder):
    """Brain Network Transformer (Kan et al., 2022): attention on connection profiles, and a clustering readout."""

    def __init__(self, config: BrainNetTFConfig, fitted: Fitted) -> None:
        super().__init__()
        self.networks = PerAtlas(
            {atlas: BrainNetLayers(config.model, len(each["mean"])) for atlas, each in fitted.items()}
        )

    def embed(self, batch: GraphBatch) -> Tensor:
        with self.mixed_precision(batch.matrix.device):
            return self.networks[batch.atlas](batch.matrix, batch.present).float()


class CompactBrainNetTF(Encoder):
    """Rows are projected to one width, so atlases share pre-norm layers and learned centres. No perceptron follows."""

    def __init__(self, config: BrainNetTFConfig, fitted: Fitted) -> None:
        super().__init__()
        model = config.model
        self.inputs = PerAtlas(
            {atlas: nn.Linear(len(each["mean"]), model.width) for atlas, each in fitted.items()}
        )
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                model.width, model.heads, 2 * model.width, 0.0, batch_first=True, norm_first=True
            )
            for _ in range(model.layers)
        )
        self.centres = nn.Parameter(nn.init.orthogonal_(torch.empty(model.width, model.width)))
        self.out = nn.Sequential(
            *_perceptron(model.width, _NUMBERS_PER_CLUSTER), nn.Flatten(), nn.Dropout(model.dropout)
        )

    def embed(self, batch: GraphBatch) -> Tensor:
        nodes = self.inputs[batch.atlas](batch.matrix)
        with self.mixed_precision(nodes.device):
            for layer in self.layers:
                nodes = layer(nodes, src_key_padding_mask=~batch.present)
        members = (nodes @ self.centres.T).softmax(dim=2) * batch.present.unsqueeze(2)
        return self.out(members.mT @ nodes * (len(self.centres) / nodes.shape[1]))


def brainnettf(config: BrainNetTFConfig, fitted: Fitted) -> Encoder:
    return (BrainNetTF if config.model.design == "authors" else CompactBrainNetTF)(config, fitted)


class DiffusionConvolution(Encoder):
    """A GCN that spreads its signal by diffusion, in place of one hop."""

    def __init__(self, config: GDCConfig | AdaptiveGDCConfig, fitted: Fitted) -> None:
        super().__init__()
        self.graph, model = config.graph, config.model
        self.inputs = PerAtlas(
            {atlas: nn.Linear(len(each["mean"]), model.width) for atlas, each in fitted.items()}
        )
        self.layers = nn.ModuleList(nn.Linear(model.width, model.width) for _ in range(model.layers - 1))
        self.dropout = nn.Dropout(model.dropout)
        self.readout = Readout(model.readout, model.width)

    def embed(self, batch: GraphBatch) -> Tensor:
        operator = self.operator(Graph.build(batch.matrix, batch.present, self.graph), batch.present)
        nodes = batch.matrix
        for at, layer in enumerate([self.inputs[batch.atlas], *self.layers]):
            with self.mixed_precision(nodes.device):
                nodes = layer(nodes)
            nodes = self.dropout(self.spread(operator, nodes.float(), at).relu())
        return self.readout(nodes, operator, batch.present)

    def operator(self, graph: Graph, present: Tensor) -> Tensor:
        raise NotImplementedError

    def spread(self, operator: Tensor, nodes: Tensor, layer: int) -> Tensor:
        raise NotImplementedError


class GDC(DiffusionConvolution):
    """Graph diffusion convolution (Gasteiger et al., 2019): the kernel, cut to each region's largest entries."""

    graph: KernelConfig

    def operator(self, graph: Graph, present: Tensor) -> Tensor:
        kernel = diffusion_kernel(graph, self.graph)
        largest = strongest(kernel, present, (self.graph.density * present.sum(dim=1)).round().long())
        largest.diagonal(dim1=1, dim2=2).fill_(1)
        return transition(kernel * largest)

    def spread(self, operator: Tensor, nodes: Tensor, layer: int) -> Tensor:
        return operator @ nodes


class AdaptiveGDC(DiffusionConvolution):
    """Zhao et al. (2021): the heat kernel, with a learned time for each layer and channel."""

    def __init__(self, config: AdaptiveGDCConfig, fitted: Fitted) -> None:
        super().__init__(config, fitted)
        start = torch.full((config.model.width,), math.log(config.graph.time))
        self.log_times = nn.ParameterList(start.clone() for _ in range(config.model.layers))

    def operator(self, graph: Graph, present: Tensor) -> Tensor:
        return graph.propagation

    def spread(self, operator: Tensor, nodes: Tensor, layer: int) -> Tensor:
        """e⁻ᵗ Σ tᵏ Pᵏ X / k!."""
        times = self.log_times[layer].exp()
        term = total = nodes * (-times).exp()
        for hop in range(1, self.graph.hops + 1):
            term = operator @ term * (times / hop)
            total = total + term
        return total


class Unpretrained(Objective):
    """An encoder that learns from labels alone, and so has no loss of its own."""

    def __init__(self, encoder: Callable[..., Encoder], config: PretrainConfig, fitted: Fitted) -> None:
        super().__init__()
        self.encoder = encoder(config, fitted)
