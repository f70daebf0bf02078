"""Tangent features that several passes over the same scans share, so that each scan is decomposed once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.corpus.connectomes import Connectomes

_MOST_BYTES = 2**28
"""For all atlases together. The features of further scans are computed again."""


@dataclass(frozen=True)
class TangentReference:
    """The mean Pearson matrix at which a tangent space lies, and the atlas that orders its regions."""

    atlas: Atlas
    mean: np.ndarray

    @cached_property
    def space(self) -> TangentSpace:
        return TangentSpace(self.mean)


class TangentFeatures:
    """The tangent map at one reference. It remembers the features of up to `most` scans."""

    def __init__(self, reference: TangentReference, most: int = 0) -> None:
        self.reference, self._most, self._kept = reference, most, dict[tuple[int, str], np.ndarray]()

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's workers get a map that remembers nothing, since they see each scan once."""
        return TangentFeatures, (replace(self.reference),)

    def __call__(self, scans: Connectomes) -> np.ndarray:
        """[B, E], with the regions in the order of the reference."""
        scans = scans.aligned_to(self.reference.atlas)
        return self.reference.space(scans.triangles, scans.present)

    def of_stored(self, rows: pd.DataFrame, read: Callable[[], Connectomes]) -> np.ndarray:
        """The same for some `rows` of a selection, which it does not `read` if it remembers them all."""
        keys = list(zip(rows["_source"].tolist(), rows["_digest"].tolist(), strict=True))
        if all(key in self._kept for key in keys):
            return np.array([self._kept[key] for key in keys])
        features = self(read())
        if len(self._kept) < self._most:
            self._kept.update(zip(keys, features.copy(), strict=True))
        return features


class SharedTangents:
    """For each atlas, the tangent map that a command will need more than once."""

    def __init__(self, maps: Mapping[str, TangentFeatures] | None = None) -> None:
        self._maps = maps or {}

    def at(self, references: Mapping[str, TangentReference]) -> "SharedTangents":
        """Share the maps at these references, and keep the features that are here already."""
        most = _MOST_BYTES // max(sum(2 * each.atlas.regions**2 for each in references.values()), 1)
        return SharedTangents(
            {name: self._find(each) or TangentFeatures(each, most) for name, each in references.items()}
        )

    def map_at(self, reference: TangentReference) -> TangentFeatures:
        return self._find(reference) or TangentFeatures(reference)

    def mean_on(self, atlas: Atlas) -> np.ndarray | None:
        """The shared reference on an atlas, for work that can lie at any."""
        shared = self._maps.get(atlas.name)
        return shared.reference.mean if shared and _same_regions(shared.reference.atlas, atlas) else None

    def _find(self, reference: TangentReference) -> TangentFeatures | None:
        mean = self.mean_on(reference.atlas)
        return (
            self._maps[reference.atlas.name]
            if mean is not None and np.array_equal(mean, reference.mean)
            else None
        )


def _same_regions(first: Atlas, second: Atlas) -> bool:
    return (first.regions, first.labels, first.geometry) == (second.regions, second.labels, second.geometry)
