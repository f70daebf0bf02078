"""Who was studied, by class and by site, and who was left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.corpus.columns import find_columns, in_months, people_of
from parcelle.study.disclosure import ShownCells, shown_sizes, without_rare
from parcelle.study.recipe import Column
from parcelle.study.study import Study

ALL = "all"
MAX_LEVELS = 12
"""The categories of a variable that has more are neither counted nor tested."""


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
    censoring: list[str]
    """The thresholds at which `ingest` censored volumes."""
    came_parcellated: bool
    """Whether other scans came as series or matrices, so that their denoising is unknown."""

    @classmethod
    def of(cls, scans: pd.DataFrame) -> "Recordings":
        each = scans.drop_duplicates(["person", "acquisition"]).reindex(columns=["volumes", "tr"])
        volumes, tr = (each[name][each[name] > 0].agg(["min", "max"]).dropna() for name in each)
        made = scans.reindex(columns=["pipeline", "denoise", "censoring"])
        pipelines, strategies, censoring = (made[name].dropna().unique().tolist() for name in made)
        unknown = bool(made["denoise"].isna().any())
        return cls(
            len(each), tuple(volumes) or None, tuple(tr) or None, pipelines, strategies, censoring, unknown
        )


@dataclass(frozen=True)
class Participants:
    table: pd.DataFrame
    """The `demographics`."""
    flow: pd.DataFrame
    classes: dict[str, int]
    """The people in each. It is empty if a class is too small for that to be published."""
    cohorts: list[str]
    sites: int
    recordings: Recordings
    units: dict[str, str]
    """Of the table's variables, where they are known."""

    @classmethod
    def of(cls, study: Study) -> "Participants":
        units = study.units
        sizes = shown_sizes(units["person"], units["label"])
        return cls(
            demographics(study),
            flow(study),
            {
                name: int(sizes.get(at, 0))
                for at, name in enumerate(study.target.classes)
                if not sizes.hasnans
            },
            units["cohort"].unique().tolist(),
            units["site"].nunique(),
            Recordings.of(study.scans.scans),
            _units(study),
        )

    @property
    def left_out(self) -> int:
        return int(self.flow["people_left_out"].sum())


def label_unit(study: Study) -> str:
    """What `label.measured_in` says or, for an age, its column."""
    label = study.recipe.label
    return label.measured_in or (_age_unit(label.column) if predicts_age(study) else "")


def predicts_age(study: Study) -> bool:
    names = [study.target.name, *study.columns.get("label.column", ())]
    return not study.target.classes and bool(find_columns(names, "age"))


def _age_unit(column: Column) -> str:
    """Months become years as they are read, unless the recipe names that very column."""
    named = [column] if isinstance(column, str) else column
    return "months" if all(map(in_months, named)) else "years"


def _units(study: Study) -> dict[str, str]:
    displacement = all(
        re.search("(?i)fd|displacement|rms", name) for name in study.columns.get("columns.motion", ())
    )
    return {
        "age": _age_unit(study.recipe.columns.age),
        "motion": "mm" if displacement else "",
        study.target.name: label_unit(study),
    }


def compare(values: pd.Series, groups: Any) -> tuple[str | None, float]:
    """The name and p-value of the usual test of a difference between independent groups, if there can be one."""
    known = values.notna().to_numpy() & pd.notna(groups := np.asarray(groups))
    (group, names), (category, distinct) = (pd.factorize(each[known]) for each in (groups, values.to_numpy()))
    if len(names) < 2 or len(distinct) < 2:
        return None, np.nan
    if not pd.api.types.is_numeric_dtype(values):
        counts = scipy.stats.contingency.crosstab(group, category).count
        if counts.shape == (2, 2):
            return "Fisher's exact", float(scipy.stats.fisher_exact(counts).pvalue)
        return "chi-square", float(scipy.stats.chi2_contingency(counts).pvalue)
    samples = [distinct[category[group == each]].astype(float) for each in range(len(names))]
    if len(samples) > 2:
        return "Kruskal-Wallis", float(scipy.stats.kruskal(*samples).pvalue)
    if min(map(len, samples)) < 2:
        return None, np.nan
    moments = [moment for each in samples for moment in (each.mean(), each.std(ddof=1), len(each))]
    return "Welch's t", float(scipy.stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)


def per_person(values: pd.Series, people: Any) -> pd.Series:
    """Each person's mean of a number, or their first value of anything else."""
    return values.groupby(people).agg("mean" if pd.api.types.is_numeric_dtype(values) else "first")


def variables(study: Study) -> pd.DataFrame:
    """For each unit: the confounds other than the site, the sex even if all have one, and a measured label."""
    found = study.confounds.drop(columns="site", errors="ignore")
    for name in found.select_dtypes(exclude="number").columns.difference(["sex"]):
        found[name] = without_rare(found[name], study.units["person"])
    if study.units["sex"].nunique() == 1:
        found = found.assign(sex=study.units["sex"])
    return found if study.target.classes else found.assign(**{study.target.name: study.labels})


