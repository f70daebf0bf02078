"""The features of a study's units (people, visits or scans): one vector for each unit on each atlas."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import psutil

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import threaded_map
from parcelle.core.storage import local_path
from parcelle.core.wording import examples
from parcelle.corpus.means import tangent_of
from parcelle.corpus.selection import Selection
from parcelle.corpus.shared_tangents import TangentReference
from parcelle.heads.calibration import Validity
from parcelle.heads.linear_score import EMBEDDING, TANGENT, LinearScore
from parcelle.heads.ridge import MOST_EXACT, ExactRidge, IterativeRidge, Ridge
from parcelle.people.groups import Groups
from parcelle.study.study import Study

if TYPE_CHECKING:
    from parcelle.graph.batch import Features
    from parcelle.models.backbone import Backbone


@dataclass(frozen=True)
class Prior:
    """The scores that heads from other cohorts give a feature set's units. They serve as C more features."""

    scores: np.ndarray
    """[units, C]. With a `validity`, the first K are those of a head for the same label."""
    validity: Validity | None
    rule: LinearScore | None
    """The weights that give `scores`."""
    untried: np.ndarray | None = None
    """For each unit of the study, whether that head has never been shown to work on such people or such scans."""


@dataclass(frozen=True)
class FeatureSet:
    """The units that have scans on one atlas, each as the mean of those scans."""

    units: np.ndarray
    vectors: np.ndarray | None
    centre: np.ndarray | None
    """Taken off every vector to keep float32 accurate. Each fit's intercept cancels it, so nothing leaks."""
    gram: np.ndarray | None
    """The vectors' inner products, if there are few enough for the exact solver."""
    prior: Prior | None = None
    reference: TangentReference | None = None
    """Set if the vectors are tangent features."""

    @classmethod
    def of(cls, units: np.ndarray, vectors: np.ndarray) -> "FeatureSet":
        centre = vectors.mean(axis=0, dtype=float).astype(vectors.dtype)
        centred = vectors - centre
        return cls(units, centred, centre, centred @ centred.T if len(units) <= MOST_EXACT else None)

    def slim(self) -> "FeatureSet":
        """A smaller copy, from which a probe gets the same scores, but no weights to save."""
        prior = self.prior and replace(self.prior, rule=None)
        vectors = self.vectors if self.gram is None else None
        return replace(self, vectors=vectors, centre=None, prior=prior, reference=None)

    @property
    def input(self) -> str:
        """Which input of a `LinearScore` the vectors are. Only tangent features and embeddings are ever saved."""
        return TANGENT if self.reference else EMBEDDING

    @property
    def digest(self) -> str:
        """A hash of what decides the scores."""
        values = self.vectors if self.gram is None else self.gram
        return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()

    def scored(self, rule: LinearScore) -> np.ndarray:
        """[units, C]: what these vectors, as they were before centring, contribute to a rule's scores."""
        assert self.vectors is not None and self.centre is not None
        weights = rule.weights[self.input]
        return self.vectors @ weights.astype(self.vectors.dtype) + self.centre.astype(float) @ weights

    def ridge(self, rows: np.ndarray, nuisance: np.ndarray, groups: Groups) -> Ridge:
        """The solver that suits this many training `rows`."""
        if self.vectors is not None and len(rows) > MOST_EXACT:
            return IterativeRidge(self.vectors, rows, nuisance, groups)
        return ExactRidge(self.vectors, rows, nuisance, groups, self.gram)


def check_memory(scans: Selection) -> None:
    """Refuse a study's scans if this machine cannot hold their Pearson and tangent features, and a fold's copy."""
    units = scans.scans.groupby("atlas")["_unit"].nunique()
    sizes = [4 * units[name] * math.comb(atlas.regions, 2) for name, atlas in scans.atlases.items()]
    held = sum(size * (1 + (count > MOST_EXACT)) for size, count in zip(sizes, units, strict=True))
    if (needed := held + max(sizes)) > (total := psutil.virtual_memory().total):
        raise ParcelleError(
            f"The features of {scans.scans['person'].nunique():,} people on {', '.join(units.index)} need "
            f"at least {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f}.",
            "Use a larger one, or choose fewer atlases or people with data.atlases or data.where.",
        )


def unit_means(
    scans: Selection, blocks: Iterable[tuple[Selection, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The units of a study's `scans` on one atlas, and the mean of each one's rows in `blocks`."""
    units, counts = np.unique(scans.scans["_unit"], return_counts=True)
    means = np.empty(0)
    for block, rows in blocks:
        if not means.size:
            means = np.zeros((len(units), *rows.shape[1:]), dtype=rows.dtype)
        for place, row in zip(units.searchsorted(block.scans["_unit"]), rows, strict=True):
            means[place] += row / int(counts[place])
    return units, means


def pearson_features(scans: Selection) -> FeatureSet:
    """Read in this process: there is nothing to compute, so a worker would only add a copy."""
    blocks = threaded_map(lambda block: (block, block.read().triangles), scans.blocks())
    return FeatureSet.of(*unit_means(scans, blocks))


def tangent_features(scans: Selection, atlas: Atlas, mean: np.ndarray) -> FeatureSet:
    """Tangent features at a `mean` Pearson matrix whose regions are in the order of `atlas`."""
    features = FeatureSet.of(
        *unit_means(scans, scans.map("Tangent features", tangent_of(scans, atlas, mean)))
    )
    return replace(features, reference=TangentReference(atlas, mean))


def table_features(study: Study, file: str) -> FeatureSet:
    """Another model's embeddings. Every unit needs one, or it would not be tested on the same people."""
    from parcelle.readers.embeddings import read_embeddings

    vectors, rows = read_embeddings(local_path(file), study.scans.scans)
    found = study.scans[rows >= 0]
    if len(lacking := study.units["subject"].drop(found.scans["_unit"].unique())):
        raise ParcelleError(
            f"{file} has no embedding for {len(lacking)} of those who are scored ({examples(lacking.unique())}).",
            "Add them, or leave them out of every method with data.where.",
        )
    return FeatureSet.of(*unit_means(found, [(found, vectors[rows[rows >= 0]])])).slim()


def embedding_features(scans: Selection, backbones: Sequence["Backbone"]) -> list[FeatureSet]:
    """A feature set for each of several backbones that share their preprocessing, which is done once."""
    from parcelle.training.engines import on_device  # A linear model has no use for torch.

    (atlas,) = scans.atlases
    backbones = [on_device(backbone) for backbone in backbones]

    def embed(_: Selection, features: "Features") -> np.ndarray:
        return np.stack([each.embed_features(atlas, features) for each in backbones], axis=1)

    units, means = unit_means(scans, backbones[0].on_features(scans, embed))
    return [FeatureSet.of(units, means[:, place]) for place in range(len(backbones))]
