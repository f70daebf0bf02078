import pytest
import torch

from tests.support.graphs import batch, model


@pytest.mark.parametrize("name", ["transformer", "gmae", "hgmae", "gdt-diff"])
def test_a_dead_region_has_no_say_in_the_embedding(name):
    encoder, scans = model(name).encoder, batch()
    before = encoder.embed(scans)
    encoder.inputs["atlas"].identity.data[3] += torch.randn(16)
    after = encoder.embed(scans)
    assert torch.equal(after[:2], before[:2])
    assert not torch.equal(after[2], before[2])
