import pytest
import torch

from parcelle.models.diffusion import encoders
from tests.support.graphs import batch, model


@pytest.mark.parametrize("name", ["transformer", "gmae", "hgmae", "gdt-diff"])
def test_a_dead_region_has_no_say_in_the_embedding(name):
    encoder, scans = model(name).encoder, batch()
    before = encoder.embed(scans)
    encoder.inputs["atlas"].identity.data[3] += torch.randn(16)
    after = encoder.embed(scans)
    assert torch.equal(after[:2], before[:2])
    assert not torch.equal(after[2], before[2])


@pytest.mark.parametrize("name", ["gcl", "hgcl", "gdt-diff"])
def test_leaving_out_dropped_regions_changes_no_loss_or_gradient(name, monkeypatch):
    def results():
        objective = model(name, "objective.kind=gcl")
        loss = objective(batch())["loss"]
        return loss, torch.autograd.grad(loss.sum(), list(objective.parameters()), allow_unused=True)

    monkeypatch.setattr(encoders, "_SCANS_OF_ONE_SIZE", 3)
    without = results()
    monkeypatch.setattr(encoders, "_NEARLY_ALL", 0)
    torch.testing.assert_close(without, results(), atol=1e-5, rtol=1e-4)
