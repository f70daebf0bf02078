import numpy as np
import pytest
import torch

from parcelle.models.autoencoder.denoiser import Denoiser, Denoising
from parcelle.models.catalogue import load_config
from parcelle.training.in_memory import fit_in_memory
from tests.support.autoencoder import ATLAS


def test_an_untrained_denoiser_samples_a_standard_normal():
    samples = Denoiser(4, 200).sample(1000, torch.Generator().manual_seed(0))
    assert samples.mean() == pytest.approx(0, abs=0.05)
    assert samples.std() == pytest.approx(1, abs=0.05)


def test_recentring_removes_a_drift_of_the_samples():
    denoiser, generator = Denoiser(2, 100), torch.Generator().manual_seed(0)
    denoiser.out.bias.data += 0.5
    assert denoiser.sample(400, generator).mean() < -0.3
    denoiser.recentre(400, generator)
    assert denoiser.sample(400, generator).mean() == pytest.approx(0, abs=0.12)


def test_latent_diffusion_learns_two_separate_modes():
    random = np.random.default_rng(0)
    latents = (random.choice([-1.0, 1.0], (256, 1)) + random.normal(0, 0.1, (256, 2))).astype("f4")
    features = {"triangle": np.zeros((256, 1)), "present": np.ones((256, 2), bool), "latent": latents}
    torch.manual_seed(0)
    denoiser = Denoiser(2, 100)
    train = load_config("default", ["train={epochs: 150, batch_size: 128, learning_rate: 0.003}"]).train
    fit_in_memory(Denoising(denoiser), train, 0, {ATLAS: features})
    samples = denoiser.sample(400, torch.Generator().manual_seed(0))
    # A Gaussian of the same covariance has 38% of its mass in this gap.
    assert (samples.mean(dim=1).abs() < 0.5).float().mean() < 0.1
    assert 0.35 < (samples[:, 0] > 0).float().mean() < 0.65
