"""The decoder (geometry paper, section 2.3), and the autoencoder's loss (Eq. 1, 2 and 20)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.models.autoencoder.config import AutoencoderConfig, DecoderConfig, ReconstructionConfig
from parcelle.models.autoencoder.dynamics import SeriesDecoder, recorded
from parcelle.models.autoencoder.encoder import (
    GeometryEncoder,
    KeyedDropout,
    correlations,
    feed_forward,
    regions_of,
    start_at_zero,
)
from parcelle.models.base import Fitted, Losses, Objective, PerAtlas, weighted_mean

_CACHED_VALUES = 2**20


class CrossAttentionLayer(nn.Module):
    def __init__(self, config: DecoderConfig, latents: int) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.from_latent = nn.Linear(latents, config.width, bias=False)
        self.from_state = nn.Linear(config.width, config.width, bias=False)
        self.from_memory = nn.Linear(config.memory_width, 2 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width)
        self.feed_forward = feed_forward(config.width, config.feed_forward)

    def forward(self, states: Tensor, latents: Tensor, memory: Tensor, drop: KeyedDropout) -> Tensor:
        query = self.from_latent(latents).unsqueeze(1) + self.from_state(self.norm(states))  # Eq. 14
        # All scans attend to the same memory, so their queries form one long sequence.
        query = query.view(1, -1, self.heads, query.shape[2] // self.heads).transpose(1, 2)
        key, value = (
            self.from_memory(memory).view(1, len(memory), 2, self.heads, -1).transpose(1, 3).unbind(2)
        )
        messages = F.scaled_dot_product_attention(query, key, value)  # Eq. 15
        states = states + drop(self.out(messages.transpose(1, 2).reshape(states.shape)))
        return states + drop(self.feed_forward(states))


class EdgeDecoder(nn.Module):
    """Eq. 16 and 17, with one hidden layer.

    Its terms in r_i, r_j and z are computed once for each region, and its two symmetric terms once for
    each unordered pair.
    """

    def __init__(self, config: DecoderConfig, latents: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(4 * config.region_width + latents, config.edge_feed_forward)
        self.out = nn.Linear(config.edge_feed_forward, 1)

    def forward(self, regions: Tensor, latents: Tensor) -> Tensor:
        """[B, N, d_r], [B, latents] -> symmetric [B, N, N]."""
        scans, count, width = regions.shape
        first, second, product, distance, latent = self.hidden.weight.split(
            [width] * 4 + [latents.shape[1]], dim=1
        )
        regions = regions.transpose(0, 1).contiguous()  # So that taking a region copies one block.
        as_first = F.linear(regions, first) + F.linear(latents, latent, self.hidden.bias)
        as_second = F.linear(regions, second)
        # Pair each region i with i + offset around a ring, which half of the offsets covers.
        offsets = count // 2 + 1
        size = offsets if regions.is_cuda else max(_CACHED_VALUES // as_first.numel(), 1)
        ring = torch.arange(count, device=regions.device)
        partners = (ring[:offsets, None] + ring) % count
        values = []
        for some in partners.split(size):
            other, other_first, other_second = (
                each.index_select(0, some.flatten()).unflatten(0, some.shape)
                for each in (regions, as_first, as_second)
            )
            shared = F.linear(regions * other, product) + F.linear((regions - other).abs(), distance)
            both = F.gelu((shared + as_first).add_(other_second)) + F.gelu(
                (shared + as_second).add_(other_first)
            )
            values.append(both @ self.out.weight[0])
        ahead = (ring - ring[:, None]) % count
        places = torch.where(ahead < offsets, ahead * count + ring[:, None], (count - ahead) * count + ring)
        places = torch.minimum(places, places.T)  # Opposite regions were paired twice.
        flat = (torch.cat(values).view(-1, scans) / 2 + self.out.bias).index_select(0, places.flatten())
        return flat.T.reshape(scans, count, count)


class MemoryDecoder(nn.Module):
    """From a latent vector to a dense matrix, by attending to a learned memory of the regions."""

    def __init__(self, config: AutoencoderConfig, fitted: Fitted) -> None:
        super().__init__()
        shape = config.decoder
        self.memories = PerAtlas(
            {atlas: nn.Embedding(regions_of(each), shape.memory_width) for atlas, each in fitted.items()}
        )
        self.initial = nn.Linear(shape.memory_width, shape.width, bias=False)
        self.layers = nn.ModuleList(CrossAttentionLayer(shape, config.latents) for _ in range(shape.layers))
        self.region = nn.Sequential(  # φ_r
            nn.Linear(shape.width, shape.region_width),
            nn.GELU(),
            nn.Linear(shape.region_width, shape.region_width),
        )
        self.edges = EdgeDecoder(shape, config.latents)
        if config.factors:
            start_at_zero(self.edges.out)

    def forward(self, atlas: str, latents: Tensor, drop: KeyedDropout) -> Tensor:
        memory = self.memories[atlas].get_parameter("weight")
        states = self.initial(memory).expand(len(latents), -1, -1)
        for layer in self.layers:
            states = layer(states, latents, memory, drop)
        return self.edges(self.region(states), latents)


class MemorylessDecoder(nn.Module):
    """The ablation without memory: one MLP from the latent to all entries."""

    def __init__(self, config: AutoencoderConfig, fitted: Fitted) -> None:
        super().__init__()
        width = config.decoder.feed_forward
        self.hidden = nn.Sequential(
            nn.Linear(config.latents, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.regions = {atlas: regions_of(each) for atlas, each in fitted.items()}
        outputs = {atlas: nn.Linear(width, count**2) for atlas, count in self.regions.items()}
        self.outputs = PerAtlas(outputs)
        if config.factors:
            for layer in outputs.values():
                start_at_zero(layer)

    def forward(self, atlas: str, latents: Tensor, drop: KeyedDropout) -> Tensor:
        entries = self.outputs[atlas](drop(self.hidden(latents).unsqueeze(1)))
        matrices = entries.view(len(latents), self.regions[atlas], -1)
        return (matrices + matrices.mT) / 2


class Reconstruction(Objective):
    """Rebuild the matrix and, with dynamics, the series."""

    encoder: GeometryEncoder

    def __init__(self, config: ReconstructionConfig, fitted: Fitted) -> None:
        super().__init__()
        self.config = settings = config.autoencoder
        if settings.carry_to:
            fitted = {settings.carry_to: fitted[settings.carry_to]}
        self.encoder = GeometryEncoder(settings, fitted)
        self.decoder = (MemoryDecoder if settings.decoder.memory else MemorylessDecoder)(settings, fitted)
        if settings.dynamics.enabled:
            self.series_decoders = PerAtlas(
                {
                    atlas: SeriesDecoder(settings.dynamics, regions_of(each), settings.latents)
                    for atlas, each in fitted.items()
                }
            )

    def decode(self, atlas: str, latents: Tensor, drop: KeyedDropout | None = None) -> Tensor:
        """[B, latents] -> symmetric [B, N, N], which need not be positive semi-definite."""
        atlas = self.config.carry_to or atlas
        with self.encoder.mixed_precision(latents.device):
            matrices = self.decoder(atlas, latents, drop or KeyedDropout()).to(latents.dtype)
        if not self.config.factors:
            return matrices
        between = 1 - torch.eye(matrices.shape[1], device=matrices.device)
        return self.encoder.factors[atlas].decode(latents) + matrices * between

    def forward(self, batch: GraphBatch) -> Losses:
        target, pairs = correlations(batch)
        latents = self.encoder.embed(batch)
        rebuilt = self.decode(batch.atlas, latents, self.encoder.dropout(batch, "decoder"))
        loss = weighted_mean((rebuilt - target).square(), pairs)
        losses = {"matrix": loss}
        if self.config.dynamics.enabled:
            series = batch.extras["series"]
            errors = (self.series_decoders[batch.atlas](latents, series.shape[1]) - series).square()
            known = recorded(series, batch.extras["volumes"]) & batch.present.unsqueeze(1)
            losses["series"] = weighted_mean(errors, known)
            loss = loss + self.config.dynamics.weight * losses["series"]
        if self.config.factors and self.training:
            loadings = self.encoder.factors[self.config.carry_to or batch.atlas].loadings
            loss = loss + 2 * self.config.factor_ridge * loadings.square().sum(dim=0).mean()
        return {"loss": loss, **losses}
