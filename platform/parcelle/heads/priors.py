"""Heads that a model brings from other cohorts, as features for a fit on local labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from parcelle.corpus.selection import Selection
from parcelle.heads.feature_sets import FeatureSet, Prior, tangent_features
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.method import Mix
from parcelle.heads.validity import relative
from parcelle.models.backbone import Backbone
from parcelle.study.study import Study
from parcelle.study.target import Target


@dataclass(frozen=True)
class Priors:
    backbone: Backbone
    target: Target
    matching: Head | None
    """The head for the study's own label, which counts most."""
    others: tuple[Head, ...]

    @classmethod
    def of(cls, backbone: Backbone, heads: Iterable[Head], study: Study) -> "Priors | None":
        """Those of `heads` that can score some of the study's scans, or None if none can."""
        usable = [head for head in heads if any(head.on(name, backbone) for name in study.scans.atlases)]
        matching = [head for head in usable if head.target.same_as(study.target)]
        # A network that trains changes its embeddings, on which the other heads' outputs depend.
        others = [
            head for head in usable if not head.target.same_as(study.target) and study.recipe.mode == "probe"
        ]
        if not study.recipe.prior or not (matching or others):
            return None
        return cls(backbone, study.target, matching[-1] if matching else None, tuple(others))

    @property
    def mix(self) -> Mix | None:
        """The matching head's own mix of tangent ridge and network."""
        return next((own.mix for own in self.matching.atlases.values()), None) if self.matching else None

    def start(self, atlas: str) -> np.ndarray | None:
        """The matching head's [E, K] weights on embeddings."""
        own = self._own(atlas)
        return self.ordered(own.network.weights) if own else None

    def for_network(self, atlas: str, embeddings: FeatureSet) -> FeatureSet:
        start = self.start(atlas)
        if not (columns := [*([] if start is None else [start]), *self._other_columns(atlas)]):
            return embeddings
        weights = np.hstack(columns)
        validity = self.matching.validity if self.matching and start is not None else None
        return replace(embeddings, prior=Prior(embeddings.times(weights), validity, weights))

    def for_linear(
        self, scans: Selection, embeddings: FeatureSet | None
    ) -> tuple[Prior | None, FeatureSet | None]:
        """The prior for tangent ridge on one atlas and, if the matching head has a ridge there, its features.

        Without `embeddings`, which a network that trains does not keep, only that ridge is carried over.
        """
        (atlas,) = scans.atlases
        own = self._own(atlas)
        if not (own and own.linear and own.reference is not None and self.matching):
            prior = self.for_network(atlas, embeddings).prior if embeddings else None
            return prior and replace(prior, own=None, embedded=prior.own), None
        tangent = tangent_features(scans, own.atlas, own.reference)
        weights = self.ordered(own.linear.weights)
        if embeddings is None:
            return Prior(tangent.times(weights), self.matching.validity, weights), tangent
        carried = 0 * own.network.weights if own.linear.embedded is None else own.linear.embedded
        whole = own.mix.linear * carried + own.mix.network * own.network.weights
        embedded = np.hstack([self.ordered(whole), *self._other_columns(atlas)])
        weights = np.pad(own.mix.linear * weights, ((0, 0), (0, embedded.shape[1] - weights.shape[1])))
        scores = tangent.times(weights) + embeddings.times(embedded)
        return Prior(scores, self.matching.validity, weights, embedded), tangent

    def reference(self, atlas: str) -> AtlasHead | None:
        """The matching head on this atlas, if `for_linear` takes its tangent space."""
        own = self._own(atlas)
        return own if own and own.linear else None

    def _own(self, atlas: str) -> AtlasHead | None:
        return self.matching.on(atlas, self.backbone) if self.matching else None

    def ordered(self, weights: np.ndarray) -> np.ndarray:
        """The matching head's weights, with its classes in the study's order."""
        assert self.matching
        theirs = [name.casefold() for name in self.matching.target.classes]
        order = [theirs.index(name.casefold()) for name in self.target.classes]
        return relative(weights[:, order]) if order else weights

    def _other_columns(self, atlas: str) -> list[np.ndarray]:
        found = [
            (head, own.network.weights) for head in self.others if (own := head.on(atlas, self.backbone))
        ]
        return [relative(weights)[:, 1:] if head.target.classes else weights for head, weights in found]
