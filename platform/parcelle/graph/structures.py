"""Graphs and hypergraphs, built from connectivity matrices.

Both have one interface, so that kernels, augmentation and objectives serve either. Masks are applied by
multiplying floats: on a CPU that is several times faster than boolean kernels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from parcelle.graph.config import DensityConfig, GraphConfig
from parcelle.graph.cpu import eager_on_cpu
from parcelle.graph.noise import Noise

Value = TypeVar("Value")


class once(Generic[Value]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which `torch.compile` cannot trace."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, f"_{compute.__name__}"

    def __get__(self, instance: Any, owner: type) -> Value:
        if not hasattr(instance, self._name):
            object.__setattr__(instance, self._name, self._compute(instance))
        return getattr(instance, self._name)


_FAR = 1e9


def transition(weights: Tensor) -> Tensor:
    """D⁻¹ W (Eq. 12 and 13)."""
    return weights / weights.sum(dim=2, keepdim=True)


def symmetric_transition(weights: Tensor) -> Tensor:
    """D^-½ W D^-½, which is I − L."""
    scale = weights.sum(dim=2).rsqrt()
    return (weights * scale.unsqueeze(2)).mul_(scale.unsqueeze(1))


def restrict(matrix: Tensor, regions: Tensor) -> Tensor:
    """Zero the rows and columns of [B, N, N] that are outside [B, N] `regions`, or scale them by its numbers."""
    inside = regions.to(matrix.dtype)
    return (matrix * inside.unsqueeze(2)).mul_(inside.unsqueeze(1))


def take_rows(matrices: Tensor, rows: Tensor) -> Tensor:
    """[B, N, C], [B, R] -> [B, R, C]. Whole rows are copied at once, which `gather` would do entry by entry."""
    offsets = matrices.shape[1] * torch.arange(len(rows), device=rows.device).unsqueeze(1)
    return matrices.flatten(0, 1).index_select(0, (rows + offsets).flatten()).unflatten(0, rows.shape)


def take_block(matrices: Tensor, regions: Tensor) -> Tensor:
    """Between some regions: [B, N, N], [B, R] -> [B, R, R]. A single row that stands for all stays single."""
    rows = matrices if matrices.shape[1] == 1 else take_rows(matrices, regions)
    return rows.gather(2, regions.unsqueeze(1).expand(-1, rows.shape[1], -1))


def ascending(scores: Tensor) -> Tensor:
    """Sorted along the last axis. On a CPU, NumPy's vectorised sort is many times faster than torch's sort or topk."""
    return (
        torch.from_numpy(np.sort(scores.detach().numpy())) if eager_on_cpu(scores) else scores.sort().values
    )


def strongest(matrix: Tensor, regions: Tensor, count: Tensor) -> Tensor:
    """1 where j is among the `count` [B] strongest connections of i, within `regions`: -> [B, N, N].

    Ties are all kept, so the result does not depend on the order of the regions.
    """
    scans, size = regions.shape
    scores = matrix - _FAR * (~regions).unsqueeze(1)
    scores.diagonal(dim1=1, dim2=2).fill_(-_FAR)
    ordered = ascending(scores)
    place = (size - count.clamp(1, size - 1)).view(scans, 1, 1).expand(scans, size, 1)
    threshold = ordered.gather(2, place).clamp_min(-_FAR / 2).masked_fill(~regions.unsqueeze(2), _FAR)
    return scores.ge_(threshold)


@dataclass(frozen=True)
class Structure(ABC):
    links: Tensor
    """[B, N, N]: a graph's adjacency or weights, or a hypergraph's incidence with a hyperedge per row."""

    @classmethod
    @abstractmethod
    def build(cls, matrix: Tensor, regions: Tensor, config: GraphConfig) -> Self:
        """Link each of the [B, N] `regions` to its strongest connections among them in `matrix`."""

    @abstractmethod
    def completed(self, template: Self, hidden: Tensor, present: Tensor) -> Self:
        """Add the links that the `hidden` regions have in a one-scan `template`."""

    @property
    @abstractmethod
    def walk_weights(self) -> Tensor:
        """The symmetric W with P = D⁻¹ W. Every region has some weight, if only on itself."""

    @property
    @abstractmethod
    def propagation(self) -> Tensor:
        """The operator of one convolution."""

    @property
    @abstractmethod
    def adjacency(self) -> Tensor:
        """Which pairs of distinct regions are linked."""

    @abstractmethod
    def scores(self, diffused: Tensor) -> tuple[Tensor, Tensor]:
        """Each link's importance under K A Kᵀ (Eq. 18), and 1 where the link exists."""

    @abstractmethod
    def thinned(self, regions: Tensor, drop: Tensor, noise: Noise) -> Self:
        """Keep `regions` alone, and drop each link with its probability in `drop`, shaped like `scores`."""


