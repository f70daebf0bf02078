"""Node features from the rows of a connectivity matrix: Pearson, its tangent map or its logarithm.

Where people were scanned on two atlases, fitting also refines the projection of the coarser atlas. Two views of
one scan show how regions correspond better than their overlap does.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from parcelle.atlases.anchors import anchor_modes
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.geometry import soft_polar_factor
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.connectome.matrix_functions import TangentSpace, log_connectivity
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.config import InputConfig, RowsConfig
from parcelle.models.placement import MODES
from parcelle.models.preprocessor import Preprocessor

_SCANS_FOR_SCALE = 64
_SCANS_TO_STANDARDISE = 1024
_POOLED_SCANS = 10
"""A connection's variance is drawn towards that of all connections, as if by this many more scans."""


class ConnectivityRows(Preprocessor[RowsConfig]):
    """Its `arrays` depend on the config and the atlas:

    - An atlas that is placed on the anchors has its `projection` and `centres`.
    - Where statistics are needed, there is the `mean` Pearson matrix, and a `centre` and `scale` that give features
      a mean square of 1. With `input.standardise`, each connection has its own centre and scale.
    - Without statistics, each scan is scaled by its own size, and nothing of the training scans is kept.
    """

    @classmethod
    def unfitted(cls, config: RowsConfig, atlas: Atlas) -> Self | None:
        placement = _placement(config, atlas)
        return cls(config, atlas, placement) if placement and not config.input.needs_reference else None

    @classmethod
    def fit(cls, config: RowsConfig, scans: Selection) -> Self:
        (atlas,) = scans.atlases.values()
        if from_geometry := cls.unfitted(config, atlas):
            return from_geometry
        if not (config.reads_mean or config.input.needs_reference):
            return cls(config, atlas, {"regions": np.arange(atlas.regions)})
        return cls(config, atlas, cls._with_statistics(config, scans).arrays | _placement(config, atlas))

    @classmethod
    def fit_all(cls, config: RowsConfig, scans: Selection, known: Mapping[str, Any]) -> dict[str, Self]:
        fitted = super().fit_all(config, scans, known)
        if config.train.epochs:
            align_atlases(fitted, known, scans)
        return fitted

    def unlearned(self) -> Self:
        by_geometry = _placement(self.config, self.atlas) if self.placed else {}
        return type(self)(self.config, self.atlas, self.arrays | by_geometry)

    @classmethod
    def _with_statistics(cls, config: RowsConfig, scans: Selection) -> Self:
        (atlas,) = scans.atlases.values()
        raw = cls(config, atlas, {"mean": mean_connectome(scans), "centre": np.zeros(1), "scale": np.ones(1)})
        most = _SCANS_TO_STANDARDISE if config.input.standardise else _SCANS_FOR_SCALE
        sample = scans[np.arange(len(scans)) % max(len(scans) // most, 1) == 0]

        def moments(block: Selection) -> np.ndarray:
            features = raw.read(block)
            values = features["triangle"].astype(float)
            return np.array(
                [each.sum(axis=0) for each in (present_pairs(features["present"]), values, values**2)]
            )

        count, total, squares = reduce(np.add, (each for _, each in sample.map("Scales", moments)))
        centre, variance = np.zeros(1), np.array([squares.sum() / count.sum()])
        if config.input.standardise:
            centre = total / np.maximum(count, 1)
            scatter = squares - centre * total
            variance = (scatter + _POOLED_SCANS * scatter.sum() / count.sum()) / (count + _POOLED_SCANS)
        # A single training scan equals the mean, so its variance is zero.
        scale = np.where(variance > 1e-8, variance, 1.0) ** -0.5
        return cls(config, atlas, raw.arrays | {"centre": centre.astype("f4"), "scale": scale.astype("f4")})

    @property
    def settings(self) -> InputConfig:
        return self.config.input

    @cached_property
    def _tangent(self) -> TangentSpace:
        return TangentSpace(self.arrays["mean"], self.settings.shrinkage)

    def transform(self, scans: Connectomes) -> Features:
        triangles, pairs = scans.triangles, present_pairs(scans.present)
        if self.settings.features == "tangent":
            triangles = self._tangent(triangles, scans.present)
        elif self.settings.features == "log":
            triangles = log_connectivity(triangles, scans.present)
        if "scale" in self.arrays:
            scaled = np.subtract(triangles, self.arrays["centre"], dtype=np.float32)
            scaled *= self.arrays["scale"]
        else:
            squares = np.einsum("be,be->b", triangles, triangles) / pairs.sum(axis=1).clip(1)
            scaled = triangles * (squares.clip(1e-12) ** -0.5).astype(np.float32)[:, None]
        scaled *= pairs
        return {"triangle": scaled, "present": scans.present}


def _placement(config: RowsConfig, atlas: Atlas) -> dict[str, np.ndarray]:
    geometry = atlas.trusted_geometry if config.shares_weights else None
    return {"projection": geometry.projection, "centres": geometry.centres} if geometry else {}


FEWEST_PAIRS = 50
"""The fewest recordings on both atlases from which one is aligned to the other."""
_MOST_VALUES = 40_000_000
"""The most entries of the finer atlas's matrices to align on. More scans hardly change the projection."""
_SOFTENING = 0.03
_COVERED = 0.1
_KEYS = ["person", "acquisition"]

logger = logging.getLogger(__name__)


def align_atlases(
    fitted: Mapping[str, Preprocessor[Any]], known: Mapping[str, Any], scans: Selection
) -> None:
    """Refine the projection of each newly `fitted` atlas, from scans that are also on a finer atlas.

    Atlases are taken from finest to coarsest. Each is aligned to one that is `known` or was taken before it.
    """
    finished = [each for name, each in known.items() if each.placed and name in scans.atlases]
    for own in sorted(
        (each for each in fitted.values() if each.placed), key=lambda each: -each.atlas.regions
    ):
        # A coarser partner would cost this atlas its detail.
        finer = [each for each in finished if each.atlas.regions >= own.atlas.regions]
        options = [(_pairs(scans, own.atlas.name, each.atlas.name), each) for each in finer]
        enough = [each for each in options if len(each[0]) >= FEWEST_PAIRS]
        if enough:
            pairs, partner = max(enough, key=lambda each: len(each[0]) * each[1].atlas.regions)
            logger.info(
                "Aligning %s to %s, from %d scans on both.", own.atlas.name, partner.atlas.name, len(pairs)
            )
            own.arrays["projection"] = _aligned(own, partner, scans, pairs)
        finished.append(own)


def _pairs(scans: Selection, own: str, partner: str) -> pd.DataFrame:
    """The row labels of each recording's scans on both atlases."""
    first, second = (
        scans.on(name).scans[_KEYS].drop_duplicates().reset_index(names=role)
        for role, name in (("own", own), ("partner", partner))
    )
    return first.merge(second, on=_KEYS)


def _aligned(
    own: Preprocessor[Any], partner: Preprocessor[Any], scans: Selection, pairs: pd.DataFrame
) -> np.ndarray:
    """One Procrustes step from the geometric projection P, so that a scan's two views agree on the anchors.

    Let X and Y be a scan's departures from the mean on this atlas and on the partner, whose projection is Q. The
    new P is the polar factor of Σ Q Y Qᵀ P X.
    """
    ours, theirs = own.arrays["projection"], partner.arrays["projection"]
    pairs = pairs.iloc[:: len(pairs) * partner.atlas.regions**2 // _MOST_VALUES + 1]

    def centred(preprocessor: Preprocessor[Any], rows: pd.Series) -> np.ndarray:
        blocks = replace(scans, scans=scans.scans.loc[rows]).map("Alignment", preprocessor.read)
        triangles = np.concatenate([features["triangle"] for _, features in blocks])
        for cohort in pairs.groupby(scans.scans.loc[rows, "cohort"].to_numpy()).indices.values():
            triangles[cohort] -= triangles[cohort].mean(axis=0)
        return unpack(triangles, diagonal=0)

    own_view, partner_view = centred(own, pairs["own"]), centred(partner, pairs["partner"])
    carried = (theirs.T @ ours) @ own_view
    agreement = partner_view.reshape(-1, len(theirs.T)).T @ carried.reshape(-1, len(ours.T))
    covered = np.square(theirs).sum(axis=1, keepdims=True) > _COVERED
    modes = anchor_modes()[:MODES]
    return np.where(covered, modes.T @ soft_polar_factor(modes @ theirs @ agreement, _SOFTENING), ours)
