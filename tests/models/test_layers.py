import pytest
import torch
from torch import nn
from torch_geometric.nn import aggr

from parcelle.models.layers import Readout, SelfAttention

NODES = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
PRESENT = torch.tensor([[True] * 6, [True, False] * 3])


def test_attention_and_its_gradient_are_those_of_torchs_layer():
    torch.manual_seed(0)
    ours, theirs = SelfAttention(12, 3), nn.MultiheadAttention(12, 3, batch_first=True)
    theirs.in_proj_weight, theirs.out_proj = ours.project.weight, ours.out
    nodes, present = torch.randn(2, 7, 12, requires_grad=True), torch.arange(14).view(2, 7) % 5 > 0
    found = ours(nodes, present.float().log()[:, None, None, :])
    expected = theirs(nodes, nodes, nodes, key_padding_mask=~present)[0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), nodes) for each in (found, expected))
    )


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
