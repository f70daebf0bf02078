import numpy as np
import pytest
import torch

from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import load_config
from parcelle.training.in_memory import fit_in_memory
from tests.support.graphs import batch, features, model


def test_the_embedding_is_the_diffused_matrix_and_starts_as_the_input():
    encoder, scans = model("kernel").encoder, features()
    np.testing.assert_allclose(encoder.embed(batch()).detach(), scans["triangle"], atol=1e-6)
    kernel = encoder.atlases["atlas"].kernel.data.normal_().numpy()
    expected = pack(kernel @ unpack(scans["triangle"], 0) @ kernel.T) * present_pairs(scans["present"])
    np.testing.assert_allclose(encoder.embed(batch()).detach(), expected, atol=1e-4)


def test_the_untrained_loss_is_the_variance_of_the_mask():
    scans = {
        "triangle": np.ones((2000, 190), "f4"),
        "present": np.ones((2000, 20), bool),
        "key": np.arange(2000),
    }
    loss = model("kernel", "gmae.rate=0.2", "objective.guidance=0")(GraphBatch.unpack("atlas", scans))["loss"]
    assert loss.mean().item() == pytest.approx(1 / 0.8**2 - 1, rel=0.02)


def test_pretraining_finds_planted_communities_and_so_removes_noise():
    random, community = np.random.default_rng(0), np.arange(20) // 5
    between = random.normal(size=(300, 4, 4))
    signal = pack((between + between.mT)[:, community][:, :, community] / 2**0.5)
    scans = {
        "triangle": (signal + random.normal(size=signal.shape)).astype("f4"),
        "present": np.ones((300, 20), bool),
    }
    objective = model("kernel")
    fit_in_memory(objective, load_config("kernel", ["train.epochs=30"]).train, 0, {"atlas": scans})

    kernel, same = objective.encoder.atlases["atlas"].kernel.detach().numpy(), community[:, None] == community
    assert kernel[same].min() > np.abs(kernel[~same]).max()
    with torch.no_grad():
        embedded = objective.encoder.embed(GraphBatch.unpack("atlas", scans)).numpy()
    before, after = (
        np.corrcoef(each.ravel(), signal.ravel())[0, 1] for each in (scans["triangle"], embedded)
    )
    assert after > before + 0.1
