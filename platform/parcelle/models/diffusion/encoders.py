"""Encoders that give each region an embedding, on graphs and on hypergraphs.

`NodeEncoder` owns the views of a scan, the input and the readout. Its subclasses give the layers in between: the
diffusion paper's two transformers, or a plug-in's PyTorch Geometric module.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from parcelle.atlases.anchors import ANCHORS, anchor_modes
from parcelle.graph.batch import GraphBatch
from parcelle.graph.config import GraphConfig
from parcelle.graph.cpu import eager_on_cpu
from parcelle.graph.diffusion import diffusion_kernel
from parcelle.graph.structures import STRUCTURES, Structure, build_structure, once, restrict, take_block
from parcelle.models.base import Encoder, Fitted, PerAtlas
from parcelle.models.diffusion.config import NodeEncoderConfig, NodesConfig, TransformerConfig
from parcelle.models.layers import Readout, SelfAttention
from parcelle.models.placement import Placement, unit_scale, unplaced_atlases

_NEARLY_ALL = 0.95
"""With more of the regions present than this share, leaving out the others costs more than it saves."""
_SCANS_OF_ONE_SIZE = 16


@dataclass(frozen=True)
class View:
    """What the encoder is shown of a batch: whole scans, or scans with regions masked or dropped."""

    atlas: str
    features: Tensor
    present: Tensor
    structure: Structure
    config: GraphConfig

    @once
    def kernel(self) -> Tensor:
        return diffusion_kernel(self.structure, self.config)


class Input(nn.Module):
    """The input layer: a projection of each row, and a learned embedding of each region's identity."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(size, width, bias=False)
        # Orthogonal, so that no direction of the input is favoured before training.
        nn.init.orthogonal_(self.project.weight)
        self.identity = nn.Parameter(0.02 * torch.randn(size, width))


class Template(nn.Module):
    """The typical graph of an atlas, from which a masked region takes its links."""

    links: Tensor
    """[1, N, N]: the links of the mean training scan or, for an atlas with geometry, those of nearby regions."""

    def __init__(self, arrays: Mapping[str, np.ndarray], graph: GraphConfig) -> None:
        super().__init__()
        if "centres" in arrays:
            centres = torch.tensor(arrays["centres"])
            folded = torch.cat([centres[:, :1].abs(), centres[:, 1:]], dim=1)  # Mirror images count as near.
            usual = -torch.cdist(folded, folded)
        else:
            usual = torch.tensor(arrays["mean"], dtype=torch.float32)
        template = STRUCTURES[graph.structure].build(
            usual[None], torch.ones(1, len(usual), dtype=torch.bool), graph
        )
        self.register_buffer("links", template.links, persistent=False)


class NodeEncoder(Encoder):
    """An encoder with an embedding for each region. A subclass applies its `layers` in `mix`."""

    def __init__(self, config: NodeEncoderConfig, fitted: Fitted, layers: nn.Module) -> None:
        super().__init__()
        model = config.model
        self.config, self.layers = config, layers
        self.norm = nn.LayerNorm(model.width)
        self.readout = Readout(model.readout, model.width)
        self.templates = PerAtlas({atlas: Template(arrays, config.graph) for atlas, arrays in fitted.items()})
        own = unplaced_atlases(fitted)
        self.inputs = PerAtlas({atlas: Input(len(own[atlas]["mean"]), model.width) for atlas in own})
        self.placement = Placement(fitted)
        if self.placement.in_use:
            self.shared_input = Input(ANCHORS, model.width)
            self.shared_input.project.weight.data[:ANCHORS] = torch.tensor(anchor_modes()[: model.width])

    def mix(self, view: View, nodes: Tensor) -> Tensor:
        """[B, N, D] -> [B, N, D]."""
        raise NotImplementedError

    def encode(self, view: View, projected: Tensor) -> Tensor:
        """Node embeddings Z (Eq. 6): -> [B, N, D]."""
        return self.norm(self.mix(view, projected + self._input(view.atlas)[1]))

    def view(self, batch: GraphBatch) -> View:
        """Each scan with nothing hidden."""
        graph = self.config.graph
        structure = build_structure(batch.matrix, batch.present, graph)
        return View(batch.atlas, batch.matrix, batch.present, structure, graph)

    def masked_view(self, batch: GraphBatch, hidden: Tensor) -> View:
        """Each scan without the rows and columns of its [B, N] `hidden` regions.

        Links are chosen after hiding, or they would give the answer away. Hidden regions take theirs
        from the atlas's template.
        """
        graph, visible = self.config.graph, batch.present & ~hidden
        kind, features = STRUCTURES[graph.structure], restrict(batch.matrix, visible)
        template = kind(self.templates[batch.atlas].links)
        structure = build_structure(features, visible, graph).completed(template, hidden, batch.present)
        return View(batch.atlas, features, batch.present, structure, graph)

    def project(self, view: View, hidden: Tensor | None = None) -> Tensor:
        """Project the rows to [B, N, D], zero the [B, N] `hidden` ones, and diffuse if configured (Eq. 14 and 24).

        K (X W) costs less than (K X) W.
        """
        nodes = view.features @ self._input(view.atlas)[0]
        if hidden is not None:
            nodes = nodes * ~hidden.unsqueeze(2)
        return view.kernel @ nodes if self.config.model.diffuse_input else nodes

    def pool(self, nodes: Tensor, whole: View, present: Tensor) -> Tensor:
        if self.readout.kind == "regions" and whole.atlas in self.placement:  # P Z, which keeps anatomy.
            to_modes = self.placement.modes @ self.placement[whole.atlas]
            return unit_scale((to_modes @ (nodes * present.unsqueeze(2))).flatten(1))
        return self.readout(nodes, whole.kernel if self.readout.kind == "diffusion" else None, present)

    def embed(self, batch: GraphBatch) -> Tensor:
        view = self.view(batch)
        return self.pool(self.encode(view, self.project(view)), view, view.present)

    def _input(self, atlas: str) -> tuple[Tensor, Tensor]:
        """W and the regions' identities, [N, D] each. On the anchors, a token is a row of X Pᵀ."""
        if atlas not in self.placement:
            return self.inputs[atlas].project.weight.T, self.inputs[atlas].identity
        shared, regions = self.shared_input, self.placement[atlas].T
        return regions @ shared.project.weight.T, regions @ shared.identity


