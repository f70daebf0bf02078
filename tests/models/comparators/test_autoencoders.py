"""What defines each autoencoder, against PyTorch Geometric's layer or its paper's equation."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn as pyg
from torch_geometric.utils import dense_to_sparse

from parcelle.graph.diffusion import drop_regions
from parcelle.graph.noise import Noise
from parcelle.models.catalogue import build_objective, load_config
from tests.support.comparators import scans
from tests.support.graphs import mean_of


def graph_level(name, *overrides):
    fitted = {
        "mean": mean_of(20)[np.triu_indices(20, 1)],
        "template": np.zeros((20, 3)),
        "node_scale": np.ones(3),
    }
    return build_objective(load_config(name, overrides), {"atlas": fitted}).eval()


@pytest.mark.parametrize("own_state", [True, False])
def test_gae_encodes_with_pygs_convolution(own_state):
    encoder, given = graph_level("gae", f"autoencoder.encoder.own_state={own_state}").encoder, scans()
    x = encoder.inputs["atlas"](given.extras["nodes"])
    for layer in encoder.layers:
        convolution = pyg.DenseGCNConv(48, 48)
        convolution.lin.weight.data, convolution.bias = layer.weight[:, -48:], layer.bias
        mixed = convolution(x, given.matrix.relu())
        x = x + F.gelu(mixed + x @ layer.weight[:, :48].T) if own_state else F.gelu(mixed)
    torch.testing.assert_close(encoder.embed(given), encoder.latent(encoder.norm(x)).mean(dim=1))


def test_graphite_refines_regions_on_the_graph_of_their_inner_products():
    decoder, latents = graph_level("graphite").decoder, torch.randn(1, 16)
    z = decoder.starts["atlas"](latents).view(20, 32)
    for step in decoder.steps:
        index, weight = dense_to_sparse(F.cosine_similarity(z[:, None], z, dim=2) + 1)
        z = z + step(torch.cat([z, pyg.SimpleConv("mean")(z, index, weight)], dim=1)).tanh()
    expected = pyg.InnerProductDecoder().forward_all(z, sigmoid=False) / 32
    torch.testing.assert_close(decoder("atlas", latents)[0], expected)


def test_gate_rebuilds_a_matrix_from_as_many_outer_products_as_it_has_factors():
    matrices = graph_level("gate", "autoencoder.decoder.width=3").decoder("atlas", torch.randn(2, 16))
    torch.testing.assert_close(matrices, matrices.mT)
    assert torch.linalg.matrix_rank(matrices, rtol=1e-5).tolist() == [3, 3]


def test_a_pair_in_grale_hears_of_the_triangles_that_it_closes_and_biases_attention():
    block = graph_level("grale").encoder.blocks[0]
    nodes, pairs, present = (
        torch.randn(1, 6, 48),
        torch.randn(1, 6, 6, 8, requires_grad=True),
        torch.ones(1, 6),
    )

    def heard(output):
        return torch.autograd.grad(output.square().sum(), pairs)[0][0].abs().sum(dim=2) > 0

    assert heard(block(nodes, pairs, present)[0][0, 2])[2].all()
    block.bias.weight.data.zero_()
    assert torch.equal(
        heard(block(nodes, pairs, present)[1][0, 2, 4]),
        torch.isin(torch.arange(6), torch.tensor([2, 4]))[:, None].expand(6, 6),
    )


def test_graphmae_rebuilds_masked_features_from_remasked_codes_under_the_scaled_cosine_error():
    objective, given = graph_level("graphmae"), scans()
    kept = drop_regions(torch.full((4, 20), 0.5), given.present, Noise(given.extras["key"]).stream("mask"))[0]
    x, weights = given.extras["nodes"][0], given.matrix[:1].relu()
    shown = x.clone()
    shown[~kept] = objective.tokens["atlas"].weight
    convolution = pyg.DenseGCNConv(20, 20, bias=False)
    convolution.lin.weight.data = torch.eye(20)
    operator = convolution(torch.eye(20), weights)
    codes = objective.encoder.encode("atlas", shown[None], operator)[0].masked_fill(~kept[:, None], 0)
    rebuilt = objective.outputs["atlas"](operator[0] @ codes)
    expected = (1 - F.cosine_similarity(rebuilt[~kept], x[~kept])).square().mean()
    torch.testing.assert_close(objective(given)["loss"][0], expected)
