import torch
from torch import nn

from parcelle.models.layers import SelfAttention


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
