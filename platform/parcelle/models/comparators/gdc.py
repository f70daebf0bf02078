"""Graph diffusion convolution (Gasteiger et al., 2019), and its adaptive form (Zhao et al., 2021)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.config import KernelConfig
from parcelle.graph.kernels import diffusion_kernel
from parcelle.graph.structures import Graph, strongest, transition
from parcelle.models.comparators.config import AdaptiveGDCConfig, GDCConfig
from parcelle.models.config import PretrainConfig
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.layers import Readout
from parcelle.models.objective import Objective
from parcelle.models.per_atlas import PerAtlas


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
            nodes = self.dropout(self.spread(operator, layer(nodes), at).relu())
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