class Graph(Structure):
    @classmethod
    def build(cls, matrix: Tensor, regions: Tensor, config: DensityConfig) -> Self:
        chosen = strongest(matrix, regions, (config.density * (regions.sum(dim=1) - 1)).round().long())
        return cls(torch.maximum(chosen, chosen.mT))

    def completed(self, template: Self, hidden: Tensor, present: Tensor) -> Self:
        borrowed = (template.links * hidden.unsqueeze(2).float()).mul_(present.unsqueeze(1).float())
        return type(self)(borrowed.add(borrowed.mT).clamp_max_(1).add_(self.links))

    @once
    def walk_weights(self) -> Tensor:
        """A + I (Eq. 12)."""
        return self.links + torch.eye(self.links.shape[1], device=self.links.device)

    @once
    def propagation(self) -> Tensor:
        return symmetric_transition(self.walk_weights)

    @property
    def adjacency(self) -> Tensor:
        return self.links

    def scores(self, diffused: Tensor) -> tuple[Tensor, Tensor]:
        # K A Kᵀ is symmetric only up to rounding, and an edge must have one score from both ends.
        return (diffused + diffused.mT).mul_(0.5), self.adjacency

    def thinned(self, regions: Tensor, drop: Tensor, noise: Noise) -> Self:
        return type(self)(restrict(self.links, regions).mul_(noise.pairs(regions.shape[1]).ge_(drop)))


class Hypergraph(Structure):
    """Hyperedge m is region m with its nearest regions, and all hyperedges have weight 1."""

    @classmethod
    def build(cls, matrix: Tensor, regions: Tensor, config: GraphConfig) -> Self:
        members = strongest(
            matrix, regions, torch.full_like(regions[:, 0], config.neighbours, dtype=torch.long)
        )
        members.diagonal(dim1=1, dim2=2).copy_(regions)
        return cls(members)

    def completed(self, template: Self, hidden: Tensor, present: Tensor) -> Self:
        borrowed = (template.links * hidden.unsqueeze(2).float()).mul_(present.unsqueeze(1).float())
        return type(self)(borrowed.add_(self.links))

    @once
    def sizes(self) -> Tensor:
        return self.links.sum(dim=2)

    @once
    def walk_weights(self) -> Tensor:
        """I Dₑ⁻¹ Iᵀ (Eq. 13), whose row sums are the degrees Dᵥ."""
        weights = self.links.mT @ (self.links / self.sizes.clamp_min(1).unsqueeze(2))
        own = weights.diagonal(dim1=1, dim2=2)
        own.add_(own == 0)
        return weights

    @once
    def propagation(self) -> Tensor:
        return transition(self.walk_weights)

    @once
    def adjacency(self) -> Tensor:
        """The clique expansion."""
        linked = self.walk_weights.sign()
        linked.diagonal(dim1=1, dim2=2).zero_()
        return linked

    def scores(self, diffused: Tensor) -> tuple[Tensor, Tensor]:
        return (self.links @ diffused).mul_(self.links).sum(dim=2), self.sizes.sign()

    def thinned(self, regions: Tensor, drop: Tensor, noise: Noise) -> Self:
        kept = noise.uniform(drop.shape[1]).ge_(drop)
        return type(self)((self.links * kept.unsqueeze(2)).mul_(regions.unsqueeze(1).float()))


STRUCTURES: dict[str, type[Structure]] = {"graph": Graph, "hypergraph": Hypergraph}


class WeightedGraph(Graph):
    """A graph whose links hold weights, for walks and convolutions. Its adjacency stays binary (Eq. 2)."""

    @once
    def adjacency(self) -> Tensor:
        return self.links.sign()


def build_structure(matrix: Tensor, regions: Tensor, config: GraphConfig) -> Structure:
    """The graph or hypergraph of each [B, N, N] `matrix`, on its [B, N] `regions`."""
    if config.structure == "graph" and config.threshold == "scan":
        structure: Structure = Graph(_strongest_of_scan(matrix, regions, config.density))
    else:
        structure = STRUCTURES[config.structure].build(matrix, regions, config)
    if config.structure != "graph" or config.weights == "binary":
        return structure
    weights = structure.links * matrix.clamp_min(0)
    # A mean of 1, so that a region's loop and a masked region's borrowed links weigh as much as an average link.
    scale = weights.sign().sum(dim=(1, 2)) / weights.sum(dim=(1, 2)).clamp_min(1e-12)
    return WeightedGraph(weights.mul_(scale.view(-1, 1, 1)))


def _strongest_of_scan(matrix: Tensor, regions: Tensor, density: float) -> Tensor:
    """1 on the strongest share of all pairs of `regions`, ties included. A region may have many links, or none."""
    pairs = restrict(1 - torch.eye(regions.shape[1], device=matrix.device).expand_as(matrix), regions)
    scores = matrix.masked_fill(pairs == 0, -torch.inf).flatten(1)
    count = 2 * (density * pairs.sum(dim=(1, 2)) / 2).round().long().clamp_min(1)
    threshold = ascending(scores).gather(1, (scores.shape[1] - count).unsqueeze(1))
    return scores.ge_(threshold).view_as(matrix).mul_(pairs)
