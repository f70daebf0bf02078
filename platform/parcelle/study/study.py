"""A study: labelled scans, gathered into the units that are scored."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.corpus.columns import answers, find_columns, matrix_kinds
from parcelle.corpus.selection import Selection
from parcelle.people.families import family_keys
from parcelle.people.groups import Groups, Kinship
from parcelle.study.confounds import (
    OF_THE_SCAN,
    USUAL_CONFOUNDS,
    dead_regions,
    read_confounds,
    without_repeats,
)
from parcelle.study.labels import read_labels
from parcelle.study.phenotypes import Phenotypes, as_numbers
from parcelle.study.recipe import Recipe
from parcelle.study.target import Target

MAX_UNITS = 100_000
_UNIT_KEYS = {"person": ["person"], "visit": ["person", "visit"], "scan": ["person", "acquisition"]}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Note:
    """A warning about a study. A report is made to be published, so it has only the `text`."""

    text: str
    details: str = ""
    """For the terminal: the IDs of the people concerned, and advice on what to do."""


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    target: Target
    scans: Selection
    """The scans in use. Their `_unit` column is a row of `units`."""
    units: pd.DataFrame
    """A row for each person, visit or recording: its IDs, `label`, `site`, `sex` and `fold`."""
    groups: Groups
    """For each unit, the group that no split may divide."""
    related: Groups
    """The same without pairs that are only likely: each person with their duplicates and relatives."""
    confounds: pd.DataFrame
    """A row for each unit, and a column for each confound that varies."""
    left_out: pd.DataFrame
    """The `cohort`, `subject`, `scan` and `reason` of each scan that is not in use."""
    columns: dict[str, list[str]]
    """The user's columns that each key of the recipe matched."""
    notes: tuple[str, ...] = ()
    """Warnings for the report, which name nobody."""
    dead: np.ndarray | None = None
    """[units, R]: which regions are dead. It goes with the confound `dead_regions`, which is their number."""

    @property
    def labels(self) -> np.ndarray:
        return self.units["label"].to_numpy()

    @property
    def people(self) -> int:
        return self.units["person"].nunique()

    @property
    def ages(self) -> pd.Series:
        """Each scan's age, or NaN, also where age is the label."""
        return as_numbers(
            Phenotypes(self.scans.scans, self.recipe).text("columns.age", self.recipe.columns.age)
        )

    @property
    def tasks(self) -> pd.Series:
        """What was done in each scan. One with no `task` is taken to be at rest."""
        tasks = answers(self.scans.scans.reindex(columns=["task"])["task"]).fillna("rest")
        return tasks.map(lambda task: "rest" if task.startswith("rest") else task)

    @property
    def regressed(self) -> pd.DataFrame:
        """The confounds that the recipe takes out of the features, if any."""
        names = [name for name in self.confounds if name not in OF_THE_SCAN]
        return self.confounds[names if self.recipe.confounds.regress else []]

    @property
    def scanners(self) -> list[str]:
        """The confounds that say on what a scan was made, beyond its site."""
        return [name for name in self.columns.get("columns.scanner", ()) if name in self.confounds]

    @property
    def lacking_confounds(self) -> list[str]:
        """The usual confounds for which the scans have no column."""
        return [
            name
            for name in USUAL_CONFOUNDS
            if getattr(self.recipe.columns, name) and not find_columns([self.target.name], name)
            if name not in self.confounds and f"columns.{name}" not in self.columns
        ]

    @property
    def about_confounds(self) -> str:
        """For the terminal: the confounds in use, their columns, and how to name those that were not found."""
        found = []
        for name in self.confounds:
            columns = [each for each in self.columns.get(f"columns.{name}", ()) if each != name]
            found.append(f"{name} (from {', '.join(columns)})" if columns else name)
        text = f"Confounds in use: {', '.join(found) or 'none'}."
        if lacking := self.lacking_confounds:
            text += f" Not found: {', '.join(lacking)}. Name a column as in columns.{lacking[0]}=NAME."
        return text

    @property
    def about_families(self) -> str:
        if not (columns := self.columns.get("columns.family")):
            return (
                "No column of families is in use. If there are relatives, name it with columns.family=NAME."
            )
        sizes = self.units["person"].groupby(self.related).nunique()
        return (
            f"People with the same {' or '.join(columns)} are taken as relatives, and share a fold: "
            f"{sizes[sizes > 1].sum():,} people in {counted((sizes > 1).sum(), 'group')}."
        )

    def scans_of(self, units: np.ndarray) -> Selection:
        return self.scans[self.scans.scans["_unit"].isin(units)]

    def subset(self, units: np.ndarray) -> "Study":
        """A study that knows only these `units`, which must be in ascending order."""
        scans = self.scans_of(units)
        return replace(
            self,
            scans=scans.assign(_unit=units.searchsorted(scans.scans["_unit"])),
            units=self.units.iloc[units].reset_index(drop=True),
            groups=self.groups[units].renumbered(),
            related=self.related[units].renumbered(),
            confounds=self.confounds.iloc[units].reset_index(drop=True),
            dead=None if self.dead is None else self.dead[units],
        )

    def noting(self, *notes: str | Note) -> "Study":
        """The study with more warnings for its report. They are logged now, with their details."""
        made = [Note(note) if isinstance(note, str) else note for note in notes]
        for note in made:
            _log.warning(f"{note.text} {note.details}".strip())
        return replace(self, notes=(*self.notes, *(note.text for note in made)))


