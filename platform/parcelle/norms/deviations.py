"""From a model's norms and a lab's scans to each scan's deviations, or to the reason why it has none."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from parcelle.atlases.matching import best_names
from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_columns
from parcelle.corpus.selection import IDS, Selection
from parcelle.corpus.where import matches
from parcelle.heads.status import OK, SEEN, SHIFTED, UNFAMILIAR, counts_of
from parcelle.norms.contrasts import Contrast, contrasts
from parcelle.norms.measures import NETWORK_PAIRS
from parcelle.norms.norm import Norm
from parcelle.norms.norms import Norms, covariates_of, with_sites_and_kin
from parcelle.norms.scores import EXTREME, Scores, score_scans
from parcelle.norms.sites import FEWEST_CONTROLS
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.recipe import Recipe

MOST_GROUPS = 10
Controls = str | Sequence[bool] | np.ndarray | None
"""A filter on the phenotypes, or a truth value for each scan."""


@dataclass(frozen=True)
class ScanDeviations:
    connections: np.ndarray
    regions: pd.DataFrame
    """The most unusual first."""
    networks: pd.DataFrame

    @property
    def extreme(self) -> float:
        return float(np.sum(np.abs(self.connections) > EXTREME) / np.isfinite(self.connections).sum())


@dataclass(frozen=True, repr=False)
class Deviations:
    """Where each scan, and each group, departs from the norm. Only a scan with the status `ok` has z."""

    scans: pd.DataFrame
    """The selection's table, with the columns of `people`, and each scan's `_motion`."""
    norms: dict[str, Norm]
    """By atlas, as they were applied."""
    not_given: dict[str, int]
    """For each covariate that the norms were averaged over, the number of scans that lacked it."""
    synthetic: bool
    scores: list[Scores] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)
    connections: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each scan's IDs and `z`: the upper triangle, row by row. After the command, this has only the scans of
    `--person`, and all are in its file."""

    def __repr__(self) -> str:
        return f"<Deviations: {counts_of(self.scans['status'])}>"

    @property
    def people(self) -> pd.DataFrame:
        """Each scan's IDs, `control`, `status`, `reason`, overall `deviation`, and `centile` among the controls."""
        columns = [*IDS, "control", "status", "reason", "deviation", "centile"]
        table = self.scans[columns].reset_index(drop=True)
        return table.assign(synthetic=True) if self.synthetic else table

    @property
    def regions(self) -> pd.DataFrame:
        """A row for each scan and region, with its `z`. A negative one is more weakly connected than is normal."""
        tables = [
            self._long(each, each.regions, {"region": best_names(each.atlas.labels, each.atlas)})
            for each in self.scores
        ]
        return pd.concat(tables or [pd.DataFrame(columns=[*IDS, "region", "z"])], ignore_index=True)

    @property
    def networks(self) -> pd.DataFrame:
        """A row for each scan and pair of networks that it has, with its `z`."""
        pairs = dict(zip(("network_a", "network_b"), zip(*NETWORK_PAIRS, strict=True), strict=True))
        tables = [self._long(each, each.networks, pairs).dropna(subset="z") for each in self.scores]
        return pd.concat(tables or [pd.DataFrame(columns=[*IDS, *pairs, "z"])], ignore_index=True)

    def of_subject(self, subject: str) -> Iterator[tuple[pd.Series, ScanDeviations | None]]:
        """Each scan of one person, as a row of `people`, with its z if it has any."""
        tables = self.connections, self.regions, self.networks
        for _, scan in self.people[self.people["subject"] == subject].iterrows():
            own, regions, networks = (each[(each[IDS] == scan[IDS]).all(axis=1)] for each in tables)
            if own.empty:
                yield scan, None
            else:
                regions = regions[["region", "z"]].sort_values("z", key=abs, ascending=False)
                yield (
                    scan,
                    ScanDeviations(
                        own["z"].iloc[0], regions, networks.astype({"network_a": str, "network_b": str})
                    ),
                )

    def _long(self, scores: Scores, z: np.ndarray, names: Mapping[str, Sequence[str]]) -> pd.DataFrame:
        # As categories, since each text would otherwise be held millions of times in a large cohort.
        scans = self.scans.loc[scores.scans.index, IDS].astype("category")
        measures = pd.DataFrame(names).astype("category")
        return scans.merge(measures, how="cross").assign(z=z.ravel())


