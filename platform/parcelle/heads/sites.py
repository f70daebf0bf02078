"""What a head knows of each site that it was trained or calibrated on, and which of them new scans belong to.

Scanners and populations shift a head's scores, often without moving the mean scan far. So scans cannot show that a
site is new, and a site is known by its name. Its mean scan then only guards against a wrong name.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.core.parallel import by_rows
from parcelle.corpus.columns import spelled
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import SUMMED_TOGETHER, Selection
from parcelle.heads.calibration import Calibration
from parcelle.study.phenotypes import Phenotypes, plain_value
from parcelle.study.recipe import Recipe

FEWEST_PEOPLE = 5
"""With fewer, a mean scan says little about a site and much about its people, so none is stored or compared."""
UNKNOWN = -1

_FARTHEST = 0.07
"""The squared distance between two means, over the variance of a site's scans, beyond what sampling explains.

Within an ABIDE site, patients against controls or old against young give about 0.02. Two sites give about 0.12.
"""
_NEAREST_MISTAKEN, _FEWEST_MISTAKEN = 0.04, 10
"""A group that is nearer than this to its own site's mean, or smaller, is never taken for another site's."""
_MOST_RANKED_REGIONS = 200
_RANKED = 8
"""How many of a site's scans have their rank taken, from the shortest."""
_LEAST_STRENGTH = 0.6
"""The share of its site's pattern of connections that a group's mean scan must have."""


@dataclass(frozen=True)
class MeanScan:
    """The mean of a group's scans, each standardised over its connections so that the global signal drops out."""

    pattern: np.ndarray
    """[E], NaN for a connection that most of the scans lack."""
    variance: float
    """Of the scans about `pattern`, averaged over the connections."""
    people: int
    mean_r: float
    spread_r: float
    square_r: float
    """The means over the scans of their connections' mean, standard deviation and mean square."""
    scatter_r: float = 0.0
    """The standard deviation of the scans' mean r."""

    @property
    def connections(self) -> np.ndarray:
        """[E]: nearly the mean Pearson matrix."""
        return self.mean_r + self.spread_r * self._wide

    @cached_property
    def _wide(self) -> np.ndarray:
        """The pattern is stored in half precision, in which NumPy is slow."""
        return self.pattern.astype(float)

    def distance(self, other: "MeanScan", ignored: np.ndarray | None = None) -> tuple[float, float]:
        """How far `other` is from this mean, in the units of `_FARTHEST`, and the share of this pattern that it has.

        The distance leaves out that share, which is lower in noisier scans, and the [C, E] `ignored` directions.
        """
        both = np.isfinite(self._wide + other._wide)
        ours, theirs = self._wide[both], other._wide[both]
        basis = np.array(
            [ours, np.ones_like(ours), *([] if ignored is None else ignored.compress(both, axis=1))]
        )
        rest = theirs - ours - np.linalg.lstsq(basis @ basis.T, basis @ (theirs - ours))[0] @ basis
        sampling = self.variance / self.people + max(self.variance, other.variance) / other.people
        signal = max(ours @ ours - len(ours) * self.variance / self.people, 1e-9)
        return (rest @ rest / max(len(rest), 1) - sampling) / max(self.variance, 1e-9), theirs @ ours / signal

    def differs_from(self, other: "MeanScan", ignored: np.ndarray | None = None) -> bool:
        """Whether `other` is the mean of another site, or of scans whose regions are in another order."""
        distance, strength = self.distance(other, ignored)
        far = distance > _FARTHEST + _margin(self, other)
        return strength < _LEAST_STRENGTH or (other.people >= FEWEST_PEOPLE and far)

    def nearer_rival(
        self, group: "MeanScan", sites: "Sequence[Site]", ignored: np.ndarray | None
    ) -> "Site | None":
        """The nearest of the `sites` whose mean is clearly nearer to a `group` than this one is."""
        own = self.distance(group, ignored)[0]
        if group.people < _FEWEST_MISTAKEN or own <= _NEAREST_MISTAKEN:
            return None
        nearer = [
            (lead, site)
            for site in sites
            if (mean := site.mean)
            and (lead := own - mean.distance(group, ignored)[0] * mean.variance / max(self.variance, 1e-9))
            > _margin(self, group, mean)
        ]
        return max(nearer, key=lambda each: each[0])[1] if nearer else None


def _margin(*means: MeanScan) -> float:
    """What sampling can add to a distance between means. It falls with the number of regions, which is about √(2E)."""
    return 3 * (2 * len(means[0].pattern)) ** -0.25 * sum(1 / each.people for each in means)


