"""Join one table of phenotypes to scans, by ID and visit."""

import logging
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_column, find_columns, plain
from parcelle.corpus.store import ID_COLUMNS
from parcelle.readers.formats.delimited import MISSING
from parcelle.readers.formats.tables import SHEET, cell_text, typed
from parcelle.readers.phenotypes.identifiers import in_one_spelling, match_ids, subject_columns
from parcelle.readers.phenotypes.visits import match_visits

logger = logging.getLogger(__name__)

KEYS = ("visit", "task", "run")
"""What tells a person's scans apart."""
GAP = "days_from_visit"
_RESERVED = {*ID_COLUMNS, *KEYS, "volumes", "dead_regions", "person", "block", "matrix_kind"}


@dataclass(frozen=True)
class Table:
    """A table of phenotypes as text, and how to join it."""

    name: str
    cells: pd.DataFrame
    id_column: str | None = None
    window: int | None = None
    """The most days between a scan and the visit whose row it gets."""
    asked_for: bool = True
    """False for one that was only found in the folder."""
    required: bool = True
    """Whether it is a mistake if no scan has a row in it."""


@dataclass(frozen=True)
class Joined:
    values: pd.DataFrame
    """A row for each scan."""
    found: np.ndarray
    """Whether the table has a row for each scan."""
    visit_column: str | None

    @property
    def by_visit(self) -> bool:
        return self.visit_column is not None


def own_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The table's phenotypes, typed, under names that clash with none of a corpus's own."""
    names: dict[str, str] = {}
    for name in table:
        new = "tr" if plain(name) in ("tr", "repetitiontime") and "tr" not in names.values() else name
        if new.casefold() in _RESERVED or new.startswith("_"):
            new = f"{new.lstrip('_')}_table"
            while new in table or new in names.values():
                new += "_"
            logger.info("Column %s is stored as %s, since a corpus has its own by that name.", name, new)
        names[name] = new
    phenotypes = typed(table).rename(columns=names)
    if "tr" in phenotypes and (
        phenotypes["tr"].dtype == object or not phenotypes["tr"].dropna().between(0.01, 30).all()
    ):
        logger.info("Column TR holds no repetition times in seconds, so it is stored as tr_table.")
        return phenotypes.rename(columns={"tr": "tr_table"})
    return phenotypes


def join_table(
    scans: pd.DataFrame, table: pd.DataFrame, id_column: str | None, window: int | None = None
) -> Joined | None:
    """The table's phenotypes for each scan; None if it has none of the IDs."""
    candidates = {
        name: match_ids(scans["subject"], table[name].dropna(), name)
        for name in subject_columns(table, id_column)
    }
    if not any(candidates.values()):
        return None
    column = max(candidates, key=lambda name: len(candidates[name]))
    people = scans["subject"].map(candidates[column])
    table = _rows_of_people(table, column, people)
    ours, theirs = {column: people}, {column: table[column]}
    if visits := match_visits(people, scans["visit"], table, column, window):
        ours[visits.column], theirs[visits.column] = visits.ours, visits.theirs
    for key in ("task", "run"):
        name = find_column(table.columns.drop(list(ours)), key)
        if name and scans[key].notna().any():
            ours[name], theirs[name] = in_one_spelling(scans[key], table[name])
    cohort = find_column(table, "cohort")
    if cohort and scans["cohort"].nunique() > 1 and table[cohort].isin(scans["cohort"]).any():
        ours[cohort], theirs[cohort] = scans["cohort"], table[cohort]
    elif (cohorts := scans[people.notna()].groupby("subject")["cohort"].nunique()).max() > 1:
        raise ParcelleError(
            f"Several cohorts have a {cohorts.idxmax()}.", "Add a cohort column to the table."
        )

    repeats = [name for name in find_columns(table, "subject") if table[name].equals(table[column])]
    phenotypes = own_columns(table.drop(columns=[*ours, *repeats]))
    if visits:
        # A row that names no visit holds for them all, but only in columns that the person's visits leave empty.
        named = visits.theirs.notna()
        general = ~named & ~table[column].isin(people[scans["visit"].isna()])
        if general.any():
            per_visit = phenotypes.notna().mul(named, axis=0).groupby(table[column]).transform("any")
            phenotypes = phenotypes.mask(per_visit.mul(general, axis=0))
    at, places = _pairs(list(ours.values()), list(theirs.values()))
    matched = phenotypes.iloc[places].set_axis(at)
    if SHEET in matched and matched[SHEET].dtype == object:
        matched[SHEET] = (
            matched[SHEET]
            .groupby(level=0)
            .transform(lambda names: ", ".join(names.dropna().unique()) or None)
        )
    _refuse_conflicts(matched, scans, has_visits=bool(visits))
    everyone = pd.RangeIndex(len(scans))
    values = matched.groupby(level=0).first().reindex(everyone)
    if visits and visits.gaps is not None and window is not None:
        values[GAP] = visits.gaps
    return Joined(values, everyone.isin(at), visits.column if visits else None)


def _rows_of_people(table: pd.DataFrame, column: str, people: pd.Series) -> pd.DataFrame:
    """The rows that have an ID. Totals, notes and NDA's row of descriptions would turn numbers into text."""
    ids = table[column]
    rows = table[ids.isin(people.dropna()) | ids.str.fullmatch(r"\S*\d\S*", na=False)].reset_index(drop=True)
    for name in (name for key in KEYS for name in find_columns(rows, key)):
        rows[name] = rows[name].mask(rows[name].str.lower().isin(MISSING))
    return rows


def _pairs(ours: list[pd.Series], theirs: list[pd.Series]) -> tuple[list[int], list[int]]:
    """The places of each scan and row that agree in the subject, and in every other key that the row fills in."""
    rows = defaultdict(list)
    for place, (subject, *keys) in enumerate(zip(*theirs, strict=True)):
        rows[subject].append((place, keys))
    pairs = [
        (scan, place)
        for scan, (subject, *own) in enumerate(zip(*ours, strict=True))
        for place, keys in rows[subject]
        if all(pd.isna(key) or key == mine for key, mine in zip(keys, own, strict=True))
    ]
    return [scan for scan, _ in pairs], [place for _, place in pairs]


def _refuse_conflicts(matched: pd.DataFrame, scans: pd.DataFrame, has_visits: bool) -> None:
    """Refuse a scan whose rows give it two values in one column."""
    several = matched[matched.index.duplicated(keep=False)]
    cells, firsts = (
        several.to_numpy(object),
        several.groupby(level=0).first().loc[several.index].to_numpy(object),
    )
    differs = pd.notna(cells) & (cells != firsts)
    disputed = several.columns[differs.any(axis=0)]
    if disputed.empty:
        return
    column = find_column(disputed, "label") or disputed[0]
    clashing = several.index[differs[:, several.columns.get_loc(column)]].unique()
    scan = scans.iloc[clashing[0]]
    values = " and ".join(map(cell_text, several.loc[clashing[0], column].dropna().unique()[:3]))
    visited = pd.notna(scan["visit"])
    cure = (
        "Keep one row for each visit"
        if has_visits and visited
        else "Keep one row, or give both the rows and the scans a visit"
    )
    raise ParcelleError(
        f"{scan['subject']} has {column} {values}" + f" at visit {scan['visit']}" * visited + ".",
        f"{cure} (people affected: {examples(scans['subject'].iloc[clashing].unique(), 10)}).",
    )
