"""The settings of the diffusion paper's models. docs/methods.md lists where a default departs from the paper."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from parcelle.core.config import OpenShare, Section, Share, Unread
from parcelle.graph.config import KERNEL_KEYS, GraphConfig
from parcelle.models.config import ModelConfig, RowsConfig, require_heads

KINDS = ("gmae", "gcl", "gcl+gmae", "gcl-then-gmae", "gmae-then-gcl")

Guidance = Annotated[float, Field(ge=0, le=1)]


class GuidanceConfig(Section):
    guidance: Guidance = 0.8
    """How strongly diffusion guides what is dropped or masked, from 0 (at random) to 1."""


class MaskConfig(Section):
    rate: OpenShare = 0.3
    """The share of regions that are masked."""


class LearnedKernelConfig(RowsConfig):
    objective: GuidanceConfig = GuidanceConfig()
    gmae: MaskConfig = MaskConfig()


class AnchorKernelConfig(LearnedKernelConfig):
    class Kernel(ModelConfig):
        rank: Annotated[int, Field(ge=1, le=256)] = 8
        """The rank of `anchor_kernel`'s learned kernel."""
        strength: Annotated[float, Field(ge=0, le=1)] = 0.2
        """The share γ of the kernel's output that `anchor_kernel` subtracts."""

    model: Kernel = Kernel()

    @property
    def shares_weights(self) -> bool:
        return True

    @property
    def reads_mean(self) -> bool:
        return False

    def ties_weights(self, key: str) -> bool:
        return super().ties_weights(key) and key != "model.strength"


class ObjectiveConfig(GuidanceConfig):
    kind: str = "gmae"
    """`gmae` (masking), `gcl` (contrast), `gcl+gmae` (their sum), `gcl-then-gmae` or `gmae-then-gcl` (half of the
    steps each), or a plug-in."""


class MaskedConfig(MaskConfig):
    hide: Literal["region", "row"] = "region"
    """What a mask hides: a region's row, column and links, or as in the paper its `row` alone."""
    node_loss: Literal["mean", "sum"] = "mean"
    """How a masked row's squared errors are joined. The paper's Eq. 27 takes their `sum`."""
    structure_loss: Literal["balanced", "paper"] = "balanced"
    """`paper` is Eq. 28 to 31 as written. `balanced` also scores non-edges, and averages over hyperedges."""
    diffuse_latents: bool = True
    """Diffuse the latents before decoding them."""
    diffuse_target: bool = True
    """Predict the diffused adjacency K A Kᵀ, instead of A."""
    structure_weight: NonNegativeFloat = 0.5
    """The weight η of the edge or hyperedge loss."""

    def unread(self) -> Unread:
        keys = () if self.structure_weight else ("diffuse_target", "structure_loss")
        return dict.fromkeys(keys, ("gmae.structure_weight",))


class ContrastiveConfig(Section):
    node_drop: Share = 0.2
    """The mean share of regions dropped from each view."""
    edge_drop: Share = 0.2
    """The mean share of edges dropped from each view."""
    temperature: PositiveFloat = 0.2
    """The temperature τ of the contrastive loss."""
    negatives: Literal["all", "cohort", "site"] = "all"
    """Where a scan's negatives come from. With `site`, recognising the scanner does not help. A person's own scans
    are never negatives."""
    denominator: Literal["all", "negatives"] = "all"
    """With `negatives`, the positive pair is left out of the loss's denominator, as in the paper's Eq. 23."""
    diffuse_twice: bool = False
    """Diffuse a view's embeddings before the diffusion readout too, as in the paper's Eq. 22."""


class NodesConfig(ModelConfig):
    shared: bool = True
    """Whether atlases with geometry share all weights. If not, each has its own input and output layers."""
    width: PositiveInt = 96
    """The length of a region's embedding."""
    diffuse_input: bool = True
    """Diffuse the node features before encoding them."""
    readout: Literal["diffusion", "mean", "max", "attention", "regions"] = "diffusion"
    """How regions are pooled into a scan's embedding. `regions` keeps them apart."""


class NodeEncoderConfig(RowsConfig):
    """For any encoder that gives each region an embedding: ours, or a plug-in."""

    graph: GraphConfig = GraphConfig()
    model: NodesConfig = NodesConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    gmae: MaskedConfig = MaskedConfig()
    gcl: ContrastiveConfig = ContrastiveConfig()

    @property
    def stages(self) -> list[list[str]]:
        """The objectives that are summed, in each half of the run or in all of it."""
        return [stage.split("+") for stage in self.objective.kind.split("-then-")]

    @property
    def negatives(self) -> str:
        return self.gcl.negatives

    @property
    def shares_weights(self) -> bool:
        return self.model.shared

    def ties_weights(self, key: str) -> bool:
        free = ("model.dropout", "model.diffuse_input", "model.readout")
        return key == "graph.structure" or (super().ties_weights(key) and key not in free)

    def unread(self) -> Unread:
        used = {name for stage in self.stages for name in stage}
        unread: Unread = {name: ("objective.kind",) for name in ("gmae", "gcl") if name not in used}
        if self.objective.kind not in KINDS:
            return unread | {"objective.guidance": ("objective.kind",)}
        if self.model.readout != "diffusion":
            unread["gcl.diffuse_twice"] = ("model.readout",)
        diffusing = {
            "model.encoder": self.model.encoder == "gdt",
            "model.diffuse_input": self.model.diffuse_input,
            "model.readout": self.model.readout == "diffusion",
            "objective.guidance": self.objective.guidance,
        }
        if "gmae" in used:
            diffusing["gmae.diffuse_latents"] = self.gmae.diffuse_latents
            diffusing["gmae.diffuse_target"] = self.gmae.diffuse_target and self.gmae.structure_weight
        if not any(diffusing.values()):
            unread |= {f"graph.{key}": tuple(diffusing) for key in ("kernel", "hops", *KERNEL_KEYS.values())}
        return unread

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        kind, train = self.objective.kind, self.train
        if "gcl" in kind and train.batch_size < 2:
            raise ValueError("GCL contrasts the scans of a batch, so train.batch_size must be 2 or more.")
        if len(self.stages) > 1 and (train.patience or train.schedule == "plateau"):
            raise ValueError(
                f"objective.kind={kind} changes the loss midway, so train.patience and "
                "train.schedule=plateau, which compare losses over time, cannot be used with it."
            )
        return self


class LayersConfig(NodesConfig):
    layers: PositiveInt = 3
    """The number of layers."""
    heads: PositiveInt = 3
    """The number of attention heads."""
    dropout: Share = 0.0
    """Dropout on each residual branch. Above 0, results depend on the number of workers."""

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        return require_heads(self, "model")


class TransformerConfig(NodeEncoderConfig):
    model: LayersConfig = LayersConfig()

    @property
    def is_large(self) -> bool:
        return 12 * self.model.layers * self.model.width**2 >= 1_000_000  # About the weights in its layers.


CONFIGS = {
    "transformer": TransformerConfig,
    "gdt": TransformerConfig,
    "anchor_kernel": AnchorKernelConfig,
    "kernel": LearnedKernelConfig,
}
