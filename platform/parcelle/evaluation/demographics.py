"""Who was studied, by class and by site, and who was left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from parcelle.corpus.columns import people_of
from parcelle.study.study import Study

ALL = "all"
MAX_LEVELS = 12
"""A variable with more categories is tested, but its categories are not counted."""


@dataclass(frozen=True)
class Recordings:
    """What is known of how the scans were made. A recording counts once, on however many atlases it is."""

    count: int
    volumes: tuple[float, float] | None
    """The least and the most."""
    tr: tuple[float, float] | None
    pipelines: list[str]
    strategies: list[str]
    """The denoising of the scans that `ingest` took from images."""
    came_parcellated: bool
    """Whether other scans came as series or matrices, so that their denoising is unknown."""

    @classmethod
    def of(cls, scans: pd.DataFrame) -> "Recordings":
        each = scans.drop_duplicates(["person", "acquisition"]).reindex(columns=["volumes", "tr"])
        volumes, tr = (each[name][each[name] > 0].agg(["min", "max"]).dropna() for name in each)
        made = scans.reindex(columns=["pipeline", "denoise"])
        pipelines, strategies = (made[name].dropna().unique().tolist() for name in made)
        unknown = bool(made["denoise"].isna().any())
        return cls(len(each), tuple(volumes) or None, tuple(tr) or None, pipelines, strategies, unknown)


@dataclass(frozen=True)
class Participants:
    table: pd.DataFrame
    """The `demographics`."""
    flow: pd.DataFrame
    classes: dict[str, int]
    """The people in each."""
    cohorts: list[str]
    sites: int
    recordings: Recordings

    @classmethod
    def of(cls, study: Study) -> "Participants":
        units = study.units
        sizes = units.groupby("label")["person"].nunique()
        return cls(
            demographics(study),
            flow(study),
            {name: int(sizes.get(at, 0)) for at, name in enumerate(study.target.classes)},
            units["cohort"].unique().tolist(),
            units["site"].nunique(),
            Recordings.of(study.scans.scans),
        )

    @property
    def left_out(self) -> int:
        return int(self.flow["people_left_out"].sum())


def compare(values: pd.Series, groups: pd.Series) -> tuple[str | None, float]:
    """The name and p-value of the usual test of a difference between independent groups, if there can be one."""
    known = values.notna() & groups.notna()
    values, groups = values[known], groups[known]
    if values.nunique() < 2 or groups.nunique() < 2:
        return None, np.nan
    if not pd.api.types.is_numeric_dtype(values):
        counts = stats.contingency.crosstab(pd.factorize(groups)[0], pd.factorize(values)[0]).count
        if counts.shape == (2, 2):
            return "Fisher's exact", float(stats.fisher_exact(counts).pvalue)
        return "chi-square", float(stats.chi2_contingency(counts).pvalue)
    samples = [each.to_numpy(float) for _, each in values.groupby(groups)]
    if len(samples) > 2:
        return "Kruskal-Wallis", float(stats.kruskal(*samples).pvalue)
    if min(map(len, samples)) < 2:
        return None, np.nan
    moments = [moment for each in samples for moment in (each.mean(), each.std(ddof=1), len(each))]
    return "Welch's t", float(stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)


def per_person(table: pd.DataFrame, keys: Sequence[pd.Series]) -> pd.DataFrame:
    """One row for each value of `keys`: the mean of numbers, and the first of anything else."""
    how = {name: "mean" if pd.api.types.is_numeric_dtype(table[name]) else "first" for name in table}
    return table.groupby(list(keys), observed=True).agg(how)


def variables(study: Study) -> pd.DataFrame:
    """For each unit: the confounds other than the site, the sex even if all have one, and a measured label."""
    found = study.confounds.drop(columns="site", errors="ignore")
    if study.units["sex"].nunique() == 1:
        found = found.assign(sex=study.units["sex"])
    return found if study.target.classes else found.assign(**{study.target.name: study.labels})


def demographics(study: Study) -> pd.DataFrame:
    """A row for everyone, each class, each site, and each class at each site.

    A row's tests compare it with the others that have its `compared`: the classes, the sites, or the classes
    at its site. People count once in a row. Groups that share people, as tasks do, are not tested.
    """
    values, units = variables(study), study.units
    levels = {
        name: sorted(each.dropna().unique())
        for name, each in values.select_dtypes(exclude="number").items()
        if each.nunique() <= MAX_LEVELS
    }
    classes = pd.Series(pd.Categorical(study.target.named(study.labels), study.target.classes or None))
    sites = units["site"] if units["site"].nunique() > 1 else pd.Series(dtype=object)

    def rows(places: Any, groups: pd.Series, column: str, compared: str | None) -> pd.DataFrame:
        keys = [groups.iloc[places].rename("_group"), units["person"].iloc[places].rename("_person")]
        people = per_person(values.iloc[places].assign(_units=1), keys).drop(columns="_units")
        return _described(people, levels).rename(columns={"_group": column}).assign(compared=compared)

    everyone = slice(None)
    parts = [rows(everyone, pd.Series(ALL, units.index), "class", None)]
    if study.target.classes:
        parts.append(rows(everyone, classes, "class", "classes"))
    if len(sites):
        parts.append(rows(everyone, sites, "site", "sites"))
        if study.target.classes:
            people = units.drop_duplicates(["person", "site", "label"])
            if people["person"].is_unique:
                test, p = compare(people["label"].astype(str), people["site"])
                parts[-1] = parts[-1].assign(class_test=test, class_p=p)
            parts += [
                rows(places, classes, "class", "classes at the site").assign(site=site)
                for site, places in sites.groupby(sites).indices.items()
            ]
    records = [row for part in parts for row in part.to_dict("records")]
    table = pd.DataFrame([{"site": ALL, "class": ALL, "compared": None} | row for row in records])
    return table[sorted(table, key=lambda name: name.endswith(("_test", "_p")))]


def _described(people: pd.DataFrame, levels: dict[str, list[str]]) -> pd.DataFrame:
    """`people` are indexed by group and person."""
    groups, ids = (people.index.get_level_values(at) for at in (0, 1))
    grouped = people.groupby(level=0, observed=True)
    columns: dict[str, Any] = {"people": grouped.size()}
    for name, values in people.items():
        if pd.api.types.is_numeric_dtype(values):
            columns |= {
                f"{name}_n": grouped[name].count(),
                f"{name}_mean": grouped[name].mean(),
                f"{name}_sd": grouped[name].std(),
            }
        for level in levels.get(str(name), ()):
            columns[f"{name}: {level}"] = (values == level).groupby(level=0, observed=True).sum()
        tested = compare(values, pd.Series(groups.astype(str), people.index)) if ids.is_unique else None
        columns[f"{name}_test"], columns[f"{name}_p"] = tested or (None, np.nan)
    return pd.DataFrame(columns).reset_index()


def flow(study: Study) -> pd.DataFrame:
    """From the scans that were given to those that were analysed. A person leaves with their last scan."""
    left_out, used = study.left_out, study.scans.scans
    person = people_of(left_out)
    step, reasons = pd.factorize(left_out["reason"])
    last = pd.Series(step).groupby(person.to_numpy()).max().drop(used["person"].unique(), errors="ignore")
    table = pd.DataFrame(
        {
            "step": ["given", *(f"left out: {reason}" for reason in reasons), "analysed"],
            "scans_left_out": [0, *np.bincount(step, minlength=len(reasons)), 0],
            "people_left_out": [0, *np.bincount(last.to_numpy(int), minlength=len(reasons)), 0],
        }
    )
    return table.assign(
        scans=len(used) + len(left_out) - table["scans_left_out"].cumsum(),
        people=study.people + len(last) - table["people_left_out"].cumsum(),
    )
