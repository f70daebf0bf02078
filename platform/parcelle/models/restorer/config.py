"""The settings of the restorer."""

from typing import Annotated

from pydantic import Field, PositiveInt

from parcelle.core.config import Section
from parcelle.graph.config import GraphConfig
from parcelle.models.config import ModelConfig, PretrainConfig
from parcelle.models.diffusion.config import GuidanceConfig


class RestorerConfig(PretrainConfig):
    class Network(ModelConfig):
        width: Annotated[int, Field(ge=4)] = 24
        """How many numbers the restorer keeps for each connection of a short scan. Its other tasks keep two thirds."""
        layers: PositiveInt = 2
        """The layers of each of the restorer's networks."""

    class Examples(Section):
        hidden: Annotated[float, Field(gt=0, le=0.25)] = 0.12
        """The mean share of regions that are hidden. Each example hides between one region and twice this share."""
        regions: Annotated[int, Field(ge=8, le=256)] = 48
        """How many regions, drawn at random, are in an example of a short scan. Half as many are scored on another
        atlas, and a third as many hidden ones."""
        stretches: Annotated[int, Field(ge=1, le=32)] = 3
        """How many ways each series is cut into a stretch and the rest. Each takes room in the feature cache."""

    model: Network = Network()
    graph: GraphConfig = GraphConfig()
    objective: GuidanceConfig = GuidanceConfig()
    examples: Examples = Examples()

    @property
    def is_large(self) -> bool:
        return self.model.width >= 64

    def ties_weights(self, key: str) -> bool:
        return key.startswith(("model.", "graph."))


CONFIGS = {"restorer": RestorerConfig}
