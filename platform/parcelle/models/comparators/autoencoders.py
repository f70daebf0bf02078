"""The geometry paper's comparators: GAE, Graphite, GATE, GRALE and GraphMAE.

Each is adapted to give one latent vector for a scan, as in that paper's Appendix D.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.connectome.correlation import unpack
from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import drop_regions
from parcelle.graph.noise import Noise
from parcelle.graph.structures import restrict, symmetric_transition
from parcelle.models.autoencoder.config import GraphLevelConfig
from parcelle.models.autoencoder.encoder import correlations, regions_of
from parcelle.models.base import Encoder, Fitted, Losses, Objective, PerAtlas, weighted_mean
from parcelle.models.comparators.config import GAE, Convolutional, Gate, Grale, Graphite, GraphMAEConfig
from parcelle.models.layers import Readout, attend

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
        with self.mixed_precision(nodes.device):
            for layer in self.layers:
                if self.own_state:
                    nodes = nodes + F.gelu(layer(torch.cat([nodes, operator @ nodes], dim=2)))
                else:
                    nodes = F.gelu(layer(operator @ nodes))
        return self.latent(self.norm(nodes.float()))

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


class GateInput(nn.Module):
    """GATE's first layer, on the centred upper triangle."""

    mean: Tensor

    def __init__(self, mean: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", mean, persistent=False)
        self.layer = nn.Linear(len(mean) * (len(mean) - 1) // 2, width)

    def forward(self, batch: GraphBatch) -> Tensor:
        rows, columns = torch.triu_indices(len(self.mean), len(self.mean), 1, device=self.mean.device)
        return self.layer(restrict(batch.matrix - self.mean, batch.present)[:, rows, columns])


class GateEncoder(Encoder):
    """GATE (Liu et al., 2021), without sampling: a perceptron on the connections."""

    def __init__(self, config: Gate, fitted: Fitted) -> None:
        super().__init__()
        width = config.decoder.feed_forward
        self.inputs = PerAtlas(
            {
                atlas: GateInput(torch.tensor(unpack(each["mean"])).float(), width)
                for atlas, each in fitted.items()
            }
        )
        self.latent = nn.Sequential(nn.GELU(), nn.Linear(width, config.latents))

    def embed(self, batch: GraphBatch) -> Tensor:
        with self.mixed_precision(batch.matrix.device):
            return self.latent(self.inputs[batch.atlas](batch)).float()


class GateDecoder(nn.Module):
    """Gives each region a vector of factors, and rebuilds the matrix as a weighted sum of their outer products."""

    def __init__(self, config: Gate, fitted: Fitted) -> None:
        super().__init__()
        width, factors = config.decoder.feed_forward, config.decoder.width
        self.hidden = nn.Sequential(nn.Linear(config.latents, width), nn.GELU())
        self.factors = PerAtlas(
            {atlas: nn.Linear(width, regions_of(each) * factors) for atlas, each in fitted.items()}
        )
        self.weights = nn.Parameter(torch.full((factors,), 4 / factors))

    def forward(self, atlas: str, latents: Tensor) -> Tensor:
        factors = self.factors[atlas](self.hidden(latents)).unflatten(1, (-1, len(self.weights)))
        return (factors * self.weights) @ factors.mT


_PAIR_WIDTH = 8
_TOKENS = 4


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
    )


class Evoformer(nn.Module):
    """Attention biased by the pairs, an outer product into the pairs, and a triangular update among them."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.pair_norm = nn.LayerNorm(width), nn.LayerNorm(_PAIR_WIDTH)
        self.project, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.bias = nn.Linear(_PAIR_WIDTH, heads, bias=False)
        self.outer = nn.Linear(width, 2 * _PAIR_WIDTH)
        self.sides, self.closed = nn.Linear(_PAIR_WIDTH, 2 * _PAIR_WIDTH), nn.Linear(_PAIR_WIDTH, _PAIR_WIDTH)
        self.nodes_ahead, self.pairs_ahead = _feed_forward(width), _feed_forward(_PAIR_WIDTH)

    def forward(self, nodes: Tensor, pairs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """[B, N, D] and [B, N, N, P]. Regions that are not `present` send nothing."""
        projected = self.project(self.norm(nodes)).unflatten(2, (3, self.heads, -1))
        bias = self.bias(pairs).permute(0, 3, 1, 2) + present.float().log()[:, None, None]
        nodes = nodes + self.out(attend(projected, bias).flatten(2))
        nodes = nodes + self.nodes_ahead(nodes)
        left, right = self.outer(nodes).chunk(2, dim=2)
        pairs = pairs + left.unsqueeze(2) * right.unsqueeze(1)
        sides = (
            (self.sides(self.pair_norm(pairs)) * present[:, None, :, None]).permute(0, 3, 1, 2).contiguous()
        )
        first, second = sides.chunk(2, dim=1)
        pairs = pairs + self.closed((first @ second.mT).permute(0, 2, 3, 1) / nodes.shape[1])
        return nodes, pairs + self.pairs_ahead(pairs)


class GraleEncoder(Encoder):
    """GRALE (Krzakala et al., 2025), without its node matching: Evoformer blocks on regions and on their pairs."""

    def __init__(self, config: Grale, fitted: Fitted) -> None:
        super().__init__()
        shape = config.encoder
        self.inputs = PerAtlas(
            {atlas: nn.Linear(len(each["node_scale"]), shape.width) for atlas, each in fitted.items()}
        )
        self.edges = nn.Linear(1, _PAIR_WIDTH)
        self.blocks = nn.ModuleList(Evoformer(shape.width, shape.heads) for _ in range(shape.layers))
        self.queries = nn.Linear(_PAIR_WIDTH, 4 * _TOKENS, bias=False)
        self.latent = nn.Sequential(
            nn.LayerNorm(4 * _TOKENS * _PAIR_WIDTH), nn.Linear(4 * _TOKENS * _PAIR_WIDTH, config.latents)
        )

    def embed(self, batch: GraphBatch) -> Tensor:
        matrix, known = correlations(batch)
        nodes, pairs = self.inputs[batch.atlas](batch.extras["nodes"]), self.edges(matrix.unsqueeze(3))
        with self.mixed_precision(nodes.device):
            for block in self.blocks:
                nodes, pairs = block(nodes, pairs, batch.present)
        pairs = pairs.flatten(1, 2)
        shares = (self.queries(pairs).mT + known.flatten(1).float().log().unsqueeze(1)).softmax(dim=2)
        return self.latent((shares @ pairs).flatten(1))


class GraleDecoder(nn.Module):
    """Each region's query attends to the latent tokens before each block."""

    def __init__(self, config: Grale, fitted: Fitted) -> None:
        super().__init__()
        width, heads, layers = config.decoder.width, config.decoder.heads, config.decoder.layers
        self.queries = PerAtlas(
            {atlas: nn.Embedding(regions_of(each), width) for atlas, each in fitted.items()}
        )
        self.tokens = nn.Linear(config.latents, _TOKENS * width)
        self.reads = nn.ModuleList(
            nn.MultiheadAttention(width, heads, batch_first=True) for _ in range(layers)
        )
        self.blocks = nn.ModuleList(Evoformer(width, heads) for _ in range(layers))
        self.out = nn.Linear(_PAIR_WIDTH, 1)

    def forward(self, atlas: str, latents: Tensor) -> Tensor:
        tokens = self.tokens(latents).unflatten(1, (_TOKENS, -1))
        nodes = self.queries[atlas].get_parameter("weight").expand(len(latents), -1, -1)
        pairs = nodes[:, :, None, :_PAIR_WIDTH] * nodes[:, None, :, :_PAIR_WIDTH] / _PAIR_WIDTH
        present = torch.ones_like(nodes[..., 0])
        for read, block in zip(self.reads, self.blocks, strict=True):
            nodes, pairs = block(nodes + read(nodes, tokens, tokens, need_weights=False)[0], pairs, present)
        matrices = self.out(pairs).squeeze(3)
        return (matrices + matrices.mT) / 2


class GraphLevelAutoencoder(Objective):
    """The geometry paper's loss, with another encoder and decoder."""

    def __init__(
        self,
        encoder: Callable[..., Encoder],
        decoder: Callable[..., nn.Module],
        config: GraphLevelConfig,
        fitted: Fitted,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder(config.autoencoder, fitted), decoder(config.autoencoder, fitted)

    def forward(self, batch: GraphBatch) -> Losses:
        target, pairs = correlations(batch)
        latents = self.encoder.embed(batch)
        with self.encoder.mixed_precision(latents.device):
            rebuilt = self.decoder(batch.atlas, latents)
        loss = weighted_mean((rebuilt - target).square(), pairs)
        return {"loss": loss, "matrix": loss}


class GraphMAE(Objective):
    """Hou et al. (2022): mask regions' features, mask their codes again, and rebuild them under a cosine error."""

    encoder: ConvolutionalEncoder

    def __init__(self, config: GraphMAEConfig, fitted: Fitted) -> None:
        super().__init__()
        self.rate, self.encoder = config.gmae.rate, ConvolutionalEncoder(config.autoencoder, fitted, "mean")
        sizes = {atlas: len(each["node_scale"]) for atlas, each in fitted.items()}
        self.tokens = PerAtlas({atlas: nn.Embedding(1, size) for atlas, size in sizes.items()})
        self.outputs = PerAtlas(
            {atlas: nn.Linear(config.autoencoder.latents, size) for atlas, size in sizes.items()}
        )

    def forward(self, batch: GraphBatch) -> Losses:
        features, operator = batch.extras["nodes"], propagation(batch.matrix)
        noise = Noise(batch.extras["key"]).stream("mask")
        kept = drop_regions(torch.full_like(features[..., 0], self.rate), batch.present, noise)
        shown = features.where(kept.unsqueeze(2), self.tokens[batch.atlas].get_parameter("weight"))
        codes = self.encoder.encode(batch.atlas, shown, operator) * kept.unsqueeze(2)
        errors = (
            1 - F.cosine_similarity(self.outputs[batch.atlas](operator @ codes), features, dim=2)
        ).square()
        return {"loss": weighted_mean(errors, batch.present & ~kept)}
