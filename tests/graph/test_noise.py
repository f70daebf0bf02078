import pytest
import scipy.stats
import torch

from parcelle.graph.noise import Noise

NOISE = Noise(torch.arange(4000)).stream("test")


@pytest.mark.parametrize(
    "values", [NOISE.uniform(4), NOISE.pairs(4)[:, [0, 0, 1, 2], [1, 2, 2, 3]]], ids=["uniform", "pairs"]
)
def test_noise_is_uniform_and_independent(values):
    assert scipy.stats.kstest(values.flatten(), "uniform").pvalue > 0.001
    assert (values.T.corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_a_scans_noise_does_not_depend_on_its_batch():
    assert torch.equal(Noise(NOISE.keys[7:8]).pairs(4)[0], NOISE.pairs(4)[7].T)
