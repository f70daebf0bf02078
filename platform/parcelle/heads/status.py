"""Whether a scan may get a score and a prediction. docs/predict.md gives each rule and what it can miss."""

from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import FEWEST_REGIONS, misfits
from parcelle.connectome.correlation import GLOBAL_SIGNAL, NO_GLOBAL_SIGNAL, pack, present_pairs
from parcelle.core.wording import examples
from parcelle.corpus.columns import matrix_kinds, sites_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import SUMMED_TOGETHER, Selection
from parcelle.heads.damage import MOST_FILLED, most_masked
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.scoring import at_sites, can_fill, frozen_recipe
from parcelle.heads.sites import (
    FEWEST_PEOPLE,
    UNKNOWN,
    MeanScan,
    ScanSums,
    Site,
    batches,
    grouped_by_site,
    numerical_ranks,
    restorations_of,
)
from parcelle.study.recipe import Recipe

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

OK, SHIFTED, UNPROVEN, SEEN, UNFAMILIAR = STATUSES = "ok", "shifted", "unproven", "seen", "unfamiliar"
SCORED = OK, SHIFTED, UNPROVEN
"""The statuses that get a score. Only `OK` gets a prediction."""

FEWEST_VOLUMES = 30
_LEAST_ALIVE = 0.5
_LEAST_LIKENESS = 0.13
_RIVAL_MARGIN = 0.15
_FEWEST_RANKS = 15
_LENGTH_TOLERANCE = 0.8
"""A scan may be this much shorter than the shortest that the head has seen."""
_FARTHEST_FROM_COHORT = 0.5
"""The squared distance of a site's mean from its cohort's, over the variance of its scans. ABIDE's reach 0.2."""

_CALIBRATE = "Run `parcelle calibrate` on a few of its site's people."


def statuses(
    backbone: "Backbone | None",
    head: Head | None,
    scans: Selection,
    seen: Collection[str] = (),
    recipe: Recipe | None = None,
) -> pd.DataFrame:
    """A `status` and a `reason` for each scan. Without a head, a scan is either ok or unfamiliar.

    `seen` are the people whose labels the head has learned. `recipe` says how sites are read, by default as stored.
    """
    status, reason = np.full(len(scans), OK, object), np.full(len(scans), None, object)

    def mark(name: str, rows: np.ndarray, reasons: np.ndarray) -> None:
        found = pd.notna(reasons)
        status[rows[found]], reason[rows[found]] = name, reasons[found]

    if head:
        scans = grouped_by_site(scans, recipe or frozen_recipe(head))
    else:
        named = sites_of(scans.scans)
        scans = scans.assign(_batch=named.groupby(list(named)).ngroup())
    if head and head.evidence and not head.evidence.beats_chance:
        status[:], reason[:] = UNPROVEN, "the head did not beat chance in its own study"
    for name, atlas in scans.atlases.items():
        own, theirs = head.on(name, backbone) if head else None, scans.on(name)
        rows = scans.scans.index.get_indexer(theirs.scans.index)
        if head and own:
            theirs = at_sites(own, theirs)
            found, means = _examine(backbone, theirs, own, head.fewest_volumes or FEWEST_VOLUMES)
            found["restoration"] = restorations_of(theirs)
            mark(SHIFTED, rows, _shifts(head, own, found, means, can_fill(backbone, head, name)))
        elif head:
            status[rows], reason[rows] = UNFAMILIAR, atlas.misfit or f"the model has no head for atlas {name}"
            continue
        else:
            found, _ = _examine(backbone, theirs, None, FEWEST_VOLUMES)
        mark(UNFAMILIAR, rows, found["fault"].to_numpy())
    everyone = np.arange(len(scans))
    if head:
        kinds = matrix_kinds(scans.scans).to_numpy(object)
        reasons = "it is a matrix of kind " + kinds + f", and the head was trained on {head.matrix_kind}"
        mark(UNFAMILIAR, everyone, np.where(kinds == head.matrix_kind, np.array(None), reasons))
    met = scans.scans["person"].isin(seen).to_numpy()
    mark(SEEN, everyone, _first_broken({"the head was trained on this person's label": met}))
    return pd.DataFrame({"status": status, "reason": reason}, scans.scans.index, dtype=object)


