import pytest
import torch
from torch_geometric.nn import aggr

from parcelle.models.layers import Readout
from tests.support.graphs import batch, model

NODES = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
PRESENT = torch.tensor([[True] * 6, [True, False] * 3])


@pytest.mark.parametrize("kind", ["mean", "max", "attention"])
def test_readouts_match_pyg(kind):
    readout, gate = Readout(kind, 4), torch.nn.Linear(4, 1, bias=False)
    reference = {
        "mean": aggr.MeanAggregation(),
        "max": aggr.MaxAggregation(),
        "attention": aggr.AttentionalAggregation(gate),
    }
    if kind == "attention":
        readout.query.data = gate.weight[0].data
    torch.testing.assert_close(
        readout(NODES, None, PRESENT), reference[kind](NODES[PRESENT], PRESENT.nonzero()[:, 0])
    )


def test_diffusion_readout_is_the_mean_of_diffused_nodes():
    kernel, alive = torch.rand(2, 6, 6), PRESENT[1]
    expected = (kernel[1][alive][:, alive] @ NODES[1, alive]).mean(dim=0)
    torch.testing.assert_close(Readout("diffusion", 4)(NODES, kernel, PRESENT)[1], expected)


@pytest.mark.parametrize("name", ["transformer", "gmae", "hgmae", "gdt-diff"])
def test_a_dead_region_has_no_say_in_the_embedding(name):
    encoder, scans = model(name).encoder, batch()
    before = encoder.embed(scans)
    encoder.inputs["atlas"].identity.data[3] += torch.randn(16)
    after = encoder.embed(scans)
    assert torch.equal(after[:2], before[:2])
    assert not torch.equal(after[2], before[2])
