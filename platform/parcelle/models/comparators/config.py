"""The settings of each comparator."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from parcelle.core.config import Section, Share, Unread
from parcelle.graph.config import DensityConfig, Hops, KernelConfig, Time
from parcelle.models.autoencoder.config import CoarseConfig, GraphLevelConfig
from parcelle.models.config import ModelConfig, RowsConfig, require_heads
from parcelle.models.diffusion.config import MaskConfig


class Size(ModelConfig):
    width: PositiveInt = 96
    layers: PositiveInt = 3
    dropout: Share = 0.0


class BrainGNNConfig(RowsConfig):
    class Pooling(Size):
        edges: Literal["features", "partial"] = "features"
        """Edges are the strongest of the input's `features` or, as in BrainGNN's paper, of `partial` correlations."""
        top_k_weight: NonNegativeFloat = 0.1
        """The weight of the loss that separates the scores of kept and dropped regions."""
        consistency_weight: NonNegativeFloat = 0.1
        """The weight of the loss that makes a class's scans keep the same regions."""

    graph: DensityConfig = DensityConfig()
    model: Pooling = Pooling()

    @model_validator(mode="after")
    def _has_correlations(self) -> Self:
        if self.model.edges == "partial" and (self.input.features != "pearson" or self.input.standardise):
            raise ValueError(
                "model.edges=partial is computed from plain correlations. With other input.features or "
                "input.standardise, set model.edges=features."
            )
        return self


class BrainNetTFConfig(RowsConfig):
    class Attention(Size):
        design: Literal["compact", "authors"] = "compact"
        """The `authors`' network, or a `compact` one of `model.width` that has no perceptron in its readout."""
        heads: PositiveInt = 3
        feed_forward: PositiveInt = 1024
        """The hidden width of each layer's feed-forward network."""
        clusters: PositiveInt = 100
        """The most clusters in the readout. There are no more than the atlas has regions."""

        def unread(self) -> Unread:
            keys = ("width",) if self.design == "authors" else ("feed_forward", "clusters")
            return dict.fromkeys(keys, ("model.design",))

    model: Attention = Attention()

    @property
    def tuning_rate(self) -> float:
        """The authors' own. At ten times that, their post-norm layers hardly learn."""
        return 1e-4 if self.model.design == "authors" else super().tuning_rate

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.model.design == "compact":
            require_heads(self.model, "model")
        return self


class Pooled(Size):
    readout: Literal["diffusion", "mean", "max", "attention", "regions"] = "diffusion"


class GDCConfig(RowsConfig):
    graph: KernelConfig = KernelConfig()
    model: Pooled = Pooled()


class AdaptiveGDCConfig(RowsConfig):
    class Heat(DensityConfig):
        hops: Hops = 8
        time: Time = 2.0

    graph: Heat = Heat()
    model: Pooled = Pooled()


class EncoderSize(Section):
    layers: PositiveInt = 4
    width: PositiveInt = 48


class Convolutional(CoarseConfig):
    class Layers(EncoderSize):
        own_state: bool = True
        """Each convolution also sees a region's own state, and adds to it. False is a plain GCN."""

    encoder: Layers = Layers()


class GraphMAEConfig(GraphLevelConfig):
    autoencoder: Convolutional = Convolutional()
    gmae: MaskConfig = MaskConfig()


class Perceptron(Section):
    feed_forward: PositiveInt = 128


class Factors(Section):
    width: PositiveInt = 32


class GAE(Convolutional):
    decoder: Perceptron = Perceptron()


class GAEConfig(GraphLevelConfig):
    autoencoder: GAE = GAE()


class Graphite(Convolutional):
    decoder: Factors = Factors()


class GraphiteConfig(GraphLevelConfig):
    autoencoder: Graphite = Graphite()


class Gate(CoarseConfig):
    class Decoder(Perceptron, Factors):
        pass

    decoder: Decoder = Decoder()

    def unread(self) -> Unread:
        return dict.fromkeys(("nodes", "gradients", "align"), ("model.encoder",))


class GateConfig(GraphLevelConfig):
    autoencoder: Gate = Gate()


class Grale(CoarseConfig):
    class Blocks(EncoderSize):
        heads: PositiveInt = 4

    class DecoderBlocks(Blocks):
        layers: PositiveInt = 2
        width: PositiveInt = 32

    encoder: Blocks = Blocks()
    decoder: DecoderBlocks = DecoderBlocks()

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        for name in ("encoder", "decoder"):
            require_heads(getattr(self, name), f"autoencoder.{name}")
        return self


class GraleConfig(GraphLevelConfig):
    autoencoder: Grale = Grale()


CONFIGS = {
    "braingnn": BrainGNNConfig,
    "brainnettf": BrainNetTFConfig,
    "gdc": GDCConfig,
    "adaptive_gdc": AdaptiveGDCConfig,
    "gae": GAEConfig,
    "graphite": GraphiteConfig,
    "grale": GraleConfig,
    "gate": GateConfig,
    "graphmae": GraphMAEConfig,
}