def build_study(
    scans: Selection,
    recipe: Recipe,
    atlases: Collection[str] = (),
    excluded: pd.DataFrame | None = None,
) -> Study:
    """Label `scans`, gather them into units, and find who belongs together.

    If `atlases` are given, scans on others are left out, like the `excluded` ones, which come with a `reason`.
    """
    table = scans.scans
    phenotypes = Phenotypes(table, recipe)
    target, rows, confounds, reason = _read(phenotypes, table, recipe, atlases)
    used = reason.isna()
    if len(kinds := matrix_kinds(table[used]).unique()) > 1:
        raise ParcelleError(
            f"A head learns from one kind of matrix, and these scans have {' and '.join(kinds)}.",
            "Leave out the corpora of the other kinds.",
        )
    # All the scans take part: an unlabelled person may be the link between two others.
    families = phenotypes.families("columns.family", recipe.columns.family)
    kinship = Kinship.of(scans, families)
    unit, first = rows["_unit"], np.unique(rows["_unit"], return_index=True)[1]
    columns = [*_UNIT_KEYS[recipe.unit], "cohort", "subject", "label", "site", "sex", "fold"]
    units = rows.groupby("_unit").first()[columns].astype({"label": int if target.classes else float})
    # The label cannot be its own confound, as age would be when age is predicted.
    own = phenotypes.used["label.column"]
    kept = [
        name
        for name in confounds
        if not find_columns(own, name) and set(own).isdisjoint(_columns_of(name, phenotypes))
    ]
    in_use = replace(
        scans, scans=table.assign(_families=family_keys(table, families))[used].assign(_unit=unit)
    )
    dead = dead_regions(in_use)
    varying = _per_unit(confounds.loc[used, kept], unit, always=["dead_regions"] if dead.size else [])
    left_out = pd.concat([excluded, table.assign(reason=reason)[~used]])
    study = Study(
        recipe,
        target,
        in_use,
        units.reset_index(drop=True),
        kinship.groups[used.to_numpy()][first].renumbered(),
        kinship.related[used.to_numpy()][first].renumbered(),
        without_repeats(varying, [*phenotypes.used["columns.scanner"], "tr"]),
        left_out[["cohort", "subject", "scan", "reason"]].reset_index(drop=True),
        {key: names for key, names in phenotypes.used.items() if names},
        dead=dead,
    )
    return study.noting(*_about_duplicates(units, kinship.duplicates))


def labelled_scans(scans: Selection, recipe: Recipe) -> Selection:
    """The scans that a study would use, with their `_unit`. It checks the labels, and reads no scan."""
    rows = _read(Phenotypes(scans.scans, recipe), scans.scans, recipe, ())[1]
    return scans[scans.scans.index.isin(rows.index)].assign(_unit=rows["_unit"])


