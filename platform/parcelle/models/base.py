"""What every model is made of: an encoder, an objective to train it, and any layers for single atlases."""

from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch

Fitted = Mapping[str, Mapping[str, np.ndarray]]
"""Each atlas's fitted preprocessing, as named arrays. Models take their sizes from these."""


class Encoder(nn.Module):
    bf16 = False
    """Set for a training run. Weights, graphs, kernels and losses stay in fp32."""

    linear = False
    """Whether `unscaled` is linear in the matrix."""

    def mixed_precision(self, device: torch.device) -> torch.autocast:
        """The context for the layers that may run in bf16."""
        return torch.autocast(device.type, torch.bfloat16, enabled=self.bf16)

    def embed(self, batch: GraphBatch) -> Tensor:
        """One vector per scan, which depends on that scan alone: -> [B, E]."""
        raise NotImplementedError

    def unscaled(self, batch: GraphBatch) -> Tensor:
        """The embeddings before each is scaled to a common length, in an encoder that does so."""
        return self.embed(batch)

    def embed_for_labels(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """The embeddings, and any [B] loss of the encoder's own that is added to that of the labels."""
        embeddings = self.embed(batch)
        return embeddings, embeddings.new_zeros(len(batch))


Losses = dict[str, Tensor]
"""Named [B] losses, one value per scan. `loss` is minimised, and any others are only reported."""


class Objective(nn.Module):
    """A module from a batch to losses. It leaves averaging to the loop, which knows the global batch."""

    encoder: Encoder
    compares_scans = False
    """Whether a scan's loss depends on the others in its batch. Then `forward` is `across_scans` after `per_scan`."""

    def forward(self, batch: GraphBatch) -> Losses:
        raise NotImplementedError

    def per_scan(self, batch: GraphBatch) -> dict[str, Tensor]:
        """The [B, ...] results that depend on one scan each, and so can be computed a micro-batch at a time."""
        return self(batch)

    def across_scans(self, parts: dict[str, Tensor], batch: GraphBatch) -> Losses:
        """The losses, from the `per_scan` results of the whole batch."""
        return parts

    def start(self, batches: Iterable[GraphBatch]) -> None:
        """Before the loop: solve for any weights that have a closed form, on a sample of the training scans."""

    def settle(self, initial: Self, batches: Iterable[GraphBatch]) -> None:
        """After the loop: decide what to keep, on a sample of the held-out scans."""

    def mask_probability(self, batch: GraphBatch) -> Tensor | None:
        """Each region's chance of being masked or dropped: -> [B, N], or None if diffusion has no say in that."""
        return None


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """[B, ...] -> [B], zero for a scan with no weight."""
    return (values * weights).flatten(1).sum(dim=1) / weights.flatten(1).sum(dim=1).clamp_min(1e-12)


Module = TypeVar("Module", bound=nn.Module)


class PerAtlas(nn.Module, Generic[Module]):
    """Modules by atlas name. They get no weight decay, which would shrink them during other atlases' steps."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        super().__init__()
        self._keys = {atlas: _key(atlas) for atlas in modules}
        for atlas, module in modules.items():
            self.add_module(self._keys[atlas], module)

    def __contains__(self, atlas: str) -> bool:
        return atlas in self._keys

    def __getitem__(self, atlas: str) -> Module:
        return getattr(self, self._keys[atlas])


def _key(atlas: str) -> str:
    """Atlas names are the user's, and a module's name can neither hold a dot nor be, say, `train`."""
    return "atlas_" + quote(atlas, safe="").replace(".", "%2E")
