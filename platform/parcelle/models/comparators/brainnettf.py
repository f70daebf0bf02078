"""Brain Network Transformer (Kan et al., 2022): attention on connection profiles, and a clustering readout."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.models.comparators.config import BrainNetTFConfig
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.per_atlas import PerAtlas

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
        return self.networks[batch.atlas](batch.matrix, batch.present)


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
        for layer in self.layers:
            nodes = layer(nodes, src_key_padding_mask=~batch.present)
        members = (nodes @ self.centres.T).softmax(dim=2) * batch.present.unsqueeze(2)
        return self.out(members.mT @ nodes * (len(self.centres) / nodes.shape[1]))


def brainnettf(config: BrainNetTFConfig, fitted: Fitted) -> Encoder:
    return (BrainNetTF if config.model.design == "authors" else CompactBrainNetTF)(config, fitted)