def _read(
    phenotypes: Phenotypes, table: pd.DataFrame, recipe: Recipe, atlases: Collection[str]
) -> tuple[Target, pd.DataFrame, pd.DataFrame, pd.Series]:
    """The target, a row for each scan in use, every scan's confounds, and the reason for each that is not in use."""
    target, labels, reasons = read_labels(phenotypes, recipe.label)
    confounds = read_confounds(phenotypes, table, recipe)
    rows = table[["person", "cohort", "subject", "acquisition"]].assign(
        label=labels,
        site=confounds["site"],
        sex=confounds["sex"],
        visit=phenotypes.text("columns.visit", recipe.columns.visit).fillna(""),
        fold=phenotypes.text("folds.column", recipe.folds.column or ()),
    )
    reason = reasons.reindex(table.index).astype(object)
    if recipe.folds.column:
        reason[reason.isna() & rows["fold"].isna()] = f"{recipe.folds.column} is missing"
    if recipe.folds.protocol == "site":
        reason[reason.isna() & rows["site"].isna()] = "the site is missing"
    if atlases:
        reason[reason.isna() & ~table["atlas"].isin(atlases)] = "the model lacks its atlas"
    if reason.notna().all():
        raise ParcelleError(f"No scan is left to score: {'; '.join(reason.unique()[:5])}.")
    rows = rows[reason.isna()]
    unit = rows.groupby(_UNIT_KEYS[recipe.unit]).ngroup()
    _check(rows, unit, recipe, target)
    return target, rows.assign(_unit=unit), confounds, reason


def _columns_of(confound: str, phenotypes: Phenotypes) -> list[str]:
    used = phenotypes.used
    return used.get(f"columns.{confound}") or used.get(f"confounds.extra.{confound}", [])


def _check(rows: pd.DataFrame, unit: pd.Series, recipe: Recipe, target: Target) -> None:
    if unit.max() >= MAX_UNITS:
        raise ParcelleError(
            f"There are {unit.max() + 1:,} labelled {recipe.unit}s, and the limit is {MAX_UNITS:,}.",
            "Choose some with data.where.",
        )
    if (mixed := rows["subject"][rows.groupby(unit)["label"].transform("nunique") > 1]).size:
        raise ParcelleError(
            f"Subject {mixed.iloc[0]} has several values of {target.name}, but unit={recipe.unit} scores "
            f"one label for each {recipe.unit}.",
            "Use unit=visit or unit=scan, or choose scans with data.where.",
        )
    if (split := rows["subject"][rows.groupby("person")["fold"].transform("nunique") > 1]).size:
        raise ParcelleError(
            f"folds.column puts subject {split.iloc[0]} in several folds, so that a model would be tested "
            "on someone it was trained on.",
            "Give all of a person's scans one fold.",
        )
    if rows["label"].nunique() < 2:
        only = target.named(rows["label"].to_numpy(int if target.classes else float)[:1])[0]
        raise ParcelleError(
            f"There is one {'class' if target.classes else 'value'} only among the scans: {target.name} is "
            f"always {only}.",
            "Check label.column and data.where.",
        )


def _per_unit(confounds: pd.DataFrame, unit: pd.Series, always: Collection[str]) -> pd.DataFrame:
    """Each unit's values of the confounds that vary, and of those in `always`."""
    numeric = confounds.select_dtypes("number").columns
    grouped = confounds.groupby(unit)
    columns = {name: grouped[name].mean() if name in numeric else grouped[name].first() for name in confounds}
    varying = {
        name: values.to_numpy() for name, values in columns.items() if values.nunique() > 1 or name in always
    }
    return pd.DataFrame(varying, index=range(grouped.ngroups))


def _about_duplicates(units: pd.DataFrame, duplicates: list[tuple[str, str]]) -> list[Note]:
    labels = units.groupby("person")["label"].agg(frozenset)
    pairs = [pair for pair in duplicates if pair[0] in labels and pair[1] in labels]
    differing = [pair for pair in pairs if labels[pair[0]] != labels[pair[1]]]
    return [
        Note(f"{lead}: {counted(len(some), 'pair')}.", f"They are {examples(map(' and '.join, some), 10)}.")
        for lead, some in (
            ("One person seems to have two IDs, which are never split between training and test", pairs),
            ("The labels of these duplicates differ", differing),
        )
        if some
    ]
