"""Apply a frozen head to scans. A scan's scores depend only on that scan and on its site."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from parcelle.core.config import validate
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.resumable import resumed_blocks
from parcelle.corpus.selection import Selection
from parcelle.corpus.shared_tangents import TangentReference
from parcelle.heads.damage import RegionFiller, most_masked
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.linear_score import DESIGN, EMBEDDING, TANGENT, LinearScore
from parcelle.heads.sites import UNKNOWN, grouped_by_site, match_sites, site_names
from parcelle.study.confounds import USUAL_CONFOUNDS, read_confounds
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.recipe import Recipe, with_reading_keys

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone


def frozen_recipe(head: Head, overrides: Sequence[str] = ()) -> Recipe:
    """The recipe that a head stores, changed only in how another cohort is chosen and read."""
    values = validate(Recipe, head.recipe).portable()
    if classes := head.target.classes:
        values["label"] |= {"classes": classes, "positive": classes[-1]}
    # New scans need not have the training scans' column.
    if isinstance(site := values["columns"]["site"], str):
        values["columns"]["site"] = [site, "site"]
    return with_reading_keys(values, overrides)


def scorable(backbone: "Backbone | None", head: Head, scans: Selection) -> Selection:
    """The scans on atlases that the head can score. Refuses if there are none, or if the regions differ."""
    known = {name: own for name in scans.atlases if (own := head.on(name, backbone))}
    if not known:
        placing = (
            "Give theirs its geometry with `parcelle ingest --geometry`, parcellate"
            if head.shared
            else "Parcellate"
        )
        raise ParcelleError(
            f"The model was fine-tuned on {', '.join(head.atlases)}, but the scans are on {', '.join(scans.atlases)}.",
            f"{placing} them with one of the model's atlases, or fine-tune on theirs.",
        )
    usable = scans[scans.scans["atlas"].isin(known)]
    if backbone:
        backbone.check(usable)
    for name, atlas in usable.atlases.items():
        known[name].atlas.order_of(atlas)
    return usable


def at_sites(own: AtlasHead, scans: Selection) -> Selection:
    """The scans of `grouped_by_site` on one atlas, each with its `_site` among the head's."""
    return match_sites(scans, own.atlas, own.sites, not own.sites_recorded)


@dataclass(frozen=True)
class Scored:
    """A block of scans on one atlas, with [B, K] scores. A head may lack its network or its linear model."""

    scans: Selection
    model: np.ndarray
    embeddings: np.ndarray | None = None
    network: np.ndarray | None = None
    linear: np.ndarray | None = None


def score(backbone: "Backbone | None", head: Head, scans: Selection, recipe: Recipe) -> np.ndarray:
    """[scans, K], in the order of the scans."""
    scores = np.zeros((len(scans), head.target.outputs))
    for block in score_blocks(backbone, head, scans, recipe, parts=False):
        scores[scans.scans.index.get_indexer(block.scans.scans.index)] = block.model
    return scores


def score_blocks(
    backbone: "Backbone | None", head: Head, scans: Selection, recipe: Recipe, parts: bool = True
) -> Iterator[Scored]:
    """The model's scores, a block at a time. With `parts`, also its embeddings and the two scores that it mixes."""
    scans = grouped_by_site(with_design(head, scans, recipe), recipe)
    for name in scans.atlases:
        own = head.on(name, backbone)
        assert own is not None
        theirs = at_sites(own, scans.on(name))
        yield from Scorer(backbone, theirs, own, parts, can_fill(backbone, head, name)).blocks(theirs)


