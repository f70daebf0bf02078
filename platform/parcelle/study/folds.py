"""Folds and random samples that keep each person, with their duplicates and family, on one side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.people.groups import Groups
from parcelle.study.study import Note, Study

MAX_FOLDS = 1_000
LEAST_FOR_REFERENCE = 150
"""The mean scan of this many people is as good a tangent reference as that of all who train."""
_LEAST_PER_CLASS = 2
_LEAST_FOR_REGRESSION = 5
_QUANTILES = 4


@dataclass(frozen=True)
class Fold:
    repeat: int
    name: int | str
    train: np.ndarray
    """Rows of the study's units."""
    test: np.ndarray


def make_folds(study: Study) -> list[Fold]:
    """The recipe's folds. Folds that could not be trained or scored are refused here, before any work."""
    if not study.recipe.folds.random:
        return _make_folds(study, study.related)
    _require_people(study, study.recipe.folds.count)
    try:
        return _make_folds(study, study.groups)
    except ParcelleError:  # Pairs that are only likely must not be why a study is refused.
        return _make_folds(replace(study, groups=study.related), study.related)


def _make_folds(study: Study, groups: Groups) -> list[Fold]:
    settings, units = study.recipe.folds, study.units
    _require_classes_on_each_atlas(study)
    if settings.column:
        assignments = [units["fold"].groupby(groups).transform("first").to_numpy()]
    elif settings.protocol == "site":
        assignments = [units["site"].to_numpy()]
    else:
        assignments = [
            _deal(study, settings.count, np.random.default_rng([study.recipe.seed, repeat]))
            for repeat in range(settings.repeats)
        ]
    count = sum(len(set(assignment)) for assignment in assignments)
    if not 2 <= count <= MAX_FOLDS:
        key = "folds.column" if settings.column else f"folds.protocol={settings.protocol}"
        raise ParcelleError(f"{key} gives {count:,} folds here, but there must be from 2 to {MAX_FOLDS:,}.")
    folds = []
    for repeat, assignment in enumerate(assignments):
        if settings.column and all(name.isdecimal() and name == str(int(name)) for name in assignment):
            assignment = assignment.astype(int)
        for name in np.unique(assignment).tolist():
            test = np.flatnonzero(assignment == name)
            # Someone scanned at two sites is tested at each, and never trained on at the other.
            folds.append(Fold(repeat, name, np.flatnonzero(~np.isin(groups, groups[test])), test))
    _check(study, folds)
    return folds


def references(study: Study, folds: Sequence[Fold]) -> dict[int, np.ndarray]:
    """For each fold's index, the training units whose mean scan is its tangent reference.

    Folds that share a reference are adjacent, so that in this order each reference is computed once.
    """
    return {place: units for units, places in reference_runs(study, folds) for place in places}


def reference_runs(study: Study, folds: Sequence[Fold]) -> list[tuple[np.ndarray, list[int]]]:
    """The units of each tangent reference, with the indices of the folds that share it.

    Tangent features are most of a fold's work, so a run of folds shares them if enough people train in every one.
    In a small study none do, and each fold takes all its training units.
    """
    people = pd.factorize(study.units["person"])[0]
    atlases = study.scans.scans.groupby("atlas")["_unit"].unique()
    # A few sites are not a fair sample, so unless folds are random, the reference needs half of the people.
    share = 0 if study.recipe.folds.random else 0.5
    least = [max(LEAST_FOR_REFERENCE, share * len(np.unique(people[own]))) for own in atlases]
    # Folds of different repeats have more people in common than folds of one, so the repeats take turns.
    repeats = pd.Series([fold.repeat for fold in folds])
    first, *others = repeats.groupby(repeats).cumcount().sort_values(kind="stable").index
    runs = [(folds[first].train, [first])]
    for place in others:
        common = np.intersect1d(runs[-1][0], folds[place].train)
        counts = [len(np.unique(people[np.intersect1d(common, own)])) for own in atlases]
        if np.greater_equal(counts, least).all():
            runs[-1] = common, [*runs[-1][1], place]
        else:
            runs.append((folds[place].train, [place]))
    return runs


def last_reference(study: Study, folds: Sequence[Fold]) -> np.ndarray:
    """The units of the saved model's tangent reference: those of the last folds if folds share one, or else all."""
    runs = reference_runs(study, folds)
    return (
        runs[-1][0] if len(runs) < len(folds) and study.recipe.folds.random else np.arange(len(study.units))
    )


