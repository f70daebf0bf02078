import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.transforms import GDC
from torch_geometric.utils import dense_to_sparse

from parcelle.graph.config import GraphConfig
from parcelle.graph.diffusion import (
    diffusion_kernel,
    drop_probability,
    drop_regions,
    heat_kernel,
    mask_regions,
    polynomial,
    ppr_kernel,
    random_walk_kernel,
    ranks,
)
from parcelle.graph.noise import Noise
from parcelle.graph.structures import Graph, Hypergraph
from tests.support.graphs import batch


@pytest.fixture(params=[Graph, Hypergraph])
def weights(request):
    scans = batch(1, dead=False)
    return request.param.build(scans.matrix, scans.present, GraphConfig(neighbours=4)).walk_weights.double()


def gdc(weights, normalisation, **diffusion):
    transform, size = GDC(), weights.shape[1]
    edges = transform.transition_matrix(*dense_to_sparse(weights[0].float()), size, normalisation)
    return transform.diffusion_matrix_exact(*edges, size, **diffusion).double()


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_polynomial_is_the_plain_sum_of_powers(coefficients):
    matrix = torch.rand(2, 5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 3
    plain = sum(each * torch.linalg.matrix_power(matrix, power) for power, each in enumerate(coefficients))
    torch.testing.assert_close(polynomial(matrix, coefficients), plain)


def test_ppr_kernel_matches_gdc(weights):
    expected = gdc(weights, "row", method="ppr", alpha=0.15)
    torch.testing.assert_close(ppr_kernel(weights, 0.15, 150)[0], expected, atol=1e-5, rtol=0)


def test_random_walk_kernel_matches_gdc(weights):
    expected = gdc(weights, "row", method="coeff", coeffs=[0.5**k for k in range(9)])
    torch.testing.assert_close(random_walk_kernel(weights, 0.5, 8)[0], expected, atol=1e-5, rtol=0)


def test_heat_kernel_matches_matrix_exponential(weights):
    scale = weights[0].sum(dim=1).numpy() ** -0.5
    laplacian = np.eye(len(scale)) - scale[:, None] * weights[0].numpy() * scale
    np.testing.assert_allclose(
        heat_kernel(weights, 2.0, 30)[0], scipy.linalg.expm(-2 * laplacian), atol=1e-10
    )
    np.testing.assert_allclose(
        heat_kernel(weights, 2.0, 8)[0], gdc(weights, "sym", method="heat", t=2.0), atol=1e-4
    )


def test_a_short_heat_series_is_never_negative(weights):
    assert heat_kernel(weights, 5.0, 3).min() >= 0


@pytest.mark.parametrize("kernel", ["ppr", "heat", "random_walk"])
def test_diffusion_fills_a_community_and_crosses_to_another_only_by_a_bridge(kernel):
    """The example of the paper's Appendix B: two paths of four nodes."""
    path = torch.diag(torch.ones(3), 1)
    apart = torch.block_diag(path, path)
    bridged = apart.clone()
    bridged[3, 4] = 1
    within, across = (
        diffusion_kernel(Graph((each + each.T).unsqueeze(0)), GraphConfig(kernel=kernel))[0]
        for each in (apart, bridged)
    )
    assert (within[:4, :4] > 0).all()
    assert (within[:4, 4:] == 0).all()
    assert (across[:4, 4:] > 0).all()
    assert (across[3, 4:].diff() < 0).all()
    assert across[:4, 4:].sum() < across[:4, :4].sum()


DRAWS = 4000
NOISE = Noise(torch.arange(DRAWS)).stream("test")
ENERGY = torch.arange(1.0, 21).expand(DRAWS, 20)
PRESENT = (torch.arange(20) != 5).expand(DRAWS, 20)


def test_ranks_match_scipy_with_ties():
    scores = torch.tensor([[3.0, 1, 900, 3, 8, 0]])
    valid = scores != 900
    expected = (scipy.stats.rankdata(scores[valid]) - 0.5) / 5
    assert ranks(scores, valid)[valid].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0.2, 0.7])
@pytest.mark.parametrize("guidance", [0.0, 0.8])
@pytest.mark.parametrize("masking", [False, True])
def test_guidance_keeps_the_mean_rate_and_spares_high_energy(rate, guidance, masking):
    probability = drop_probability(ENERGY, PRESENT, rate, guidance)
    if masking:
        lost = torch.zeros_like(PRESENT).scatter(1, *mask_regions(probability, PRESENT, rate, NOISE))
        assert (lost.sum(dim=1) == round(rate * 19)).all()
        assert not lost[:, 5].any()
    else:
        lost = ~drop_regions(probability, PRESENT, NOISE)
        assert lost[PRESENT].float().mean() == pytest.approx(rate, abs=0.006)
    often = lost.float().mean(dim=0)[PRESENT[0]]
    expected = rate + guidance * min(rate, 1 - rate) * torch.linspace(18 / 19, -18 / 19, 19)
    torch.testing.assert_close(often, expected, atol=0.045, rtol=0)


@pytest.mark.parametrize("kind", [Graph, Hypergraph])
def test_guided_link_dropping_keeps_its_rate_and_spares_strong_links(kind):
    scan = batch(1, dead=False)
    everyone = scan.present.expand(DRAWS, 20)
    whole = kind.build(scan.matrix.expand(DRAWS, 20, 20), everyone, GraphConfig(neighbours=4))
    scores, exists = whole.scores(scan.matrix.abs().expand(DRAWS, 20, 20))
    thinned = whole.thinned(everyone, drop_probability(scores, exists, 0.3, 1.0), NOISE)
    lost = 1 - thinned.scores(scan.matrix)[1].mean(dim=0)[exists[0].bool()]
    assert lost.mean() == pytest.approx(0.3, abs=0.006)
    assert scipy.stats.spearmanr(lost, scores[0][exists[0].bool()]).statistic < -0.97
    assert torch.equal(thinned.adjacency, thinned.adjacency.mT)


def test_a_view_never_loses_every_region():
    assert drop_regions(torch.full((DRAWS, 20), 0.99), PRESENT, NOISE).any(dim=1).all()
