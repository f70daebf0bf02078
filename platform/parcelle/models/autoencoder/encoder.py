"""From a coarse matrix and its gradients to one latent vector (geometry paper, sections 2.2 and 2.5).

The layers are edge-conditioned self-attention (Eq. 9 to 11).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.models.autoencoder.config import AutoencoderConfig, EncoderConfig
from parcelle.models.autoencoder.dynamics import SeriesEncoder
from parcelle.models.autoencoder.factors import FactorModel
from parcelle.models.base import Encoder, Fitted, PerAtlas
from parcelle.models.layers import SelfAttention

_WORD = 2**24


class KeyedDropout:
    """One forward pass's dropout, drawn from each scan's key so that the number of workers does not matter.

    Without keys, torch's own generator is used.
    """

    def __init__(self, rate: float = 0.0, keys: Tensor | None = None, name: str = "") -> None:
        self._rate, self._name, self._calls = rate, name, 0
        self._noise = None if keys is None else Noise(keys)

    def __call__(self, values: Tensor) -> Tensor:
        """[B, R, C] -> [B, R, C]."""
        if not self._rate or self._noise is None:
            return F.dropout(values, self._rate)
        self._calls += 1
        _, rows, columns = values.shape
        # As in `Noise.pairs`: products of odd random words are uniform, at one operation for each entry.
        words = (self._noise.stream(f"{self._name}{self._calls}").uniform(rows + columns) * _WORD).int()
        draws = (words[:, :rows, None] * words[:, None, rows:]).bitwise_and_(_WORD - 1)
        return values * draws.ge_(round(self._rate * _WORD)).to(values.dtype).div_(1 - self._rate)


EPSILON = 1e-6
_CACHED_VALUES = 2**20


def _left_multiply(weight: Tensor, values: Tensor) -> Tensor:
    """[O, I] @ [B, I, P] -> [B, O, P]. The operator `@` would make a transposed copy first."""
    return torch.bmm(weight.expand(len(values), -1, -1), values)


class _SignedRoot(torch.autograd.Function):
    """sign(x) √(|x| + ε). Autograd's own derivative of it would take five passes over the values, not one."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        root = values.abs().add_(EPSILON).sqrt_()
        ctx.save_for_backward(root)
        return values.sign().mul_(root)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.addcdiv(gradient.new_zeros(()), gradient, *ctx.saved_tensors, value=0.5)


