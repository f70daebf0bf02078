"""GCL and HGCL: two views of a scan should agree (diffusion paper, section 4.1 and Algorithm 1)."""

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import diffused_adjacency, diffusion_energy, drop_probability, drop_regions
from parcelle.graph.noise import Noise
from parcelle.models.diffusion.config import NodeEncoderConfig
from parcelle.models.diffusion.encoders import NodeEncoder, View
from parcelle.models.layers import diffusion_readout


class _Gather(torch.autograd.Function):
    """Concatenate every worker's rows. A row's gradient comes from all workers' losses."""

    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        parts = [torch.empty_like(local) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, local.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.contiguous().clone()
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def gather(local: Tensor) -> Tensor:
    return _Gather.apply(local) if dist.is_initialized() and dist.get_world_size() > 1 else local


def nt_xent(
    views: Tensor, person: Tensor, group: Tensor, real: Tensor, temperature: float, denominator: str = "all"
) -> Tensor:
    """NT-Xent (Eq. 9) on [B, 2, E] embeddings, against every worker's scans: -> [B].

    A scan's negatives are the `real` scans (not padding) of its own group and of other people.
    With the `denominator` "negatives" this is Eq. 23, and a scan that has none has no loss.
    """
    views = F.normalize(views, dim=2)
    people, groups, reals = gather(torch.stack([person, group, real.long()], dim=1)).unbind(1)
    negative = (person.unsqueeze(1) != people) & (group.unsqueeze(1) == groups) & reals.bool()
    others = torch.einsum("bve,cwe->bvcw", views, gather(views)).masked_fill(
        ~negative[:, None, :, None], -torch.inf
    )
    positive = (views * views.flip(1)).sum(dim=2, keepdim=True)
    if denominator == "negatives":
        contrasted = negative.any(dim=1)
        others = others.flatten(2).where(contrasted.view(-1, 1, 1), 0)
        return ((others / temperature).logsumexp(dim=2) - positive[..., 0] / temperature).mean(
            dim=1
        ) * contrasted
    logits = torch.cat([positive, others.flatten(2)], dim=2) / temperature
    return -logits.log_softmax(dim=2)[..., 0].mean(dim=1)


class Contrast(nn.Module):
    def __init__(self, config: NodeEncoderConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, encoder: NodeEncoder, batch: GraphBatch, whole: View) -> dict[str, Tensor]:
        """Each scan's `views`: the [B, 2, E] embeddings of two augmentations."""
        settings, guidance = self.config.gcl, self.config.objective.guidance
        # Without guidance the scores make no difference, so the kernel need not be formed.
        energy, connectivity = batch.present.float(), whole.structure.adjacency
        if guidance:
            energy = diffusion_energy(whole.kernel, batch.matrix)
            connectivity = diffused_adjacency(whole.kernel, connectivity)
        node_drop = drop_probability(energy, batch.present, settings.node_drop, guidance)
        link_drop = drop_probability(*whole.structure.scores(connectivity), settings.edge_drop, guidance)

        kept, links = [], []
        for name in ("first", "second"):
            noise = Noise(batch.extras["key"]).stream(name)
            kept.append(drop_regions(node_drop, batch.present, noise.stream("regions")))
            links.append(whole.structure.thinned(kept[-1], link_drop, noise.stream("links")).links)
        # Both views (Eq. 19) are encoded as one batch, from the same projected rows.
        both = replace(whole, present=torch.cat(kept), structure=type(whole.structure)(torch.cat(links)))
        nodes = encoder.encode(both, encoder.project(whole).repeat(2, 1, 1))
        twice = settings.diffuse_twice and encoder.readout.kind == "diffusion"  # Eq. 22
        embeddings = [
            diffusion_readout(some, whole.kernel, own, times=2) if twice else encoder.pool(some, whole, own)
            for some, own in zip(nodes.chunk(2), kept, strict=True)
        ]
        return {"views": torch.stack(embeddings, dim=1)}

    def loss(self, views: Tensor, batch: GraphBatch) -> Tensor:
        person, group, weight = (batch.extras[name] for name in ("person", "group", "weight"))
        settings = self.config.gcl
        return nt_xent(views, person, group, weight > 0, settings.temperature, settings.denominator)