def note_on_moved_people(study: Study) -> list[Note]:
    """A note on the people whom `make_folds` takes out of the user's fold, to join duplicates or family."""
    units = study.units
    people = units["subject"][
        units["fold"].notna() & (units["fold"] != units["fold"].groupby(study.related).transform("first"))
    ]
    text = f"Moved to the fold of a duplicate or relative: {counted(people.nunique(), 'person', 'people')}."
    return [Note(text, f"They are {examples(people.unique(), 10)}.")] if len(people) else []


def _deal(study: Study, count: int, random: np.random.Generator) -> np.ndarray:
    """Deal the groups out like cards, so that each fold gets its share of every class."""
    groups = shuffled_groups(study, np.arange(len(study.units)), study.labels, random).index
    return pd.Series(np.arange(len(groups)) % count, groups)[study.groups].to_numpy()


def _people_by_class(study: Study, units: np.ndarray) -> dict[str, int]:
    labels, groups = study.labels[units], study.related[units]
    if not study.target.classes:
        return {f"a value of {study.target.name}": len(set(groups))}
    return {f"class {name}": len(set(groups[labels == at])) for at, name in enumerate(study.target.classes)}


def _require_classes_on_each_atlas(study: Study) -> None:
    """Each atlas has its own ridge, so no folds can help an atlas that lacks a class."""
    classes, units = set(study.labels), study.scans.scans.groupby("atlas")["_unit"].unique()
    found = {str(atlas): set(study.labels[own]) for atlas, own in units.items()}
    if not study.target.classes or all(own == classes for own in found.values()):
        return
    listed = "; ".join(
        f"{atlas} has {' and '.join(study.target.named(np.array(sorted(own))))}"
        for atlas, own in found.items()
    )
    whole = [atlas for atlas, own in found.items() if own == classes]
    raise ParcelleError(
        f"The label goes with the atlas ({listed}), as when controls are borrowed from another study. A difference "
        "between the classes could not be told from one between the atlases and their pipelines.",
        "Parcellate everyone with the same atlas and pipeline"
        + (f", or use data.atlases=[{','.join(whole)}]." if whole else "."),
    )


def _require_people(study: Study, folds: int) -> None:
    for what, people in _people_by_class(study, np.arange(len(study.units))).items():
        if people < folds:
            raise ParcelleError(
                f"{people} unrelated people have {what}, which is fewer than the {folds} folds.",
                "Add people, lower folds.count, or change label.classes.",
            )


def _check(study: Study, folds: list[Fold]) -> None:
    least = _LEAST_PER_CLASS if study.target.classes else _LEAST_FOR_REGRESSION
    for atlas, units in study.scans.scans.groupby("atlas")["_unit"].unique().items():
        for fold in folds:
            for what, people in _people_by_class(study, np.intersect1d(fold.train, units)).items():
                if people < least:
                    raise ParcelleError(
                        f"Without fold {fold.name}, {people} unrelated people on atlas {atlas} have {what}, "
                        f"and training needs {least}.",
                        "Use other folds, or choose atlases with data.atlases.",
                    )
    if study.target.classes and all(len(set(study.labels[fold.test])) < 2 for fold in folds):
        raise ParcelleError(
            "Every fold has one class only, so none can be scored, and the label cannot be told from "
            "whatever sets the folds.",
            "Use folds that mix the classes.",
        )


def subsample(
    study: Study, units: np.ndarray, labels: np.ndarray, share: float, random: np.random.Generator, least: int
) -> np.ndarray:
    """About `share` of the groups among `units`, and `least` or more of each class. No other label is read."""
    chosen: list[int] = []
    for _, groups in shuffled_groups(study, units, labels, random).groupby("stratum"):
        count = min(max(round(share * len(groups)), least), len(groups))
        chosen += groups.index[np.arange(count) * len(groups) // count].tolist()
    return units[np.isin(study.groups[units], chosen)]


def shuffled_groups(
    study: Study, units: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """A row for each group, sorted by its label's class or quantile, and shuffled within each.

    Strata ignore the site. Matching each site's labels across folds would hand a chance link of site and
    label from training to test: on shuffled labels, 80 people at four sites, confounds then score 0.56.
    """
    own = labels[units]
    if study.target.classes:
        # A group with several labels goes by its rarest, which is the one that a fold might lack.
        stratum = np.argsort(np.argsort(np.bincount(own), kind="stable"))[own]
    else:
        stratum = np.searchsorted(np.quantile(own, np.arange(1, _QUANTILES) / _QUANTILES), own)
    groups = pd.DataFrame({"stratum": stratum}).groupby(study.groups[units]).min()
    return groups.assign(chance=random.random(len(groups))).sort_values(["stratum", "chance"])