class GraphTransformerLayer(nn.Module):
    """Convolution added to self-attention, then a feed-forward network, each on normalised input."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads)
        self.convolution = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )
        self.dropout = nn.Dropout(dropout)

    def start_at_zero(self) -> None:
        """Let the layer pass its input on, so that the untrained network is the linear model."""
        for last in (self.attention.out, self.convolution, self.feed_forward[-1]):
            for parameter in last.parameters():
                nn.init.zeros_(parameter)

    def forward(self, nodes: Tensor, operator: Tensor, bias: Tensor) -> Tensor:
        normed = self.norm(nodes)
        mixed = torch.baddbmm(self.attention(normed, bias), operator, self.convolution(normed))
        nodes = nodes + self.dropout(mixed)
        # As plain rows: changing a view in place would cost autograd a copy.
        return nodes + self.dropout(self.feed_forward(nodes.flatten(0, 1))).view_as(nodes)


class GraphTransformer(NodeEncoder):
    """The diffusion paper's encoder: layers of graph convolution and self-attention."""

    def __init__(self, config: TransformerConfig, fitted: Fitted) -> None:
        model = config.model
        layers = (GraphTransformerLayer(model.width, model.heads, model.dropout) for _ in range(model.layers))
        super().__init__(config, fitted, nn.ModuleList(layers))
        if self.placement.in_use:
            for layer in self.layers.children():
                cast(GraphTransformerLayer, layer).start_at_zero()

    def mix(self, view: View, nodes: Tensor) -> Tensor:
        operator, bias = self.mixing(view)
        if not eager_on_cpu(nodes) or view.present.float().mean() > _NEARLY_ALL:
            return self._through_layers(nodes, operator, bias)
        # Compute only the regions that the view has kept, for scans of similar counts together.
        regions = view.present.shape[1]
        counts, kept_first = view.present.sum(dim=1), (~view.present).argsort(dim=1, stable=True)
        parts = [
            (some, kept_first[some, : counts[some[-1]]])
            for some in counts.argsort(stable=True).split(_SCANS_OF_ONE_SIZE)
        ]
        places = torch.cat([(regions * some.unsqueeze(1) + kept).flatten() for some, kept in parts])
        pieces = nodes.flatten(0, 1).index_select(0, places).split([kept.numel() for _, kept in parts])
        mixed = [
            self._through_layers(
                piece.unflatten(0, kept.shape),
                take_block(operator[some], kept),
                take_block(bias[some, 0], kept)[:, None],
            ).flatten(0, 1)
            for piece, (some, kept) in zip(pieces, parts, strict=True)
        ]
        return nodes.flatten(0, 1).index_copy(0, places, torch.cat(mixed)).view_as(nodes)

    def _through_layers(self, nodes: Tensor, operator: Tensor, bias: Tensor) -> Tensor:
        with self.mixed_precision(nodes.device):
            for layer in self.layers.children():
                nodes = layer(nodes, operator, bias)
        return nodes

    def mixing(self, view: View) -> tuple[Tensor, Tensor]:
        """The convolution's operator, and the bias on attention logits."""
        return view.structure.propagation, view.present.float().log()[:, None, None, :]


class GraphDiffusionTransformer(GraphTransformer):
    """GDT: the kernel inside attention, which weighs each pair by K, and in place of the one-hop operator."""

    def mixing(self, view: View) -> tuple[Tensor, Tensor]:
        kernel = view.kernel / view.kernel.sum(dim=2, keepdim=True)
        # The floor lets attention reach regions that diffusion does not.
        prior = (kernel + 0.1 / view.present.sum(dim=1).view(-1, 1, 1)).log_()
        return kernel, (prior + view.present.float().log().unsqueeze(1)).unsqueeze(1)


class PygEncoder(NodeEncoder):
    """An ordinary PyTorch Geometric module as the layers.

    It is called with `x`, `edge_index` and `edge_weight` of the whole batch, as one graph.
    """

    def __init__(self, module: Callable[..., nn.Module], config: NodeEncoderConfig, fitted: Fitted) -> None:
        width, options = config.model.width, config.model.model_dump(exclude=set(NodesConfig.model_fields))
        super().__init__(config, fitted, module(width, width, **options))

    def mix(self, view: View, nodes: Tensor) -> Tensor:
        from torch_geometric.utils import dense_to_sparse

        # GCL has two views of each scan. A masked region's connections are hidden, so its links get weight 1.
        strength = view.features.abs().repeat(len(nodes) // len(view.features), 1, 1)
        edge_index, edge_weight = dense_to_sparse(
            view.structure.adjacency * strength.where(strength > 0, 1.0)
        )
        return self.layers(nodes.flatten(0, 1), edge_index, edge_weight).view_as(nodes)
