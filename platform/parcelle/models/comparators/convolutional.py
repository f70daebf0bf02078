"""GAE, Graphite and GraphMAE, as the geometry paper adapts them to one latent vector a scan (its Appendix D)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.structures import symmetric_transition
from parcelle.models.autoencoder.encoder import regions_of
from parcelle.models.comparators.config import GAE, Convolutional, Graphite
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.layers import Readout
from parcelle.models.per_atlas import PerAtlas

_REFINEMENTS = 2


def propagation(matrix: Tensor) -> Tensor:
    """The GCN's operator, weighted by the positive correlations."""
    return symmetric_transition(matrix.relu() + torch.eye(matrix.shape[1], device=matrix.device))


class ConvolutionalEncoder(Encoder):
    """The GCN of GAE, Graphite and GraphMAE, on the gradients.

    With `own_state`, a layer also sees each region's own state. Without it, a dense graph blurs all regions together.
    """

    def __init__(self, config: Convolutional, fitted: Fitted, readout: str) -> None:
        super().__init__()
        width = config.encoder.width
        self.inputs = PerAtlas(
            {atlas: nn.Linear(len(each["node_scale"]), width) for atlas, each in fitted.items()}
        )
        self.own_state = config.encoder.own_state
        inputs = 2 * width if self.own_state else width
        self.layers = nn.ModuleList(nn.Linear(inputs, width) for _ in range(config.encoder.layers))
        self.norm = nn.LayerNorm(width)
        self.latent = nn.Linear(width, config.latents)
        self.readout = Readout(readout, config.latents)

    def encode(self, atlas: str, features: Tensor, operator: Tensor) -> Tensor:
        """-> [B, N, latents]."""
        nodes = self.inputs[atlas](features)
        for layer in self.layers:
            if self.own_state:
                nodes = nodes + F.gelu(layer(torch.cat([nodes, operator @ nodes], dim=2)))
            else:
                nodes = F.gelu(layer(operator @ nodes))
        return self.latent(self.norm(nodes))

    def embed(self, batch: GraphBatch) -> Tensor:
        nodes = self.encode(batch.atlas, batch.extras["nodes"], propagation(batch.matrix))
        return self.readout(nodes, None, batch.present)


class PerceptronDecoder(nn.Module):
    """GAE's decoder: from the latent vector straight to every entry."""

    def __init__(self, config: GAE, fitted: Fitted) -> None:
        super().__init__()
        width = config.decoder.feed_forward
        self.hidden = nn.Sequential(nn.Linear(config.latents, width), nn.GELU())
        self.sizes = {atlas: regions_of(each) for atlas, each in fitted.items()}
        self.outputs = PerAtlas({atlas: nn.Linear(width, size**2) for atlas, size in self.sizes.items()})

    def forward(self, atlas: str, latents: Tensor) -> Tensor:
        matrices = self.outputs[atlas](self.hidden(latents)).unflatten(1, (self.sizes[atlas], -1))
        return (matrices + matrices.mT) / 2


class GraphiteDecoder(nn.Module):
    """Regions from the latent vector, refined by passing messages on the graph of their own inner products."""

    def __init__(self, config: Graphite, fitted: Fitted) -> None:
        super().__init__()
        self.width = width = config.decoder.width
        self.starts = PerAtlas(
            {atlas: nn.Linear(config.latents, regions_of(each) * width) for atlas, each in fitted.items()}
        )
        self.steps = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(_REFINEMENTS))

    def forward(self, atlas: str, latents: Tensor) -> Tensor:
        nodes = self.starts[atlas](latents).unflatten(1, (-1, self.width))
        for step in self.steps:
            unit = F.normalize(nodes, dim=2)
            messages = (unit @ unit.mT + 1) @ nodes / nodes.shape[1]
            nodes = nodes + step(torch.cat([nodes, messages], dim=2)).tanh()
        return nodes @ nodes.mT / self.width
