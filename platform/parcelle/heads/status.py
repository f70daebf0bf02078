"""Whether a scan may get a score and a prediction. docs/predict.md gives each rule and what it can miss."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from parcelle.atlases.fit import FEWEST_REGIONS, misfits
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.corpus.columns import sites_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import SUMMED_TOGETHER, Selection
from parcelle.heads.head import AtlasHead, Head
from parcelle.models.backbone import Backbone

OK, SHIFTED, SEEN, UNFAMILIAR = "ok", "shifted", "seen", "unfamiliar"

FEWEST_VOLUMES = 30
_LEAST_ALIVE = 0.5
_LEAST_LIKENESS = 0.13
_RIVAL_MARGIN = 0.15
_FEWEST_RANKS = 15
_NO_GLOBAL_SIGNAL, _GLOBAL_SIGNAL = 0.025, 0.07
_FEWEST_AT_SITE = 5
_FARTHEST = 0.5
"""The squared distance of a site's mean from home, over that of its scans from their mean. ABIDE's reach 0.2."""

_CALIBRATE = "Run `parcelle calibrate` on a few of its people."


def statuses(
    backbone: Backbone, head: Head | None, scans: Selection, seen: Collection[str] = ()
) -> pd.DataFrame:
    """A `status` and a `reason` for each scan. Without a head, a scan is either ok or unfamiliar."""
    table = pd.DataFrame({"status": OK, "reason": None}, scans.scans.index, dtype=object)
    for name in scans.atlases:
        own, theirs = head.on(name, backbone) if head else None, scans.on(name)
        if head and not own:
            problem = theirs.atlases[name].misfit or f"the model has no head for atlas {name}"
            table.loc[theirs.scans.index] = UNFAMILIAR, problem
            continue
        faults, shifts = _examine(backbone, theirs, own, (head and head.fewest_volumes) or FEWEST_VOLUMES)
        if own and not len(own.means):
            shifts[:] = f"the model is not calibrated for atlas {name}. {_CALIBRATE}"
        met = pd.Series("the head was trained on this person's label", faults.index)[
            theirs.scans["person"].isin(seen)
        ]
        for status, reasons in ((SHIFTED, shifts.dropna()), (UNFAMILIAR, faults.dropna()), (SEEN, met)):
            table.loc[reasons.index, "status"], table.loc[reasons.index, "reason"] = status, reasons
    return table


@dataclass
class _Site:
    """Running sums over a site's usable scans, with dead regions' connections left out."""

    rows: list[int] = field(default_factory=list)
    moments: np.ndarray | float = 0.0

    @classmethod
    def of(cls, rows: pd.Index, triangles: np.ndarray, pairs: np.ndarray) -> "_Site":
        sums = [each.sum(axis=0, dtype=float) for each in (pairs, triangles, triangles**2)]
        return cls(rows.tolist(), np.array(sums))

    def merge(self, other: "_Site") -> None:
        self.rows += other.rows
        self.moments = self.moments + other.moments

    def is_far_from(self, home: np.ndarray) -> bool:
        if len(self.rows) < _FEWEST_AT_SITE:
            return False
        moments = np.asarray(self.moments)
        usable = moments[0] > 1
        count, total, squares = moments[:, usable]
        variance = (squares - total**2 / count) / (count - 1)
        distances = (np.square(total / count - home[:, usable]) - variance / count).sum(axis=1)
        return bool(distances.min() > (_FARTHEST + 2 / len(self.rows)) * variance.sum())


def _examine(
    backbone: Backbone, scans: Selection, own: AtlasHead | None, fewest_volumes: float
) -> tuple[pd.Series, pd.Series]:
    """For scans on one atlas: why each is no usable scan, and why it is not from the pipelines of its head."""
    (name,) = scans.atlases
    known = backbone.preprocessor(name)
    atlas, home = (own.atlas, own.means) if own else (known.atlas, np.empty(0))
    usual = home if len(home) or known.mean is None else known.mean[None]

    def examine(piece: Selection) -> tuple[pd.Series, pd.Series, dict[int, _Site]]:
        (faults, shifts), sites = _no_reasons(piece), defaultdict[int, _Site](_Site)
        for block in piece.blocks():
            read, rows = block.read().aligned_to(atlas), block.scans.index
            faults[rows] = found = _faults(
                read, block.scans["volumes"].to_numpy(float), usual, fewest_volumes
            )
            if len(home):
                pairs = present_pairs(read.present)
                shifts[rows] = _global_signal(
                    read.triangles.sum(axis=1) / pairs.sum(axis=1), pack(home).mean(axis=1)
                )
                for site in block.scans["_site"].unique():
                    at = (block.scans["_site"] == site).to_numpy() & pd.isna(found)
                    sites[site].merge(_Site.of(rows[at], read.triangles[at], pairs[at]))
        return faults, shifts, sites

    named = sites_of(scans.scans)
    scans = scans.assign(_site=named.groupby(list(named)).ngroup())
    (faults, shifts), sites = _no_reasons(scans), defaultdict[int, _Site](_Site)
    for piece, found in scans.map("Statuses", examine, scans.blocks(SUMMED_TOGETHER)):
        faults[piece.scans.index], shifts[piece.scans.index], met = found
        for site, sums in met.items():
            sites[site].merge(sums)
    for each in sites.values():
        if each.is_far_from(pack(home)):
            shifts[each.rows] = shifts[each.rows].fillna(
                f"its site's scans differ from the training scans, as if from another pipeline. {_CALIBRATE}"
            )
    return faults, shifts


def _no_reasons(scans: Selection) -> list[pd.Series]:
    return [pd.Series(None, scans.scans.index, dtype=object) for _ in range(2)]


def _faults(scans: Connectomes, volumes: np.ndarray, usual: np.ndarray, fewest_volumes: float) -> np.ndarray:
    atlas, alive, fewest = scans.atlas, scans.present.sum(axis=1), min(fewest_volumes, FEWEST_VOLUMES)
    short = volumes < fewest
    if fewest == FEWEST_VOLUMES:  # A matrix does not say its volumes, but its rank is below their number.
        for row in np.flatnonzero(np.isnan(volumes) & (alive > 2 * _FEWEST_RANKS)):
            values = np.linalg.eigvalsh(
                unpack(scans.triangles[row])[np.ix_(scans.present[row], scans.present[row])]
            )
            short[row] = values[-_FEWEST_RANKS:].sum() > 0.999 * values.sum()
    if len(usual):
        strange = _unlike(scans, usual)
    elif atlas.trusted_geometry:
        strange = misfits(atlas.trusted_geometry, scans.triangles, scans.present)
    else:  # Between independent series, r² is 1 / volumes on average.
        strange = np.square(scans.triangles).sum(axis=1) * (volumes - 1) < 1.25 * alive * (alive - 1) / 2
    rules = {
        "fewer than half of its regions have signal": alive < _LEAST_ALIVE * atlas.regions,
        f"it has fewer than {fewest:g} volumes": short,
        f"its connections are not those of a brain on atlas {atlas.name}: it is noise, or its regions are in "
        "another order": strange,
    }
    return _first_broken(rules)


def _unlike(scans: Connectomes, usual: np.ndarray) -> np.ndarray:
    """Whether each scan hardly correlates with any of the `usual` matrices, or far better with one out of order."""
    places, pairs = np.arange(scans.atlas.regions), present_pairs(scans.present).astype(np.float32)
    orders = (places, places[::-1], np.roll(places, 1), np.roll(places, -1))
    expected = np.concatenate([pack(usual[:, order][:, :, order]) for order in orders]).astype(np.float32)
    count = pairs.sum(axis=1, keepdims=True)
    own = (scans.triangles - scans.triangles.sum(axis=1, keepdims=True) / count) * pairs
    theirs = pairs @ np.square(expected).T - np.square(pairs @ expected.T) / count
    likeness = (
        own @ expected.T / np.sqrt(np.maximum(np.square(own).sum(axis=1, keepdims=True) * theirs, 1e-12))
    )
    right, rivals = likeness[:, : len(usual)].max(axis=1), likeness[:, len(usual) :].max(axis=1)
    judged = scans.present.sum(axis=1) >= FEWEST_REGIONS // 2
    return judged & ((right < _LEAST_LIKENESS) | (rivals > right + _RIVAL_MARGIN))


def _global_signal(means: np.ndarray, home: np.ndarray) -> np.ndarray:
    """Removing the global signal takes the mean r to zero, which one scan alone shows."""
    kept = (means > _GLOBAL_SIGNAL) & (home < _NO_GLOBAL_SIGNAL).all()
    removed = (means < _NO_GLOBAL_SIGNAL) & (home > 2 * _GLOBAL_SIGNAL).all()
    reason = "its global signal seems to be {}, and that of the model's scans was {}. " + _CALIBRATE
    return _first_broken({reason.format("kept", "removed"): kept, reason.format("removed", "kept"): removed})


def _first_broken(rules: dict[str, np.ndarray]) -> np.ndarray:
    """For each scan, the first reason whose mask is true, or None."""
    broken = np.array(list(rules.values()))
    return np.array([*rules, None], object)[np.where(broken.any(axis=0), broken.argmax(axis=0), -1)]


def counts_of(status: pd.Series) -> str:
    """Such as `40 ok, 2 unfamiliar`."""
    counts = status.value_counts()
    return ", ".join(f"{counts[each]:,} {each}" for each in (OK, SHIFTED, SEEN, UNFAMILIAR) if each in counts)
