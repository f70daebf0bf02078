"""The layers of the graph transformer and of the graph diffusion transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class NodeLinear(nn.Linear):
    """A linear layer on [B, N, D]. On a CPU it runs as a 1 × 1 convolution, which is the same sum.

    torch gives convolutions to oneDNN and matrix products to MKL, which leaves AVX-512 unused on AMD.
    """

    def forward(self, nodes: Tensor) -> Tensor:
        if not nodes.is_cpu:
            return super().forward(nodes)
        image = nodes.unsqueeze(1).permute(0, 3, 1, 2)  # Channels last, so nothing is copied.
        return F.conv2d(image, self.weight[:, :, None, None], self.bias).permute(0, 2, 3, 1).squeeze(1)


class SelfAttention(nn.Module):
    """Fused attention. It has no dropout inside, which would rule the fused kernel out on a CPU."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # A bias on the keys would cancel in the softmax and never learn.
        self.project = NodeLinear(width, 3 * width, bias=False)
        self.out = NodeLinear(width, width)

    def forward(self, nodes: Tensor, bias: Tensor) -> Tensor:
        """[B, N, D], with `bias` [B, 1, 1 or N, N] added to the logits."""
        scans, regions, width = nodes.shape
        query, key, value = self.project(nodes).view(scans, regions, 3, self.heads, -1).unbind(2)
        mixed = F.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias.to(query.dtype)
        )
        return self.out(mixed.transpose(1, 2).reshape(scans, regions, width))


class GraphTransformerLayer(nn.Module):
    """Convolution added to self-attention, then a feed-forward network, each on normalised input."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads)
        self.convolution = NodeLinear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), NodeLinear(width, 2 * width), nn.ReLU(), NodeLinear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, nodes: Tensor, operator: Tensor, bias: Tensor) -> Tensor:
        normed = self.norm(nodes)
        mixed = torch.baddbmm(self.attention(normed, bias), operator, self.convolution(normed))
        nodes = nodes + self.dropout(mixed)
        return nodes + self.dropout(self.feed_forward(nodes))
