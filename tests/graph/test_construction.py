import numpy as np
import pytest
import torch
from torch_geometric.nn import DenseGCNConv

from parcelle.graph.config import GraphConfig
from parcelle.graph.structures import build_structure
from tests.support.graphs import batch, model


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
