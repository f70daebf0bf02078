import pytest
import scipy.stats
import torch

from parcelle.graph.config import GraphConfig
from parcelle.graph.diffusion import drop_probability, drop_regions, mask_regions, ranks
from parcelle.graph.noise import Noise
from parcelle.graph.structures import Graph, Hypergraph
from tests.support.graphs import batch

DRAWS = 4000
NOISE = Noise(torch.arange(DRAWS)).stream("test")
ENERGY = torch.arange(1.0, 21).expand(DRAWS, 20)
PRESENT = (torch.arange(20) != 5).expand(DRAWS, 20)


@pytest.mark.parametrize(
    "values", [NOISE.uniform(4), NOISE.pairs(4)[:, [0, 0, 1, 2], [1, 2, 2, 3]]], ids=["uniform", "pairs"]
)
def test_noise_is_uniform_and_independent(values):
    assert scipy.stats.kstest(values.flatten(), "uniform").pvalue > 0.001
    assert (values.T.corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_a_scans_noise_does_not_depend_on_its_batch():
    assert torch.equal(Noise(NOISE.keys[7:8]).pairs(4)[0], NOISE.pairs(4)[7].T)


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
