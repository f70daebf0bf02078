"""The fitted step from one atlas's scans to a model's input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.config import PretrainConfig

Config = TypeVar("Config", bound=PretrainConfig)


class Preprocessor(ABC, Generic[Config]):
    """Turns one atlas's scans into model input. All that it learned is in `arrays`, which a bundle stores."""

    def __init__(self, config: Config, atlas: Atlas, arrays: Mapping[str, np.ndarray]) -> None:
        self.config = config
        self.atlas = atlas
        self.arrays = dict(arrays)

    @classmethod
    @abstractmethod
    def fit(cls, config: Config, scans: Selection) -> Self:
        """Learn from training scans on one atlas, a block at a time."""

    @classmethod
    def fit_all(cls, config: Config, scans: Selection, known: Mapping[str, Any]) -> dict[str, Self]:
        """Fit one for each atlas of a pretraining run, except the `known` ones, which keep theirs."""
        return {atlas: cls.fit(config, scans.on(atlas)) for atlas in scans.atlases if atlas not in known}

    @classmethod
    def unfitted(cls, config: Config, atlas: Atlas) -> Self | None:
        """A preprocessor from the atlas's geometry alone, or None if it would have to be fitted on scans."""
        return None

    def unlearned(self) -> Self:
        """A copy that keeps nothing learned from scans but a mean and a scale, for the untrained control."""
        return self

    @property
    def placed(self) -> bool:
        """Whether the atlas goes through the anchors, and so through weights that all atlases share."""
        return "projection" in self.arrays

    @property
    def mean(self) -> np.ndarray | None:
        """The mean Pearson matrix of the training scans, if it is kept."""
        mean = self.arrays.get("mean")
        return mean if mean is not None and mean.shape == (self.atlas.regions,) * 2 else None

    @abstractmethod
    def transform(self, scans: Connectomes) -> Features:
        """The features of scans whose regions are in the order of `atlas`.

        A scan's features depend on that scan alone, and all scans' have the same shape.
        """

    @property
    @abstractmethod
    def settings(self) -> Any:
        """The part of the config that `transform` uses. With `arrays`, it keys the feature cache."""

    @property
    def needs_series(self) -> bool:
        return False

    def __call__(self, scans: Connectomes) -> Features:
        return self.transform(scans.aligned_to(self.atlas))

    @classmethod
    def for_training(cls, scans: Selection, learned: np.ndarray, fitted: Mapping[str, Any]) -> Selection:
        """A run's scans, with any columns named `_for_…` that `examples` needs. `learned` marks those in `fit_all`."""
        return scans

    def examples(self, block: Selection) -> Features:
        """What pretraining reads. Unlike in `transform`, a scan's features may draw on the rest of its block."""
        return self.read(block)

    def read(self, scans: Selection) -> Features:
        return self(scans.read(series=self.needs_series))