@dataclass
class ScanSums:
    """Running sums for a `MeanScan`. Dead regions' connections are left out."""

    rows: list[int] = field(default_factory=list)
    by_connection: Any = 0.0
    by_scan: Any = 0.0
    most_dead: int = 0

    def add(self, rows: pd.Index, scans: Connectomes) -> np.ndarray:
        """Take in the scans with these row labels, and return their standardised connections, [B, E]."""
        pairs = present_pairs(scans.present)
        count = np.maximum(pairs.sum(axis=1, keepdims=True, dtype=np.float32), 1)
        mean = scans.triangles.sum(axis=1, keepdims=True) / count
        standard = (scans.triangles - mean) * pairs
        spread = np.sqrt(np.vecdot(standard, standard)[:, None] / count)
        standard /= np.maximum(spread, 1e-9)
        sums = (
            pairs.sum(axis=0, dtype=np.float32),
            standard.sum(axis=0),
            np.einsum("be,be->e", standard, standard),
        )
        moments = np.hstack([mean, spread, mean**2 + spread**2, mean**2])
        dead = int((~scans.present).sum(axis=1).max(initial=0))
        self.merge(ScanSums(rows.tolist(), np.array(sums, float), moments.sum(axis=0, dtype=float), dead))
        return standard

    def merge(self, other: "ScanSums") -> None:
        self.rows += other.rows
        self.by_connection = self.by_connection + other.by_connection
        self.by_scan = self.by_scan + other.by_scan
        self.most_dead = max(self.most_dead, other.most_dead)

    def mean(self, table: pd.DataFrame) -> MeanScan:
        """`table` has the rows that were added."""
        count, total, squares = self.by_connection
        usual = count >= len(self.rows) / 2
        pattern = np.where(usual, total / np.maximum(count, 1), np.nan)
        variance = float((squares - total * pattern)[usual].sum() / max((count[usual] - 1).sum(), 1))
        people = table["person"][self.rows].nunique()
        mean, spread, square, squared_mean = (self.by_scan / len(self.rows)).tolist()
        scatter = max(squared_mean - mean**2, 0) ** 0.5
        return MeanScan(pattern.astype(np.float16), variance, people, mean, spread, square, scatter)


@dataclass(frozen=True)
class Lengths:
    """The volumes of a site's scans."""

    shortest: float
    typical: float
    """The geometric mean."""
    longest: float


@dataclass(frozen=True)
class Site:
    """One site on one atlas. Two cohorts may each have a site of the same name."""

    name: str
    cohort: str
    mean: MeanScan | None
    """None if it has fewer than `FEWEST_PEOPLE`."""
    lengths: Lengths | None
    """None if its scans came as matrices."""
    most_dead: int
    """The most regions without signal in any of its scans."""
    least_rank: int
    """The lowest `numerical_ranks` in a sample of its scans."""
    restorations: Sequence[str]
    """Each value of `restorations_of` among its scans."""
    calibration: Calibration
    """From the head's scores to this site's."""

    def stored(self) -> tuple[dict[str, Any], np.ndarray | None]:
        settings = vars(self) | {
            "mean": self.mean and asdict(self.mean) | {"pattern": None},
            "lengths": self.lengths and vars(self.lengths),
            "calibration": [each.tolist() for each in (self.calibration.slopes, self.calibration.bias)],
        }
        return settings, self.mean.pattern if self.mean else None

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], pattern: np.ndarray | None) -> "Site":
        parts = {
            "mean": settings["mean"] and MeanScan(**settings["mean"] | {"pattern": pattern}),
            "lengths": settings["lengths"] and Lengths(**settings["lengths"]),
            "calibration": Calibration(*map(np.array, settings["calibration"])),
        }
        return cls(**{**settings, **parts})


def at_given_site(scans: Selection, site: str | None) -> Selection:
    """The scans, all at the `site` that the user gave, if any, whatever their columns say."""
    return scans if site is None or site == "" else scans.assign(_given_site=spelled(site))


def site_names(table: pd.DataFrame, recipe: Recipe) -> pd.Series:
    """Each scan's site, or NaN. `columns.site=[]` only stops sites from being a confound."""
    if "_given_site" in table:
        return table["_given_site"]
    return Phenotypes(table, recipe).text("columns.site", recipe.columns.site or ("site",))


def grouped_by_site(scans: Selection, recipe: Recipe) -> Selection:
    """The scans with `_site_name`, which is empty if they have none, and a `_batch` number for each cohort's site.

    Scans that have these already are returned as they are, so that a command reads its sites once.
    """
    if "_batch" in scans.scans:
        return scans
    names = site_names(scans.scans, recipe).fillna("")
    return scans.assign(_site_name=names, _batch=names.groupby([scans.scans["cohort"], names]).ngroup())


