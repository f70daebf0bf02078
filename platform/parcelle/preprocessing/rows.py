"""Rows of the Pearson or tangent matrix as node features."""

from functools import cached_property
from typing import Self

import numpy as np

from parcelle.batch import Features
from parcelle.config.pretrain import InputConfig, PretrainConfig
from parcelle.connectome.correlation import MeanConnectome, present_pairs
from parcelle.connectome.tangent import TangentSpace
from parcelle.data.connectomes import Connectomes
from parcelle.data.selection import Selection
from parcelle.preprocessing.preprocessor import Preprocessor

_SCANS_FOR_SCALE = 64


def mean_connectome(scans: Selection) -> np.ndarray:
    """The mean Pearson matrix of scans on one atlas, streamed."""
    (atlas,) = scans.atlases.values()
    mean = MeanConnectome(atlas.regions)
    for block in scans.blocks():
        read = block.read()
        mean.add(read.triangles, read.present)
    return mean.matrix()


class ConnectivityRows(Preprocessor):
    """Holds the `mean` Pearson matrix, and the `scale` that gives features a mean square of 1."""

    @classmethod
    def fit(cls, config: PretrainConfig, scans: Selection) -> Self:
        (atlas,) = scans.atlases.values()
        unscaled = cls(config, atlas, {"mean": mean_connectome(scans), "scale": np.ones(1)})
        sample = unscaled.read(scans[np.arange(len(scans)) % max(len(scans) // _SCANS_FOR_SCALE, 1) == 0])
        spread = np.sqrt(
            np.mean(np.square(sample["triangle"][present_pairs(sample["present"])], dtype=float))
        )
        # One scan is its own tangent reference, and has no spread.
        return cls(
            config, atlas, unscaled.arrays | {"scale": np.array([1 / spread if spread > 1e-4 else 1.0])}
        )

    @property
    def settings(self) -> InputConfig:
        return self.config.input

    @cached_property
    def _tangent(self) -> TangentSpace:
        return TangentSpace(self.arrays["mean"], self.settings.shrinkage)

    def transform(self, scans: Connectomes) -> Features:
        triangles = scans.triangles
        if self.settings.features == "tangent":
            triangles = self._tangent(triangles, scans.present)
        return {"triangle": triangles * np.float32(self.arrays["scale"][0]), "present": scans.present}