def counts_of(status: pd.Series) -> str:
    """Such as `40 ok, 2 unfamiliar`."""
    counts = status.value_counts()
    return ", ".join(f"{counts[each]:,} {each}" for each in STATUSES if each in counts)


def _examine(
    backbone: "Backbone | None", scans: Selection, own: AtlasHead | None, fewest_volumes: float
) -> tuple[pd.DataFrame, dict[int, MeanScan]]:
    """Read scans on one atlas once. Returns their table with what `_ScanChecks` finds, and each batch's mean scan."""
    (name,) = scans.atlases
    known = backbone.preprocessor(name) if backbone else None
    atlas = own.atlas if own else known.atlas if known else scans.atlases[name]
    usual = own.means if own and len(own.means) else None
    if usual is None and known and known.mean is not None:
        usual = known.mean[None]
    checks = _ScanChecks(atlas, usual, fewest_volumes)

    def examine(piece: Selection) -> tuple[pd.DataFrame, dict[int, ScanSums]]:
        parts, sums = [], defaultdict[int, ScanSums](ScanSums)
        for block in piece.blocks():
            read, rows = block.read().aligned_to(atlas), block.scans.index
            parts.append(found := checks(read, block.scans["volumes"].to_numpy(float)).set_index(rows))
            for number, batch in batches(block.scans) if own else ():
                if (usable := batch & found["fault"].isna().to_numpy()).any():
                    sums[number].add(rows[usable], read.take(np.flatnonzero(usable)))
        return pd.concat(parts), sums

    parts, totals = [], defaultdict[int, ScanSums](ScanSums)
    for _, (part, sums) in scans.map("Statuses", examine, scans.blocks(SUMMED_TOGETHER)):
        parts.append(part)
        for number, each in sums.items():
            totals[number].merge(each)
    table = scans.scans.filter(regex="^(_batch|_site|_site_name|person|atlas|volumes)$").join(
        pd.concat(parts)
    )
    brains = (table["fault"].isna() | (table["fault"] == checks.swapped)).to_numpy()
    for _, batch in batches(table):
        # One scan does not always show that its hemispheres are swapped, but most of a group do.
        group = batch & brains
        most = np.count_nonzero(table["mirrored"].to_numpy()[group] > 0.5) > group.sum() / 2
        if most and table["person"][group].nunique() >= FEWEST_PEOPLE:
            table.loc[group, "fault"] = checks.swapped
    return table, {number: each.mean(table) for number, each in totals.items()}