class Scorer:
    """A head on one atlas. It computes only the features that have weights, each at one decomposition a scan."""

    def __init__(
        self,
        backbone: "Backbone | None",
        scans: Selection,
        own: AtlasHead,
        parts: bool = False,
        fills: bool = False,
    ) -> None:
        rules = {"model": own.rule} | ({"network": own.network, "linear": own.linear} if parts else {})
        self._rules = {name: _without_zeros(rule) for name, rule in rules.items() if rule}
        used = {name for rule in self._rules.values() for name in rule.weights}
        (atlas,) = scans.atlases
        self._atlas, self._own, self._parts = atlas, own, parts
        self._tangent = None
        if TANGENT in used and own.reference is not None:
            self._tangent = scans.tangents.map_at(TangentReference(own.atlas, own.reference))
        self._backbone = on_device(backbone) if backbone and (parts or EMBEDDING in used) else None
        self._needs_series = bool(self._backbone and self._backbone.preprocessor(atlas).needs_series)
        self._fills, self._fillers = fills, dict[int, RegionFiller]()

    def __call__(self, scans: Connectomes) -> np.ndarray:
        """The part of the model's scores that depends on the scans, for scans that are in memory."""
        design = np.zeros((len(scans), len(self._rules["model"].weights.get(DESIGN, ()))))
        return self._scores(self._features(scans), design)["model"]

    def blocks(self, scans: Selection) -> Iterator[Scored]:
        """Score scans that have a `_design` and a `_site`."""
        backbone, table = self._backbone, scans.scans

        def compute(blocks: Iterable[Selection]) -> Iterator[Any]:
            if backbone and backbone.device.type != "cpu":  # Workers then only feed the GPU here.
                return (self._finish(each) for _, each in scans.map("Features", self._prepare, blocks))
            return (each for _, each in scans.map("Scores", self._prepare, blocks, self._finish))

        def inputs() -> object:
            given = np.stack(table["_design"].tolist()), table["_site"].tolist()
            return self._own.stored(), self._parts, given, backbone and backbone.cache_inputs()

        return (Scored(block, **found) for block, found in resumed_blocks(scans, inputs, compute))

    def _prepare(self, block: Selection) -> tuple[Selection, list[tuple[np.ndarray, Any]]]:
        """The work that needs no network: for each version of the block's scans, their rows and features."""
        read, sites = block.read(self._needs_series), block.scans["_site"].to_numpy()
        versions, plain = [], np.ones(len(read), bool)
        damaged = (~read.present).sum(axis=1) > most_masked(read.atlas.regions)
        for site in np.unique(sites[damaged]).tolist():
            if filler := self._filler(site):
                rows = np.flatnonzero(damaged & (sites == site))
                aligned = read.take(rows).aligned_to(self._own.atlas)
                if len(wanted := np.flatnonzero(filler.wanted(aligned.present))):
                    versions += [
                        (rows[wanted], self._features(each)) for each in filler(aligned.take(wanted))
                    ]
                    plain[rows[wanted]] = False
        if plain.any():
            rows = np.flatnonzero(plain)
            versions.append((rows, self._features(read.take(rows), block[plain].scans)))
        return block, versions

    def _finish(self, prepared: tuple[Selection, list[tuple[np.ndarray, Any]]]) -> dict[str, np.ndarray]:
        """What `Scored` holds: the mean over each scan's versions, adjusted for its length and its site."""
        block, versions = prepared
        design, found = np.stack(block.scans["_design"].tolist()), dict[str, np.ndarray]()
        counts = np.bincount(np.concatenate([rows for rows, _ in versions]))[:, None]
        for rows, features in versions:
            for name, values in self._scores(features, design[rows]).items():
                total = found.setdefault(name, np.zeros((len(block), values.shape[1]), values.dtype))
                total[rows] += values / counts[rows]
        sites, volumes = block.scans["_site"].to_numpy(), block.scans["volumes"].to_numpy(float)
        for place in set(sites.tolist()) - {UNKNOWN}:
            site, rows, drift = self._own.sites[place], sites == place, np.zeros(1)
            if site.lengths and self._own.length_drift is not None:
                drift = (
                    np.nan_to_num(np.log(volumes[rows, None] / site.lengths.typical)) * self._own.length_drift
                )
            for name in self._rules:
                found[name][rows] = site.calibration(found[name][rows] - drift)
        return found

    def _features(
        self, scans: Connectomes, rows: pd.DataFrame | None = None
    ) -> tuple[Any, np.ndarray | None]:
        """Scans that are as stored come with their `rows`, since an earlier pass may have their tangent features."""
        inputs = self._backbone.preprocessor(self._atlas)(scans) if self._backbone else None
        if not self._tangent:
            return inputs, None
        return inputs, self._tangent(scans) if rows is None else self._tangent.of_stored(rows, lambda: scans)

    def _scores(self, features: tuple[Any, np.ndarray | None], design: np.ndarray) -> dict[str, np.ndarray]:
        inputs: dict[str, Any] = {DESIGN: design, TANGENT: features[1]}
        if self._backbone:
            inputs[EMBEDDING] = self._backbone.embed_features(self._atlas, features[0])
        scores = {name: rule(**inputs).astype(float) for name, rule in self._rules.items()}
        return scores | ({"embeddings": inputs[EMBEDDING]} if self._parts and self._backbone else {})

    def _filler(self, site: int) -> RegionFiller | None:
        own = self._own
        if not self._fills or not len(own.means) or (site == UNKNOWN and not own.sites_recorded):
            return None
        if site not in self._fillers:
            self._fillers[site] = RegionFiller(own.means, None if site == UNKNOWN else own.sites[site].mean)
        return self._fillers[site]


def can_fill(backbone: "Backbone | None", head: Head, atlas: str) -> bool:
    """Dead regions are filled in the Pearson matrix, which is of no use to a network that reads the series."""
    return head.matrix_kind == "pearson" and not (backbone and backbone.preprocessor(atlas).needs_series)


def _without_zeros(rule: LinearScore) -> LinearScore:
    """The design stays, so that even a constant score has a row for each scan."""
    return rule.part(DESIGN, *filter(rule.uses, rule.weights)) + rule.bias


def on_device(backbone: "Backbone") -> "Backbone":
    from parcelle.training import engines  # A linear model has no use for torch.

    return engines.on_device(backbone)


def with_design(head: Head, scans: Selection, recipe: Recipe) -> Selection:
    """The scans with their `_design`: an intercept, and any confounds that were regressed out."""
    confounds = scans.scans[[]]
    if head.design.names:
        confounds = read_confounds(Phenotypes(scans.scans, recipe), scans.scans, recipe)
        confounds["site"] = site_names(scans.scans, recipe).fillna(scans.scans["cohort"])
        confounds = confounds.reindex(columns=head.design.names)
        # A new site or scanner is expected, and is treated as the mean of those in training.
        needed = {*USUAL_CONFOUNDS, *recipe.confounds.extra} - {"site"}
        if lacking := [name for name in head.design.unreadable(confounds) if name in needed]:
            raise ParcelleError(
                f"The model was fitted with confounds.regress, so it needs the scans' {', '.join(lacking)}.",
                f"Ingest them, coded as in training, or name the column with columns.{lacking[0]}=NAME.",
            )
    return scans.assign(_design=list(head.design(confounds)))
