"""The settings of the geometry paper's autoencoder. The defaults are its Appendix C for resting scans."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from parcelle.core.config import Section, Unread
from parcelle.models.config import PretrainConfig, require_heads


class EncoderConfig(Section):
    layers: PositiveInt = 4
    """The encoder's number of layers."""
    width: PositiveInt = 48
    """The length of a region's embedding."""
    heads: PositiveInt = 4
    """The encoder's attention heads."""
    feed_forward: PositiveInt = 64
    """The hidden width of its feed-forward blocks."""
    edge_conditioning: bool = True
    """Whether attention reads the edges. `false` is plain self-attention."""
    edge_width: PositiveInt = 2
    """The length of an edge's embedding."""
    edge_feed_forward: PositiveInt = 16
    """The hidden width of the edges' feed-forward blocks."""

    def unread(self) -> Unread:
        keys = () if self.edge_conditioning else ("edge_width", "edge_feed_forward")
        return dict.fromkeys(keys, ("autoencoder.encoder.edge_conditioning",))


class DecoderConfig(Section):
    memory: bool = True
    """Whether the decoder attends to a learned memory. `false` is a single MLP."""
    layers: PositiveInt = 2
    """The decoder's number of layers."""
    width: PositiveInt = 32
    """The decoder's width."""
    heads: PositiveInt = 4
    """The decoder's attention heads."""
    feed_forward: PositiveInt = 128
    """The hidden width of its feed-forward blocks."""
    memory_width: PositiveInt = 32
    """The width of the memory."""
    region_width: PositiveInt = 32
    """The length of a decoded region's embedding."""
    edge_feed_forward: PositiveInt = 64
    """The hidden width of the network that predicts edges."""

    def unread(self) -> Unread:
        keys = () if self.memory else type(self).model_fields.keys() - {"memory", "feed_forward"}
        return dict.fromkeys(keys, ("autoencoder.decoder.memory",))


class DynamicsConfig(Section):
    enabled: bool = False
    """Also encode and decode the time series, with GRUs."""
    width: PositiveInt = 128
    """The GRUs' width."""
    rank: PositiveInt = 8
    """The rank of the GRU decoder."""
    weight: NonNegativeFloat = 1.0
    """The weight of the series' loss."""
    tr: Annotated[float, Field(ge=0.05, le=20)] | None = None
    """All series are resampled to this many seconds a volume. Unset, it is the commonest."""
    volumes: Annotated[int, Field(ge=10, le=10_000)] | None = None
    """Series are cut to this length, though not for their matrices. Unset, it is the longest in training."""

    def unread(self) -> Unread:
        keys = () if self.enabled else type(self).model_fields.keys() - {"enabled"}
        return dict.fromkeys(keys, ("autoencoder.dynamics.enabled",))


class LatentDiffusionConfig(Section):
    epochs: NonNegativeInt = 1000
    """Epochs for the generator. 0 fits none."""
    patience: PositiveInt = 150
    """Epochs without improvement before the generator stops."""
    batch_size: PositiveInt = 128
    """The generator's batch size."""
    learning_rate: PositiveFloat = 1e-3
    """The generator's learning rate."""
    steps: Annotated[int, Field(ge=100, le=10_000)] = 1000
    """The number of denoising steps."""
    residual_components: Annotated[int, Field(ge=0, le=256)] = 0
    """Principal directions of the residual to keep, at most one for every eight scans. They can identify people."""
    blur: NonNegativeFloat = 2.0
    """Noise that hides the training people, in standard errors. 0 is more lifelike and less private."""


class CoarseConfig(Section):
    """What the autoencoder shares with its comparators."""

    regions: Annotated[int, Field(ge=4)] | None = 64
    """Merge the atlas into this many regions. `null`, or an atlas with fewer, merges nothing."""
    nodes: Literal["gradients", "measures", "constant"] = "gradients"
    """The node features. `measures` are seven graph measures, and `constant` leaves only the edges."""
    gradients: Annotated[int, Field(ge=2, le=200)] = 10
    """The number of connectivity gradients."""
    align: bool = True
    """Align each scan's gradients to a template, by Procrustes."""
    latents: Annotated[int, Field(ge=1, le=256)] = 16
    """The length of the latent vector."""

    def unread(self) -> Unread:
        return {} if self.nodes == "gradients" else {"align": ("autoencoder.nodes",)}


class AutoencoderConfig(CoarseConfig):
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The networks' dropout rate."""
    factors: bool = False
    """Fit a linear factor model first. The networks then learn what it leaves."""
    factor_scores: Literal["pearson", "tangent"] = "pearson"
    """The features whose principal components the latent starts from."""
    factor_ridge: NonNegativeFloat = 1.0
    """The penalty on the factor model's loadings."""
    carry_to: str | None = None
    """An atlas of the scans. Those on other atlases are carried to its regions and mean, and train its weights."""
    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    dynamics: DynamicsConfig = DynamicsConfig()
    diffusion: LatentDiffusionConfig = LatentDiffusionConfig()

    def unread(self) -> Unread:
        return super().unread() | ({} if self.factors else {"factor_ridge": ("autoencoder.factors",)})

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name in ("encoder", "decoder"):
            require_heads(getattr(self, name), f"autoencoder.{name}")
        if self.factor_scores == "tangent" and not self.factors:
            raise ValueError("autoencoder.factor_scores=tangent needs autoencoder.factors=true.")
        if self.carry_to and self.dynamics.enabled:
            raise ValueError("autoencoder.carry_to carries matrices alone, so turn autoencoder.dynamics off.")
        return self


class GraphLevelConfig(PretrainConfig):
    """For models that give each scan one latent vector, from a coarse matrix."""

    autoencoder: CoarseConfig = CoarseConfig()

    def ties_weights(self, key: str) -> bool:
        return key.startswith(("model.", "autoencoder."))


class ReconstructionConfig(GraphLevelConfig):
    autoencoder: AutoencoderConfig = AutoencoderConfig()


CONFIGS = {"autoencoder": ReconstructionConfig}
