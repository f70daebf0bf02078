import numpy as np
import pytest
import torch
from torch_geometric.nn import DenseGCNConv, HypergraphConv

from parcelle.graph.config import GraphConfig
from parcelle.graph.structures import Graph, Hypergraph, build_structure, transition
from tests.support.graphs import batch, model

CONFIG = GraphConfig(neighbours=4)


def test_a_graph_joins_each_region_to_its_strongest_fifth():
    scans = batch(1, regions=21, dead=False)
    matrix = scans.matrix[0].numpy() - 9 * np.eye(21)
    expected = np.zeros((21, 21))
    np.put_along_axis(expected, np.argsort(-matrix)[:, :4], 1, axis=1)
    np.testing.assert_array_equal(
        Graph.build(scans.matrix, scans.present, CONFIG).links[0], np.maximum(expected, expected.T)
    )


@pytest.mark.parametrize("kind", [Graph, Hypergraph])
def test_a_dead_region_is_as_if_the_atlas_lacked_it(kind):
    scans = batch(2)
    for scan, present in zip(scans.matrix, scans.present, strict=True):
        links = kind.build(scan[None], present[None], CONFIG).links[0]
        smaller = kind.build(scan[present][:, present][None], present[present][None], CONFIG).links[0]
        assert torch.equal(links[present][:, present], smaller)
        assert links.sum() == smaller.sum() > 0


def test_graph_propagation_matches_gcn():
    scans, convolution = batch(), DenseGCNConv(20, 5, bias=False)
    graph = Graph.build(scans.matrix, scans.present, CONFIG)
    torch.testing.assert_close(
        graph.propagation @ convolution.lin(scans.matrix), convolution(scans.matrix, graph.links)
    )


def test_hypergraph_propagation_matches_hypergraph_conv():
    scans, convolution = batch(1, dead=False), HypergraphConv(20, 5, bias=False)
    hypergraph, nodes = Hypergraph.build(scans.matrix, scans.present, CONFIG), scans.matrix[0]
    assert (hypergraph.sizes == 5).all()
    expected = convolution(nodes, hypergraph.links[0].T.nonzero().T)
    torch.testing.assert_close(hypergraph.propagation[0] @ convolution.lin(nodes), expected)


def test_hyperedges_of_two_regions_give_the_lazy_walk():
    scans = batch(1, dead=False)
    adjacency = Graph.build(scans.matrix, scans.present, CONFIG).links
    pairs = Hypergraph(torch.eye(20)[adjacency[0].triu().nonzero()].sum(dim=1).unsqueeze(0))
    torch.testing.assert_close(pairs.propagation, (torch.eye(20) + transition(adjacency)) / 2)
    assert torch.equal(pairs.adjacency, adjacency)


def test_a_hyperedge_scores_the_sum_of_its_pairs():
    scans = batch(1, dead=False)
    hypergraph, diffused = Hypergraph.build(scans.matrix, scans.present, CONFIG), scans.matrix.abs()
    expected = [diffused[0][members][:, members].sum() for members in hypergraph.links[0].bool()]
    torch.testing.assert_close(hypergraph.scores(diffused)[0][0], torch.stack(expected))


def test_a_threshold_for_the_scan_keeps_its_strongest_share_of_live_pairs():
    scans = batch(2)
    built = build_structure(scans.matrix, scans.present, GraphConfig(threshold="scan", density=0.1)).links
    for matrix, present, links in zip(scans.matrix, scans.present, built, strict=True):
        live = matrix[present][:, present].numpy()
        values = np.sort(live[np.triu_indices(len(live), 1)])
        expected = (live >= values[-max(round(0.1 * len(values)), 1)]) & ~np.eye(len(live), dtype=bool)
        np.testing.assert_array_equal(links[present][:, present], expected)
        assert links.sum() == expected.sum()


def test_a_weighted_graph_has_the_same_edges_and_convolves_as_gcn_with_weights():
    scans, convolution = batch(3, dead=False), DenseGCNConv(20, 5, bias=False)
    plain, weighted = (
        build_structure(scans.matrix, scans.present, GraphConfig(weights=each))
        for each in ("binary", "strength")
    )
    assert torch.equal(weighted.adjacency, plain.links)
    assert torch.equal(weighted.scores(scans.matrix)[1], plain.links)
    weights = torch.stack(
        [each * links / each[links > 0].mean() for each, links in zip(scans.matrix, plain.links, strict=True)]
    )
    torch.testing.assert_close(
        weighted.propagation @ convolution.lin(scans.matrix), convolution(scans.matrix, weights)
    )


@pytest.mark.parametrize("key", ["graph.threshold=scan", "graph.weights=strength"])
@pytest.mark.parametrize("name", ["gmae", "gcl"])
def test_each_key_reaches_the_loss_which_stays_finite_with_dead_regions(name, key):
    usual, other = model(name)(batch())["loss"], model(name, key)(batch())["loss"]
    assert other.isfinite().all()
    assert not torch.allclose(usual, other)