class _ScanChecks:
    """Whether each scan, judged alone, is a usable scan of an atlas."""

    def __init__(self, atlas: Atlas, usual: np.ndarray | None, fewest_volumes: float) -> None:
        """`usual` [cohorts, N, N] are mean Pearson matrices on this atlas, if the model has any."""
        self._atlas, self._fewest = atlas, min(fewest_volumes, FEWEST_VOLUMES)
        self.swapped = (
            f"its left and right regions seem to be swapped, against the model's scans on atlas {atlas.name}"
        )
        places = np.arange(atlas.regions)
        orders = [places, places[::-1], np.roll(places, 1), np.roll(places, -1), *_mirror_orders(atlas)]
        self._expected = None
        if usual is not None:
            self._expected = np.array([pack(usual[:, order][:, :, order]) for order in orders], np.float32)

    def __call__(self, scans: Connectomes, volumes: np.ndarray) -> pd.DataFrame:
        """Each scan's `fault`, `dead` regions, `mean_r`, `rank` if it is a matrix, and how `mirrored` it is."""
        atlas, alive, pairs = self._atlas, scans.present.sum(axis=1), present_pairs(scans.present)
        mirrored, ranks = np.zeros(len(scans)), np.full(len(scans), np.nan)
        matrices = np.flatnonzero(np.isnan(volumes) & (alive > 2 * _FEWEST_RANKS))
        ranks[matrices] = numerical_ranks(scans.take(matrices))
        if self._expected is not None:
            likeness = self._likeness(scans.triangles, pairs.astype(np.float32))
            right, judged = likeness[:, 0], alive >= FEWEST_REGIONS // 2
            strange = judged & (
                (right < _LEAST_LIKENESS) | (likeness[:, 1:4].max(axis=1) > right + _RIVAL_MARGIN)
            )
            # The brain is nearly symmetric, so this margin is as narrow as the atlas's size allows.
            mirrored = (
                judged * (likeness[:, 4:].max(axis=1) - right) / np.clip(5 / alive, 0.04, _RIVAL_MARGIN)
            )
        elif atlas.trusted_geometry:
            strange = misfits(atlas.trusted_geometry, scans.triangles, scans.present)
        else:  # Between independent series, r² is 1 / volumes on average.
            strange = np.square(scans.triangles).sum(axis=1) * (volumes - 1) < 1.25 * alive * (alive - 1) / 2
        rules = {
            "fewer than half of its regions have signal": alive < _LEAST_ALIVE * atlas.regions,
            f"it has fewer than {self._fewest:g} volumes": (volumes < self._fewest)
            | ((ranks <= _FEWEST_RANKS) & (self._fewest == FEWEST_VOLUMES)),
            f"its connections are not those of a brain on atlas {atlas.name}: it is noise, or its regions are in "
            "another order": strange,
            self.swapped: mirrored > 1,
        }
        return pd.DataFrame(
            {
                "fault": pd.Series(_first_broken(rules), dtype=object),
                "dead": atlas.regions - alive,
                "mean_r": scans.triangles.sum(axis=1) / np.maximum(pairs.sum(axis=1), 1),
                "rank": ranks,
                "mirrored": mirrored,
            }
        )

    def _likeness(self, triangles: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """[B, orders]: each scan's correlation with the usual matrix that is most like it, in each order."""
        assert self._expected is not None
        expected, count = np.concatenate(self._expected), np.maximum(pairs.sum(axis=1, keepdims=True), 1)
        own = (triangles - triangles.sum(axis=1, keepdims=True) / count) * pairs
        theirs = pairs @ np.square(expected).T - np.square(pairs @ expected.T) / count
        likeness = own @ expected.T / np.sqrt(np.maximum(np.vecdot(own, own)[:, None] * theirs, 1e-12))
        return likeness.reshape(len(own), len(self._expected), -1).max(axis=2)


def _mirror_orders(atlas: Atlas) -> list[np.ndarray]:
    """The orders that may swap the hemispheres: atlases list left and right in pairs, or one after the other."""
    places = np.arange(atlas.regions)
    orders = [np.minimum(places ^ 1, atlas.regions - 1), np.roll(places, atlas.regions // 2)]
    if geometry := atlas.trusted_geometry:
        centres = geometry.centres.astype(float)
        opposite = (np.vecdot(centres, centres) - 2 * (centres * [-1, 1, 1]) @ centres.T).argmin(axis=1)
        orders.append(np.where(opposite[opposite] == places, opposite, places))
    return orders


def _shifts(
    head: Head, own: AtlasHead, scans: pd.DataFrame, means: dict[int, MeanScan], fills: bool
) -> np.ndarray:
    """For each scan that `_examine` described, why the head's threshold may not hold for it, or None."""
    reasons = np.full(len(scans), None, object)
    for number, rows in batches(scans):
        batch = scans if rows.all() else scans[rows]
        place, name, atlas = (batch[key].iat[0] for key in ("_site", "_site_name", "atlas"))
        site = None if place == UNKNOWN else own.sites[place]
        if not len(own.means):
            reasons[rows] = f"the model is not calibrated for atlas {atlas}. {_CALIBRATE}"
        elif site is None and (own.sites_recorded or (own.sites and not name)):
            reasons[rows] = _unknown_site(name, own)
        else:
            rules = _pipeline_rules(own, site, batch, means.get(number))
            reasons[rows] = _first_broken(
                (_damage_rules(head, own, site, batch, fills) if site else {}) | rules
            )
    return reasons


def _unknown_site(name: str, own: AtlasHead) -> str:
    if name:
        return f"the model was not trained or calibrated on site {name}. {_CALIBRATE}"
    return (
        f"it has no site, and the model knows several ({examples(sorted({site.name for site in own.sites}))}). "
        "Name it in a column or with --site (site= in Python), or run `parcelle calibrate` for a new one."
    )


def _pipeline_rules(
    own: AtlasHead, site: Site | None, batch: pd.DataFrame, mean: MeanScan | None
) -> dict[str, np.ndarray]:
    """Signs that a batch was not made as its site's scans were. Without the site's mean, its cohorts' stand in."""
    home = site.mean if site else None
    # Removing the global signal takes the mean r to zero, which one scan alone shows.
    usual, found = (
        np.array([home.mean_r]) if home else pack(own.means).mean(axis=1),
        batch["mean_r"].to_numpy(),
    )
    # On a small atlas it varies more, so it must also lie outside the site's own scatter.
    least_kept = max(GLOBAL_SIGNAL, home.mean_r + 4 * home.scatter_r if home else 0)
    kept = (found > least_kept) & (usual < NO_GLOBAL_SIGNAL).all()
    removed = (found < NO_GLOBAL_SIGNAL) & (usual > 2 * GLOBAL_SIGNAL).all()
    signal = "its global signal seems to be {}, and that of the model's scans was {}. " + _CALIBRATE
    differs, rival = False, None
    if mean and batch["person"].nunique() >= FEWEST_PEOPLE:
        differs = home.differs_from(mean, own.label_effects) if home else _far_from_cohorts(mean, own.means)
        rival = home and home.nearer_rival(mean, own.sites, own.label_effects)
    whose = f"those of site {site.name}" if site and home else "the training scans"
    return {
        signal.format("kept", "removed"): kept,
        signal.format("removed", "kept"): removed,
        f"its group's scans differ from {whose}, as if from another site or pipeline. {_CALIBRATE}": np.full(
            len(batch), differs
        ),
        f"its group's scans are more like those of site {rival and rival.name} than {whose}. Check the site's "
        f"name. If it is right: {_CALIBRATE}": np.full(len(batch), rival is not None),
    }


def _far_from_cohorts(mean: MeanScan, cohorts: np.ndarray) -> bool:
    if mean.people < FEWEST_PEOPLE:
        return False
    theirs, people = mean.connections, mean.people
    variance = (mean.square_r - np.nanmean(np.square(theirs))) * people / (people - 1)
    distance = np.nanmean(np.square(theirs - pack(cohorts)), axis=1).min() - variance / people
    return bool(distance > (_FARTHEST_FROM_COHORT + 2 / people) * variance)


def _damage_rules(
    head: Head, own: AtlasHead, site: Site, batch: pd.DataFrame, fills: bool
) -> dict[str, np.ndarray]:
    """Scans that differ from their site's in length, wholeness or restoration, by more than is made up for."""
    regions, volumes = own.atlas.regions, batch["volumes"].to_numpy(float)
    repaired = int(MOST_FILLED * regions) if fills else most_masked(regions)
    most_dead = max(repaired, *(each.most_dead for each in (own.sites if fills else [site])))
    rules = {
        f"it has more than {most_dead} dead regions, which would bias its score": batch["dead"].to_numpy()
        > most_dead
    }
    short = batch["rank"] < _LENGTH_TOLERANCE * site.least_rank * (1 - batch["dead"] / regions)
    rules[
        "its rank is that of a shorter scan than its site's. Give its series, which can be corrected for length"
    ] = short.to_numpy()
    for done in set(batch["restoration"]) - {
        *site.restorations,
        *(["as measured"] * ("filled in" in site.restorations)),
    }:
        rules[f"it is {done}, and its site's scans were {' or '.join(site.restorations)}. {_CALIBRATE}"] = (
            batch["restoration"] == done
        ).to_numpy()
    if lengths := site.lengths:
        corrected, reason = (
            own.length_drift is not None,
            "it is {} than the model's scans, of {} {:g} volumes. " + _CALIBRATE,
        )
        shortest = min(lengths.shortest, (corrected and head.fewest_volumes) or np.inf)
        rules[reason.format("shorter", "at least", shortest)] = volumes < _LENGTH_TOLERANCE * shortest
        if not corrected:
            rules[reason.format("longer", "at most", lengths.longest)] = (
                volumes * _LENGTH_TOLERANCE > lengths.longest
            )
    return rules


def _first_broken(rules: dict[str, np.ndarray]) -> np.ndarray:
    """For each scan, the first reason whose mask is true, or None."""
    broken = np.array(list(rules.values()))
    return np.array([*rules, None], object)[np.where(broken.any(axis=0), broken.argmax(axis=0), -1)]