def demographics(study: Study) -> pd.DataFrame:
    """A row for everyone, each class, each site, and each class at each site.

    A row's tests compare it with the others that have its `compared`: the classes, the sites, or the classes
    at its site. People count once in a row. Groups that share people, as tasks do, are not tested.
    A cell that would be about fewer than five people, or give such a cell away, is empty, and so is its test.
    """
    units, values = study.units, variables(study)
    nothing = pd.Series(None, units.index, dtype=object)
    people = pd.DataFrame(
        {
            "person": units["person"],
            "site": units["site"] if units["site"].nunique() > 1 else nothing,
            "class": study.target.named(study.labels) if study.target.classes else nothing,
        }
    )
    groups = _groups(people, study.target.classes)
    table = pd.DataFrame(
        [(each.site or ALL, each.label or ALL, each.compared) for each in groups],
        columns=["site", "class", "compared"],
    )
    ids = pd.factorize(people["person"])[0]
    sizes = [len(set(ids[each.units])) for each in groups]
    # A site whose size is withheld shows nothing. Any other shows its size, which says nothing about its classes.
    open_sites = {None, *shown_sizes(people["person"], people["site"]).dropna().index}
    # Everyone and the classes come first, and then the sites from the largest down, so that the least is lost.
    order = sorted(
        (at for at, each in enumerate(groups) if each.site in open_sites),
        key=lambda at: (groups[at].site is not None, -sizes[at]),
    )
    whole_sites = np.array([each.label is None and each.site in open_sites for each in groups])
    shown = _shown(people, groups, order) | whole_sites
    table["people"] = pd.Series(sizes, dtype="Int64").where(shown)
    for name, column in values.items():
        table = table.join(_described(str(name), column, people, groups, order))
    once, by_site = people.drop_duplicates(), table["compared"] == "sites"
    if study.target.classes and by_site.any() and shown.all() and once["person"].is_unique:
        test, p = compare(once["class"], once["site"])
        table = table.assign(class_test=by_site.map({True: test}), class_p=by_site.map({True: p}))
    return table[sorted(table, key=lambda name: name.endswith(("_test", "_p")))]


@dataclass(frozen=True)
class _Group:
    """A row of the demographics. Its `site` and its class, `label`, are None where it has all of them."""

    site: str | None
    label: str | None
    units: np.ndarray

    @property
    def compared(self) -> str | None:
        if self.site is None:
            return None if self.label is None else "classes"
        return "sites" if self.label is None else "classes at the site"

    @property
    def cells(self) -> list[tuple[str | None, str | None]]:
        """What showing it gives away: a class at a site is shown only with that site."""
        return [(self.site, None), (self.site, self.label)]


def _groups(people: pd.DataFrame, classes: Sequence[str]) -> list[_Group]:
    labels, everyone = people["class"].to_numpy(), np.arange(len(people))
    sites = people.groupby("site").indices

    def by_class(site: Any, units: np.ndarray) -> list[_Group]:
        # A class that a site lacks has a row too, or else the rows alone would tell a small site's classes.
        return [_Group(site, name, units[labels[units] == name]) for name in classes]

    return [
        _Group(None, None, everyone),
        *by_class(None, everyone),
        *(_Group(str(site), None, units) for site, units in sites.items()),
        *(each for site, units in sites.items() for each in by_class(site, units)),
    ]


def _shown(people: pd.DataFrame, groups: Sequence[_Group], order: Sequence[int]) -> pd.Series:
    """For each group, whether a figure about these `people` may be published. Only those in `order` are tried."""
    cells = ShownCells(people["person"], [people["site"], people["class"]])
    admitted = {at for at in order if cells.admit(*groups[at].cells)}
    return pd.Series([at in admitted for at in range(len(groups))])


def _described(
    name: str, values: pd.Series, people: pd.DataFrame, groups: Sequence[_Group], order: Sequence[int]
) -> pd.DataFrame:
    """One variable's columns: its mean and spread or the counts of its categories, and its tests."""
    known, numeric, rows = values.notna(), pd.api.types.is_numeric_dtype(values), pd.RangeIndex(len(groups))
    units = np.concatenate([each.units for each in groups])
    row = rows.repeat([len(each.units) for each in groups])
    each = per_person(values.iloc[units], [row, pd.factorize(people["person"])[0][units]])
    row, person = (each.index.get_level_values(level).to_numpy() for level in (0, 1))
    if numeric:
        table = each.groupby(row).agg(n="count", mean="mean", sd="std").reindex(rows).fillna({"n": 0})
        whole = _shown(people[known], groups, order).to_numpy()
        table = table.astype({"n": "Int64"}).add_prefix(f"{name}_")[whole].reindex(rows)
    else:
        levels = sorted(values[known].unique()) if values.nunique() <= MAX_LEVELS else []
        counts = pd.DataFrame(
            {level: np.bincount(row[each.eq(level).fillna(False)], minlength=len(rows)) for level in levels},
            rows,
        )
        shown = _shown_counts(counts, values[known], people[known], groups, order)
        table, whole = (
            counts.astype("Int64").where(shown).add_prefix(f"{name}: "),
            shown.all(axis=1) & bool(levels),
        )
    tests, p = np.full(len(rows), None), np.full(len(rows), np.nan)
    rivals = pd.Series([f"{group.compared} {group.label and group.site}" for group in groups])
    for compared in rivals.groupby(rivals).indices.values():
        if whole[compared].all() and len(set(person[inside := np.isin(row, compared)])) == inside.sum():
            tests[compared], p[compared] = compare(each[inside], row[inside])
    return table.assign(**{f"{name}_test": tests, f"{name}_p": p})


def _shown_counts(
    counts: pd.DataFrame,
    values: pd.Series,
    people: pd.DataFrame,
    groups: Sequence[_Group],
    order: Sequence[int],
) -> np.ndarray:
    """Which of the `counts`, by [group, category], may be published. A group's largest come first."""
    cells = ShownCells(people["person"], [people["site"], people["class"], values])
    shown, largest_first = np.zeros(counts.shape, bool), np.argsort(-counts.to_numpy(), axis=1, kind="stable")
    for at in order:
        group = groups[at]
        for level in largest_first[at]:
            shown[at, level] = cells.admit(*group.cells, (group.site, group.label, counts.columns[level]))
    return shown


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
