"""GMAE and GCL written the usual PyTorch Geometric way: GPSConv(GCNConv) on a sparse Batch.

It is given every advantage that its users would take: graphs, kernels, diffused features, drop
probabilities and edge targets are all computed beforehand, and there is no dropout.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, GPSConv, global_mean_pool
from torch_geometric.utils import dense_to_sparse

from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import diffused_adjacency, diffusion_energy, diffusion_kernel, drop_probability
from parcelle.graph.structures import Graph
from parcelle.models.config import PretrainConfig


def precompute(batch: GraphBatch, config: PretrainConfig) -> Batch:
    graph = Graph.build(batch.matrix, batch.present, config.graph)
    kernel = diffusion_kernel(graph, config.graph)
    diffused = diffused_adjacency(kernel, graph.adjacency)
    energy = diffusion_energy(kernel, batch.matrix)
    guidance = config.objective.guidance
    rate = config.gmae.rate if config.objective.kind == "gmae" else config.gcl.node_drop
    node_drop = drop_probability(energy, batch.present, rate, guidance)
    edge_drop = drop_probability(diffused, graph.adjacency, config.gcl.edge_drop, guidance)
    graphs = [
        Data(x, dense_to_sparse(edges)[0]) for x, edges in zip(batch.matrix, graph.adjacency, strict=True)
    ]
    for at, data in enumerate(graphs):
        data.kernel, data.target, data.node_drop = (
            kernel[at],
            diffused[at] / diffused[at].max(),
            node_drop[at],
        )
        data.diffused, data.edge_drop = kernel[at] @ data.x, edge_drop[at][tuple(data.edge_index)]
    return Batch.from_data_list(graphs)


class SparseModel(nn.Module):
    def __init__(self, config: PretrainConfig, regions: int) -> None:
        super().__init__()
        width = config.model.width
        self.config, self.regions = config, regions
        self.project = nn.Linear(regions, width)
        self.identity = nn.Parameter(0.02 * torch.randn(regions, width))
        self.layers = nn.ModuleList(
            GPSConv(width, GCNConv(width, width), config.model.heads) for _ in range(config.model.layers)
        )
        if config.objective.kind == "gmae":
            self.decoder = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, regions))

    def forward(self, batch: Batch) -> Tensor:
        return self._masked(batch) if self.config.objective.kind == "gmae" else self._contrastive(batch)

    def _diffuse(self, batch: Batch, nodes: Tensor) -> Tensor:
        shape = (batch.num_graphs, self.regions, -1)
        return (batch.kernel.view(shape) @ nodes.view(shape)).flatten(0, 1)

    def _encode(self, batch: Batch, features: Tensor, edges: Tensor) -> Tensor:
        nodes = self.project(features) + self.identity.repeat(batch.num_graphs, 1)
        for layer in self.layers:
            nodes = layer(nodes, edges, batch.batch)
        return nodes

    def _masked(self, batch: Batch) -> Tensor:
        masked = torch.rand_like(batch.node_drop) < batch.node_drop
        nodes = self._encode(batch, self._diffuse(batch, batch.x * ~masked.unsqueeze(1)), batch.edge_index)
        node_loss = F.mse_loss(self.decoder(self._diffuse(batch, nodes)[masked]), batch.x[masked])
        sources, ends = batch.edge_index[:, masked[batch.edge_index[0]]]
        logits = (nodes.index_select(0, sources) * nodes.index_select(0, ends)).mean(dim=1)
        edge_loss = F.binary_cross_entropy_with_logits(logits, batch.target[sources, ends % self.regions])
        return node_loss + self.config.gmae.structure_weight * edge_loss

    def _contrastive(self, batch: Batch) -> Tensor:
        views = []
        for _ in range(2):
            kept = torch.rand_like(batch.node_drop) >= batch.node_drop
            edges = kept[batch.edge_index].all(dim=0) & (torch.rand_like(batch.edge_drop) >= batch.edge_drop)
            nodes = self._encode(batch, batch.diffused * kept.unsqueeze(1), batch.edge_index[:, edges])
            views.append(global_mean_pool(self._diffuse(batch, self._diffuse(batch, nodes)), batch.batch))
        both = F.normalize(torch.cat(views), dim=1)
        logits = (both @ both.T / self.config.gcl.temperature).fill_diagonal_(-torch.inf)
        return F.cross_entropy(logits, torch.arange(len(both), device=both.device).roll(batch.num_graphs))
