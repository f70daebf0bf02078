"""What defines each classifier, against PyTorch Geometric's layer or its paper's equation."""

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from nilearn.connectome import prec_to_partial
from torch_geometric import nn as pyg
from torch_geometric import transforms
from torch_geometric.data import Data
from torch_geometric.utils import dense_to_sparse, to_dense_adj

from parcelle.core.errors import ParcelleError
from parcelle.graph.structures import Graph
from parcelle.heads.tuning import Supervised
from parcelle.models.catalogue import build_objective, load_config
from parcelle.models.comparators.classifiers import clustered
from tests.support.comparators import LABELS, scans
from tests.support.graphs import mean_of


def on_rows(name, *overrides):
    fitted = {"atlas": {"mean": mean_of(20), "scale": np.array([2.0])}}
    return build_objective(load_config(name, overrides), fitted).eval().encoder


@pytest.mark.parametrize("edges", ["features", "partial"])
def test_braingnn_is_region_wise_convolution_and_pygs_top_k_pooling_on_a_shrinking_graph(edges):
    encoder, given = on_rows("braingnn", f"model.edges={edges}"), scans()
    strengths = given.matrix[:1]
    if edges == "partial":
        partial = prec_to_partial(np.linalg.inv(0.9 * strengths[0].numpy() / 2 + np.eye(20)))
        strengths = torch.tensor(partial - np.eye(20)).float()[None]
    index, weight = dense_to_sparse(
        Graph.build(strengths, given.present[:1], encoder.config.graph).links * strengths.relu()
    )
    x, regions, summaries = given.matrix[0], torch.arange(20), []
    for block in encoder.blocks["atlas"]:
        own = torch.stack(
            [
                row
                @ (
                    block.bases[-1]
                    + (block.membership[region].relu()[:, None, None] * block.bases[:-1]).sum(dim=0)
                )
                for row, region in zip(x, regions, strict=True)
            ]
        )
        degrees = torch.zeros(len(x)).index_add(0, index[1], weight)
        messages = pyg.SimpleConv()(own, index, weight / degrees[index[1]])
        x = (own + messages.where(degrees[:, None] > 0, own)).relu()
        scores = x @ block.direction
        pooling = pyg.TopKPooling(1, ratio=0.5, nonlinearity="sigmoid")
        pooling.select.weight.data.fill_(1)
        x, index, weight, _, kept, _ = pooling(
            x, index, weight, attn=(scores - scores.mean()) / scores.std(correction=0)
        )
        regions = regions[kept]
        summaries += [x.mean(dim=0), x.amax(dim=0)]
    assert len(regions) == 5
    torch.testing.assert_close(encoder.embed(given)[0], encoder.out(torch.cat(summaries)), atol=1e-4, rtol=0)


def test_braingnn_adds_its_three_pooling_losses_to_that_of_the_labels():
    encoder, given = on_rows("braingnn", "model.consistency_weight=0.3"), scans()
    encoder.blocks["atlas"][1].direction.data *= 3
    expected, poolings = 2.0**2, encoder._pooled(given)[1]
    for pooling in poolings:
        gates = pooling.scores.sigmoid()[pooling.offered].view(4, -1).sort().values
        low, high = gates.chunk(2, dim=1)
        expected += -0.1 * torch.cat([high, 1 - low], dim=1).log().mean()
    for label in (0, 1):
        gates = poolings[0].scores.sigmoid()[label == LABELS]
        laplacian = len(gates) * torch.eye(len(gates)) - 1
        expected += 0.3 * (gates.T @ laplacian @ gates).trace() / len(gates) ** 2
    head = torch.nn.Linear(64, 2)
    loss = Supervised(encoder, {"atlas": head})(given)["loss"].mean()
    torch.testing.assert_close(loss, F.cross_entropy(head(encoder.embed(given)), LABELS) + expected)


def test_partial_correlations_need_plain_ones():
    with pytest.raises(ParcelleError, match=r"model\.edges=features"):
        load_config("braingnn", ["model.edges=partial", "input.features=tangent"])


def test_brainnettf_reads_out_through_fixed_orthonormal_clusters_and_a_perceptron():
    network, given = on_rows("brainnettf", "model.heads=3", "model.clusters=7").networks["atlas"], scans()
    torch.testing.assert_close(network.centres @ network.centres.T, torch.eye(7), atol=1e-5, rtol=0)
    assert not network.centres.requires_grad and not any(layer.norm_first for layer in network.layers)
    assert [each.out_features for each in (*network.reduce[::2], *network.out[::2])] == [8, 256, 32]
    nodes = F.pad(given.matrix, (0, 1))
    for layer in network.layers:
        nodes = layer(nodes)
    nodes = network.bottleneck(nodes.flatten(1)).view(4, 20, 21)
    pooled = pyg.dense_diff_pool(nodes, given.matrix, (nodes @ network.centres.T).square())[0]
    torch.testing.assert_close(
        network(given.matrix, given.present), network.out(network.reduce(pooled).flatten(1))
    )


def test_regions_along_a_centre_make_up_its_cluster_and_dead_ones_do_not():
    centres = torch.eye(3)
    nodes = torch.tensor([[[5.0, 0, 0], [0, 6, 0], [7, 0, 0], [0, 0, 9]]])
    found = clustered(nodes, centres, torch.tensor([[True, True, True, False]]))
    torch.testing.assert_close(found[0], torch.diag(torch.tensor([12.0, 6, 0])))


def test_gdc_is_a_gcn_on_pygs_sparsified_diffusion():
    encoder, given = on_rows("gdc", "graph.hops=100", "graph.density=0.3"), scans()
    links = Graph.build(given.matrix, given.present, encoder.graph).links[1]
    diffuse = transforms.GDC(
        normalization_in="col",
        normalization_out="col",
        diffusion_kwargs={"method": "ppr", "alpha": 0.15},
        sparsification_kwargs={"method": "topk", "k": 7, "dim": 0},
    )
    graph, x = diffuse(Data(edge_index=dense_to_sparse(links)[0], num_nodes=20)), given.matrix[1]
    assert not torch.equal(to_dense_adj(graph.edge_index)[0], links + torch.eye(20))
    for layer in (encoder.inputs["atlas"], *encoder.layers):
        convolution = pyg.GCNConv(layer.in_features, layer.out_features, normalize=False)
        convolution.lin.weight, convolution.bias = layer.weight, layer.bias
        x = convolution(x, graph.edge_index, graph.edge_attr).relu()
    torch.testing.assert_close(encoder.embed(given)[1], x.mean(dim=0))


def test_adaptive_diffusion_is_the_heat_kernel_at_each_channels_time():
    encoder, given = on_rows("adaptive-gdc", "graph.hops=25", "model.width=16"), scans()
    times = encoder.log_times[0].data.uniform_(-1, 1).exp()
    operator, nodes = (
        Graph.build(given.matrix, given.present, encoder.graph).propagation,
        given.matrix[..., :16],
    )
    found = encoder.spread(operator, nodes, 0)[0].detach()
    for channel, time in enumerate(times.tolist()):
        heat = scipy.linalg.expm(time * (operator[0].numpy() - np.eye(20)))
        np.testing.assert_allclose(found[:, channel], heat @ nodes[0, :, channel].numpy(), atol=1e-5)
