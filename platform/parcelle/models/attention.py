"""Self-attention over regions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_CACHED_VALUES = 2**18


def fused_attention(projected: Tensor, bias: Tensor) -> Tensor:
    """Queries, keys and values [B, N, 3, H, d], with `bias` [B, 1, 1 or N, N] on the logits: -> [B, N, H, d]."""
    query, key, value = projected.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype)).transpose(1, 2)


class CachedAttention(torch.autograd.Function):
    """The same, a third faster on a CPU: it takes as many scans at a time as the cache holds, and keeps the
    weights that the fused kernel computes twice. The bias gets no gradient.
    """

    @staticmethod
    def forward(context: Any, projected: Tensor, bias: Tensor) -> Tensor:
        scans, regions, _, heads, width = projected.shape
        context.size = size = max(torch.get_num_threads() * _CACHED_VALUES // (heads * regions**2), 1)
        mixed, kept = projected.new_empty(scans, regions, heads, width), []
        for some, own_bias, out in zip(
            projected.split(size), bias.split(size), mixed.split(size), strict=True
        ):
            query, key, value = some.permute(2, 0, 3, 1, 4).clone(memory_format=torch.contiguous_format)
            weights = (query.mul_(width**-0.5) @ key.mT).add_(own_bias).softmax(dim=3).to(value.dtype)
            out.copy_((weights @ value).transpose(1, 2))
            kept += [query, key, value, weights]
        context.save_for_backward(*kept)
        return mixed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_mixed: Tensor) -> Any:
        scans, regions, heads, width = d_mixed.shape
        d_projected, kept = d_mixed.new_empty(scans, regions, 3, heads, width), context.saved_tensors
        for at, start in enumerate(range(0, scans, context.size)):
            query, key, value, weights = kept[4 * at : 4 * at + 4]
            d_out = d_mixed[start : start + context.size].transpose(1, 2).contiguous()
            d_query, d_key, d_value = d_projected[start : start + context.size].permute(2, 0, 3, 1, 4)
            d_value.copy_(weights.mT @ d_out)
            d_logits = torch.ops.aten._softmax_backward_data(d_out @ value.mT, weights, 3, weights.dtype)
            torch.mul(d_logits @ key, width**-0.5, out=d_query)
            d_key.copy_(d_logits.mT @ query)
        return d_projected, None


class SelfAttention(nn.Module):
    """It has no dropout inside, which would cost a third of a step."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # A bias on the keys would cancel in the softmax and never learn.
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, nodes: Tensor, bias: Tensor) -> Tensor:
        """[B, N, D], with `bias` [B, 1, 1 or N, N] added to the logits."""
        attend = (
            CachedAttention.apply if nodes.is_cpu and not torch.compiler.is_compiling() else fused_attention
        )
        return self.out(attend(self.project(nodes).unflatten(2, (3, self.heads, -1)), bias).flatten(2))