def _attend(
    query: Tensor, key: Tensor, edges: Tensor, bias: Tensor, gain: Tensor, shift: Tensor, read: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """All the work that is done on [D, N, N] values.

    Takes queries and keys [B, D, N], edge tokens [B, d_e, N²], a `bias` [B, 1, 1, N] on the logits, E_w and
    E_b [D, d_e], and `read` [H + d_e, D]: each head's scaled w_A, above the edges' output map.
    Gives α [B, H, N, N], Σ_j α_ij ê_ij [B, D, N], and the edges' update [B, d_e, N²].
    """
    (scans, width, regions), heads = query.shape, len(read) - edges.shape[1]
    product = (query.unsqueeze(3) + key.unsqueeze(2)).flatten(2) * _left_multiply(gain, edges)
    shift = shift.to(product).expand(scans, -1, -1)  # Autocast leaves an operation in place alone.
    pairs = F.gelu(_SignedRoot.apply(product).baddbmm_(shift, edges.to(product)))  # Eq. 10
    logits, update = _left_multiply(read, pairs).split([heads, edges.shape[1]], dim=1)
    weights = (logits.unflatten(2, (regions, regions)) + bias).softmax(dim=3)  # Eq. 11
    pooled = (pairs.view(scans, heads, -1, regions, regions) * weights.unsqueeze(2)).sum(dim=4)
    return weights, pooled.view(scans, width, regions), update


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class EdgeConditionedLayer(nn.Module):
    """Updates nodes [B, N, D] and edge tokens [B, d_e, N²]. The `last` layer skips the edges, which nothing reads."""

    def __init__(self, config: EncoderConfig, last: bool) -> None:
        super().__init__()
        width, edge_width, each = config.width, config.edge_width, config.width // config.heads
        self.heads, self.last = config.heads, last
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.gain = nn.Linear(edge_width, width, bias=False)  # E_w
        self.shift = nn.Linear(edge_width, width, bias=False)  # E_b
        self.score = nn.Parameter(torch.randn(config.heads, each) * each**-0.5)  # w_A
        self.edge_value = nn.Parameter(torch.randn(config.heads, each, each) * each**-0.5)  # E_v
        self.out = nn.Linear(width, width)
        self.feed_forward = feed_forward(width, config.feed_forward)
        if not last:
            self.edge_out = nn.Linear(width, edge_width, bias=False)
            self.edge_expand = nn.Linear(edge_width, config.edge_feed_forward)
            self.edge_contract = nn.Linear(config.edge_feed_forward, edge_width)

    def forward(
        self, nodes: Tensor, edges: Tensor, bias: Tensor, drop: KeyedDropout
    ) -> tuple[Tensor, Tensor]:
        scans, regions, width = nodes.shape
        query, key, value = _left_multiply(self.project.weight, self.norm(nodes).mT).chunk(3, dim=1)
        out = torch.zeros_like(self.gain.weight.T) if self.last else self.edge_out.weight
        read = torch.cat([torch.block_diag(*self.score * self.score.shape[1] ** -0.5), out])
        # A processor is fastest on as many scans as its cache holds, and a GPU on all at once.
        size = scans if nodes.is_cuda else max(_CACHED_VALUES // (width * regions**2), 1)
        parts = [
            _attend(q, k, e, b, self.gain.weight, self.shift.weight, read)
            for q, k, e, b in zip(*(each.split(size) for each in (query, key, edges, bias)), strict=True)
        ]
        weights, pooled, update = map(torch.cat, zip(*parts, strict=True))
        by_head = (scans, self.heads, -1, regions)
        # E_v is linear, so it is applied after the sum over j and not to every pair.
        messages = value.reshape(by_head) @ weights.mT + self.edge_value.mT @ pooled.view(by_head)
        nodes = nodes + drop(self.out(messages.view(scans, width, regions).mT))
        nodes = nodes + drop(self.feed_forward(nodes))
        if self.last:
            return nodes, edges
        edges = edges + drop(update.view(scans, -1, regions)).view_as(edges)
        # The bias goes in as one more input channel, which saves a pass over the edges.
        expand = torch.cat([self.edge_expand.weight, self.edge_expand.bias.unsqueeze(1)], dim=1)
        update = torch.cat(
            [
                _left_multiply(self.edge_contract.weight, F.gelu(_left_multiply(expand, some)))
                for some in F.pad(edges, (0, 0, 0, 1), value=1.0).split(size)
            ]
        ) + self.edge_contract.bias.unsqueeze(1)
        return nodes, edges + drop(update.view(scans, -1, regions)).view_as(edges)


class PlainLayer(nn.Module):
    """The ablation without edge conditioning: self-attention over the nodes alone."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.attention = SelfAttention(config.width, config.heads)
        self.feed_forward = feed_forward(config.width, config.feed_forward)

    def forward(
        self, nodes: Tensor, edges: Tensor, bias: Tensor, drop: KeyedDropout
    ) -> tuple[Tensor, Tensor]:
        nodes = nodes + drop(self.attention(self.norm(nodes), bias))
        return nodes + drop(self.feed_forward(nodes)), edges


def regions_of(fitted: Mapping[str, np.ndarray]) -> int:
    """The number of coarse regions."""
    return len(fitted["template"])


def correlations(batch: GraphBatch) -> tuple[Tensor, Tensor]:
    """The matrices with their unit diagonal, and which entries join regions with signal: [B, N, N] each."""
    pairs = batch.present.unsqueeze(2) & batch.present.unsqueeze(1)
    return (batch.matrix + torch.diag_embed(batch.present)) * pairs, pairs


def start_at_zero(layer: nn.Linear) -> None:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)


class GeometryEncoder(Encoder):
    def __init__(self, config: AutoencoderConfig, fitted: Fitted) -> None:
        super().__init__()
        self.config, shape, width = config, config.encoder, config.encoder.width
        self.inputs = PerAtlas(
            {atlas: nn.Linear(len(each["node_scale"]), width, bias=False) for atlas, each in fitted.items()}
        )
        self.edge_input = nn.Parameter(torch.randn(shape.edge_width, 1)) if shape.edge_conditioning else None
        self.layers = nn.ModuleList(
            EdgeConditionedLayer(shape, last=at == shape.layers - 1)
            if shape.edge_conditioning
            else PlainLayer(shape)
            for at in range(shape.layers)
        )
        self.pool = nn.Sequential(
            nn.Linear(width, width, bias=False), nn.Tanh(), nn.Linear(width, 1, bias=False)
        )
        if config.dynamics.enabled:
            self.series = PerAtlas(
                {
                    atlas: SeriesEncoder(config.dynamics, regions_of(each), width)
                    for atlas, each in fitted.items()
                }
            )
            self.fuse = nn.Sequential(nn.Linear(2 * width, width), nn.GELU())
        self.latent = nn.Linear(width, config.latents)
        if config.factors:
            self.factors = PerAtlas({atlas: FactorModel(each) for atlas, each in fitted.items()})
            start_at_zero(self.latent)

    def dropout(self, batch: GraphBatch, name: str) -> KeyedDropout:
        return KeyedDropout(self.config.dropout * self.training, batch.extras.get("key"), name)

    def embed(self, batch: GraphBatch) -> Tensor:
        (matrix, pairs), atlas = correlations(batch), self.config.carry_to or batch.atlas
        nodes, edges = self.inputs[atlas](batch.extras["nodes"]), matrix.flatten(1).unsqueeze(1)  # Eq. 8
        if self.edge_input is not None:
            edges = self.edge_input * edges
        bias = torch.zeros_like(matrix[:, 0]).masked_fill_(~batch.present, -torch.inf)
        drop = self.dropout(batch, "encoder")
        with self.mixed_precision(nodes.device):
            for layer in self.layers:
                nodes, edges = layer(nodes, edges, bias[:, None, None], drop)
        shares = (self.pool(nodes).squeeze(2) + bias).softmax(dim=1)  # Eq. 12
        summary = (shares.unsqueeze(1) @ nodes).squeeze(1)
        if self.config.dynamics.enabled:
            in_time = self.series[atlas](batch.extras["series"], batch.extras["volumes"])
            summary = self.fuse(torch.cat([summary, in_time], dim=1))
        latents = self.latent(summary)  # Eq. 13
        if not self.config.factors:
            return latents
        model = self.factors[atlas]
        if self.config.factor_scores == "tangent":
            return latents + batch.extras["scores"] * model.sizes
        return latents + model.encode(matrix, pairs)