def find_deviations(
    norms: Norms,
    scans: Selection,
    checks: pd.DataFrame,
    seen: Collection[str],
    recipe: Recipe,
    controls: Controls,
    by: str | None,
    keep: Callable[[Iterator[pd.DataFrame]], pd.DataFrame] = pd.concat,
) -> Deviations:
    """`checks` has each scan's status as a scan, and `seen` the people whom the norms were fitted on.

    `keep` is handed the table of connections, a block at a time, and returns what the result should hold of it.
    """
    phenotypes = Phenotypes(scans.scans, recipe)
    scans = with_sites_and_kin(scans, recipe)
    people = covariates_of(scans, recipe)
    scans = scans.assign(control=_chosen(scans.scans, controls), _motion=people["motion"])
    scans = scans.assign(_seen=scans.scans["person"].isin(seen), **checks)
    applied = {name: norm for name, atlas in scans.atlases.items() if (norm := norms.on(atlas))}
    table = pd.concat(
        [_with_status(scans.on(name).scans, applied.get(name), people) for name in scans.atlases]
    )
    scans = replace(scans, scans=table.loc[scans.scans.index])
    found = _compared(applied, scans, people, phenotypes.text("--by", by), by) if by else []

    scores: list[Scores] = []

    def connections() -> Iterator[pd.DataFrame]:
        for name, norm in applied.items():
            own = norm.prepared(
                scans[scans.scans["_control"] | (scans.scans["status"] == OK)].on(name), people
            )
            for z in score_scans(norm, own, scores.append) if (own.scans["status"] == OK).any() else ():
                yield scans.scans.loc[z.index, IDS].assign(z=z)
        if not scores:
            yield scans.scans[IDS][:0].assign(z=None)

    kept = keep(connections()).reset_index(drop=True)
    overall = pd.concat([each.scans for each in scores] or [pd.DataFrame()])
    table = scans.scans.assign(**overall.reindex(columns=["deviation", "centile"]))
    lacking = [norm.covariates.not_given(people[table["atlas"] == name]) for name, norm in applied.items()]
    not_given = {name: int(count) for name, count in pd.concat(lacking or [table[[]]]).sum().items() if count}
    return Deviations(table, applied, not_given, scans.synthetic, scores, found, kept)


def _chosen(scans: pd.DataFrame, controls: Controls) -> np.ndarray:
    if controls is None:
        return np.zeros(len(scans), bool)
    chosen = np.asarray(matches(scans, controls, "--controls") if isinstance(controls, str) else controls)
    if chosen.dtype != bool or chosen.shape != (len(scans),):
        raise ParcelleError(
            f"controls must be a filter, or True or False for each of the {len(scans)} scans."
        )
    if not chosen.any():
        raise ParcelleError("No scan passes --controls.", "See `parcelle inspect` for the values.")
    return chosen


def _with_status(scans: pd.DataFrame, norm: Norm | None, people: pd.DataFrame) -> pd.DataFrame:
    """One atlas's scans with their final status. `_in_ages` ones can be compared, and `_control` ones set a site."""
    if norm is None:
        reason = f"the norms cannot be carried to atlas {scans['atlas'].iloc[0]}: that needs geometry on both sides"
        return scans.assign(status=UNFAMILIAR, reason=reason, _in_ages=False, _control=False, _scorable=False)
    usable, in_ages = scans["status"] == OK, ~norm.covariates.outside_ages(people.loc[scans.index])
    control = scans["control"] & usable & in_ages
    others = scans["_group"].where(control).groupby(scans["_batch"]).transform("nunique")
    others -= control.groupby([scans["_batch"], scans["_group"]]).transform("any")
    scans = scans.assign(_in_ages=in_ages, _control=control, _scorable=others >= FEWEST_CONTROLS)
    ages = " to ".join(map(str, norm.covariates.ages))
    few = f"its site needs {FEWEST_CONTROLS} or more usable controls who are unrelated to it, on its scanner"
    for status, reason, rows in (
        (SHIFTED, few, ~scans["_scorable"]),
        (SHIFTED, f"its age is outside the norms, which run from {ages} years", ~in_ages),
        (SEEN, "the norms were fitted on this person", scans["_seen"]),
    ):
        scans.loc[rows & usable, ["status", "reason"]] = status, reason
    return scans


def _compared(
    norms: dict[str, Norm], scans: Selection, people: pd.DataFrame, values: pd.Series, by: str
) -> list[Contrast]:
    """Each group of column `by` against the controls' group, or else against the first in order."""
    counts = values.value_counts()
    if not 2 <= len(counts) <= MOST_GROUPS:
        raise ParcelleError(
            f"--by needs a column of 2 to {MOST_GROUPS} groups, but {by} has {len(counts)} different values.",
            "Name a column such as diagnosis or visit.",
        )
    of_controls = values[scans.scans["control"]].value_counts()
    levels = sorted(
        counts.index, key=lambda level: (-of_controls.get(level, 0), len(level) * level.isdigit(), level)
    )
    # The norms must not take away the very difference that is asked about.
    people = people.assign(**{name: np.nan for name in people if find_columns([by], name)})
    scans = scans.assign(_level=values)[(scans.scans["status"] != UNFAMILIAR) & values.notna()]
    return [
        each
        for name, norm in norms.items()
        for each in contrasts(norm, norm.prepared(scans.on(name), people), by, levels)
    ]