def batches(table: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
    """Each `_batch` number, with a mask of its rows."""
    numbers = table["_batch"].to_numpy()
    return ((number, numbers == number) for number in np.unique(numbers).tolist())


def numerical_ranks(scans: Connectomes) -> np.ndarray:
    """How many eigenvalues hold 99.9% of each matrix. It is all that a matrix shows of its number of volumes."""

    def in_turn(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        ranks = []
        for triangle, alive in zip(triangles, present, strict=True):
            some = np.flatnonzero(alive)
            held = np.linalg.eigvalsh(unpack(triangle)[np.ix_(some, some)])[::-1].clip(0).cumsum()
            ranks.append(np.count_nonzero(held < 0.999 * held.max(initial=0)) + 1)
        return np.array(ranks, int)

    return by_rows(in_turn, scans.triangles, ranked_regions(scans))


def ranked_regions(scans: Connectomes) -> np.ndarray:
    """[B, N] bool. A fine atlas's further regions would cost the cube of their number, and tell little more."""
    step = -(-scans.atlas.regions // _MOST_RANKED_REGIONS)
    return scans.present & (np.arange(scans.atlas.regions) % step == 0)


def restorations_of(scans: Selection) -> pd.Series:
    """What `parcelle restore` did to each scan. It takes noise out, and that moves a head's scores."""
    table = scans.scans
    done = pd.Series("as measured", table.index, dtype=object)
    for number, source in enumerate(scans.sources):
        if restored := source.restored:
            own = table["_source"] == number
            done[own & (table["dead_regions"] > 1)] = "filled in"
            if restored.shrunk_scans:
                done[own] = "shrunk"
            elif restored.carried_from:
                done[own] = "carried over"
    return done


def describe_sites(
    scans: Selection, atlas: Atlas, outputs: int, labels: np.ndarray | None = None
) -> tuple[dict[int, Site], np.ndarray]:
    """An uncalibrated site for each batch of `grouped_by_site`, on one atlas. One with no name takes its cohort's.

    It also returns the [C, E] directions in which the [n, C] `labels` move the scans within a site.
    """
    table = scans.scans
    known = pd.DataFrame(np.empty((len(table), 0)) if labels is None else labels, table.index)
    contrasts = (known - known.groupby(table["_batch"]).transform("mean")).astype(np.float32)

    ranked = table.sort_values("volumes", kind="stable").groupby("_batch").head(_RANKED).index

    def add_up(piece: Selection) -> tuple[dict[int, ScanSums], Any, dict[int, int]]:
        sums, effects, ranks = defaultdict[int, ScanSums](ScanSums), 0, dict[int, int]()
        for block in piece.blocks():
            read = block.read().aligned_to(atlas)
            sampled = np.flatnonzero(block.scans.index.isin(ranked))
            ranks |= zip(
                block.scans.index[sampled], numerical_ranks(read.take(sampled)).tolist(), strict=True
            )
            for number, own in batches(block.scans):
                rows = block.scans.index[own]
                effects += contrasts.loc[rows].to_numpy().T @ sums[number].add(
                    rows, read.take(np.flatnonzero(own))
                )
        return sums, effects, ranks

    totals, effects, ranks = defaultdict[int, ScanSums](ScanSums), np.zeros(1), dict[int, int]()
    for _, (sums, effect, some) in scans.map("Sites", add_up, scans.blocks(SUMMED_TOGETHER)):
        effects, ranks = effects + effect, ranks | some
        for number, each in sums.items():
            totals[number].merge(each)
    sites, restorations = {}, restorations_of(scans)
    for number, each in sorted(totals.items()):
        own, mean = table.loc[each.rows], each.mean(table)
        volumes, cohort = own["volumes"].dropna().to_numpy(float), str(own["cohort"].iloc[0])
        typical = round(float(np.exp(np.log(volumes).mean())), 3) if len(volumes) else None
        sites[number] = Site(
            own["_site_name"].iloc[0] or cohort,
            cohort,
            mean if mean.people >= FEWEST_PEOPLE else None,
            Lengths(float(volumes.min()), typical, float(volumes.max())) if typical else None,
            each.most_dead,
            min(ranks[row] for row in each.rows if row in ranks),
            sorted(set(restorations[each.rows])),
            Calibration(np.ones(1), np.zeros(outputs)),
        )
    return sites, (effects / np.maximum(np.abs(effects).max(axis=1, keepdims=True), 1e-9)).astype(np.float16)


def match_sites(scans: Selection, atlas: Atlas, sites: Sequence[Site], others_known: bool) -> Selection:
    """Give the scans of `grouped_by_site`, on one atlas, a `_site`: an index into `sites`, or `UNKNOWN`.

    Scans with no site's name go by their cohort's. Failing that they belong to the only site, unless there are
    `others_known` that the head has no record of.
    """
    table, places = scans.scans, np.full(len(scans), UNKNOWN)
    for _, own in batches(table):
        name, cohort = (table[key].iat[own.argmax()] for key in ("_site_name", "cohort"))
        found = [at for at, site in enumerate(sites) if plain_value(site.name) == plain_value(name or cohort)]
        if not (found or name or others_known) and len(sites) == 1:
            found = [0]
        found = [at for at in found if sites[at].cohort == cohort] or found
        if len(found) > 1:
            found = _nearest_first(scans[own], atlas, sites, found)
        places[own] = found[0] if found else UNKNOWN
    return scans.assign(_site=places)


def _nearest_first(scans: Selection, atlas: Atlas, sites: Sequence[Site], namesakes: list[int]) -> list[int]:
    sums = ScanSums()
    for block in scans.blocks():
        sums.add(block.scans.index, block.read().aligned_to(atlas))
    theirs = sums.mean(scans.scans)
    return sorted(namesakes, key=lambda at: mean.distance(theirs)[0] if (mean := sites[at].mean) else np.inf)
