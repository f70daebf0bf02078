"""Apply a frozen head to scans. A scan's scores depend on that scan alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcelle.core.config import overridden, validate
from parcelle.core.errors import ParcelleError
from parcelle.corpus.means import tangent_of
from parcelle.corpus.selection import Selection
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.linear_score import DESIGN, EMBEDDING
from parcelle.models.backbone import Backbone
from parcelle.study.confounds import read_confounds
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.recipe import Recipe
from parcelle.training.engines import on_device

_FREE_KEYS = (
    "data",
    "columns",
    "coding",
    "coding_beside",
    "missing",
    "unit",
    "label.column",
    "label.also",
    "label.others",
    "report.region_names",
)


@dataclass(frozen=True)
class Scored:
    """A block of scans on one atlas, with [B, K] scores."""

    scans: Selection
    embeddings: np.ndarray
    model: np.ndarray
    network: np.ndarray
    linear: np.ndarray | None


def frozen_recipe(head: Head, overrides: Sequence[str] = ()) -> Recipe:
    """The recipe that a head stores, changed only in how another cohort is chosen and read."""
    for key in (override.partition("=")[0] for override in overrides):
        if not any(key == each or key.startswith(f"{each}.") for each in _FREE_KEYS):
            raise ParcelleError(
                f"{key} cannot be set for a frozen model.", f"These can: {', '.join(_FREE_KEYS)}."
            )
    values = validate(Recipe, head.recipe).portable()
    if classes := head.target.classes:
        values["label"] |= {"classes": classes, "positive": classes[-1]}
    return validate(Recipe, overridden(values, overrides))


def scorable(backbone: Backbone, head: Head, scans: Selection) -> Selection:
    """The scans on atlases that the head can score. Refuses if there are none, or if the regions differ."""
    usable = scans[scans.scans["atlas"].isin([name for name in scans.atlases if head.on(name, backbone)])]
    if not len(usable):
        placing = (
            "Give theirs its geometry with `parcelle ingest --geometry`, parcellate"
            if head.shared
            else "Parcellate"
        )
        raise ParcelleError(
            f"The model was fine-tuned on {', '.join(head.atlases)}, but the scans are on {', '.join(scans.atlases)}.",
            f"{placing} them with one of the model's atlases, or fine-tune on theirs.",
        )
    backbone.check(usable)
    return usable


def score_blocks(backbone: Backbone, head: Head, scans: Selection, recipe: Recipe) -> Iterator[Scored]:
    backbone = on_device(backbone)
    for own, theirs in _by_atlas(backbone, head, scans, recipe):
        for block, parts in backbone.embed_blocks(theirs, _Scorer(own).parts):
            yield Scored(block, *parts)


def score(backbone: Backbone, head: Head, scans: Selection, recipe: Recipe) -> np.ndarray:
    """[scans, K], in the order of the scans."""
    scores, backbone = np.zeros((len(scans), head.target.outputs)), on_device(backbone)
    for own, theirs in _by_atlas(backbone, head, scans, recipe):
        inputs = scans.finished and (head.stored(), np.stack(theirs.scans["_design"].tolist()))
        for block, mixed in backbone.embed_blocks(theirs, _Scorer(own).mixed, inputs):
            scores[scans.scans.index.get_indexer(block.scans.index)] = mixed
    return scores


def _by_atlas(
    backbone: Backbone, head: Head, scans: Selection, recipe: Recipe
) -> Iterator[tuple[AtlasHead, Selection]]:
    """Each atlas's head, and its scans with their `_design`."""
    scans = scans.assign(_design=list(_design(head, scans, recipe)))
    for name in scans.atlases:
        own = head.on(name, backbone)
        assert own is not None
        yield own, scans.on(name)


class _Scorer:
    def __init__(self, own: AtlasHead) -> None:
        self._own = own
        self._tangent = None if own.reference is None else tangent_of(own.atlas, own.reference)

    def parts(self, block: Selection, embeddings: np.ndarray) -> tuple[Any, ...]:
        """What `Scored` holds beside the scans."""
        own, inputs = self._own, {EMBEDDING: embeddings, DESIGN: np.stack(block.scans["_design"].tolist())}
        network = own.network(**inputs)
        linear = own.linear(tangent=self._tangent(block), **inputs) if own.linear and self._tangent else None
        return embeddings, own.mix(0 * network if linear is None else linear, network), network, linear

    def mixed(self, block: Selection, embeddings: np.ndarray) -> np.ndarray:
        return self.parts(block, embeddings)[1]


def _design(head: Head, scans: Selection, recipe: Recipe) -> np.ndarray:
    """Each scan's row of the design: an intercept, and any confounds that were regressed out."""
    confounds = scans.scans[[]]
    if head.design.names:
        confounds = read_confounds(Phenotypes(scans.scans, recipe), scans.scans, recipe)
        # A new site is expected, and is treated as the mean of the training sites.
        if lacking := [name for name in head.design.unreadable(confounds) if name != "site"]:
            raise ParcelleError(
                f"The model was fitted with confounds.regress, so it needs the scans' {', '.join(lacking)}.",
                f"Ingest them, coded as in training, or name the column with columns.{lacking[0]}=NAME.",
            )
    return head.design(confounds)
