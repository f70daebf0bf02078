"""GRALE (Krzakala et al., 2025), without its node matching: Evoformer blocks on regions and on their pairs."""

import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.models.autoencoder.encoder import correlations, regions_of
from parcelle.models.comparators.config import Grale
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.layers import attend
from parcelle.models.per_atlas import PerAtlas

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
