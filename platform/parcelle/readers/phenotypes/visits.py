"""Find which of a table's visits each scan belongs to: by its label, or as the nearest in time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_columns
from parcelle.readers.formats.tables import SHEET, typed
from parcelle.readers.phenotypes.identifiers import in_one_spelling, match_ids

_FIRST_DATE = date(1900, 1, 1).toordinal()
_MOST_VISITS = 100
_PLAIN_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")


@dataclass(frozen=True)
class Visits:
    """A scan and a row of one person belong together where `ours` equals `theirs`."""

    column: str
    ours: pd.Series
    theirs: pd.Series
    gaps: pd.Series | None = None
    """If joined by time, the days from each scan's visit to the scan."""


def match_visits(
    people: pd.Series, labels: pd.Series, table: pd.DataFrame, subject: str, window: int | None
) -> Visits | None:
    """Choose the table's column of visits, and put both sides in terms that can be compared.

    `people` are the scans' subjects as the table spells them, and `labels` their visits. None if a side has no visits.
    """
    if labels.isna().all():
        return None

    def matched(visits: Visits) -> int:
        rows = set(zip(table[subject], visits.theirs, strict=True))
        return sum(pair in rows for pair in zip(people, visits.ours, strict=True) if pd.notna(pair[1]))

    candidates = [
        Visits(name, *in_one_spelling(labels, table[name]))
        for name in _visit_columns(table.drop(columns=subject), labels)
    ]
    best = max(candidates, key=matched, default=None)
    half = (people.notna() & labels.notna()).sum() / 2
    if best and window is None and matched(best) > half:
        return best
    days = labels.map(day_of, na_action="ignore").astype(float)
    for name in [*find_columns(table, "day"), *(each.column for each in candidates)]:
        if (theirs := _days_in(table, name, like=days)) is not None:
            nearest = _nearest(people, days, table[subject], theirs, window or 0)
            if window is None and nearest.count() <= half:
                raise ParcelleError(
                    f"Its visits ({name}: {examples(table[name].dropna().unique())}) fall on other days "
                    f"than the scans ({examples(labels.dropna().unique())}).",
                    "Give each scan the nearest visit within a number of days, as in --nearest-visit 180.",
                )
            # A row without a day cannot be matched to a scan.
            return Visits(name, nearest, theirs.fillna(np.inf), days - nearest)
    return best


def _visit_columns(table: pd.DataFrame, labels: pd.Series) -> list[str]:
    """The columns with a usual name for visits, and any that hold the scans' own labels.

    Labels as plain as 1 or A could be in any column, so they do not count.
    """
    named = [name for name in find_columns(table, "visit") if table[name].notna().any()]
    telling = [label for label in labels.dropna().unique() if len(label) > 1 and not label.isdecimal()]
    prefixed = [f"ses-{label}".casefold() for label in labels.dropna().unique()]

    @cache  # Columns share their values, such as yes and no.
    def is_label(value: str) -> bool:
        with suppress(ParcelleError):
            return value.casefold() in prefixed or bool(match_ids(telling, [value]))
        return True

    def holds_labels(name: str, cells: np.ndarray) -> bool:
        values = {cell for cell in cells if isinstance(cell, str)}
        words = (value for value in values if not _PLAIN_NUMBER.fullmatch(value))
        return (len(values) <= _MOST_VISITS or name == SHEET) and any(map(is_label, words))

    columns = zip(table.columns, table.to_numpy(object).T, strict=True)
    return named + [name for name, cells in columns if name not in named and holds_labels(name, cells)]


def day_of(label: str) -> float:
    """The day in `d0129`, `OAS30001_UDSb4_d0129`, `20110602` or `2011-06-02`, or NaN."""
    if found := re.fullmatch(r"(?:.*[_-])?(?:d|day)(\d{1,5})", label, re.IGNORECASE):
        return int(found[1])
    if found := re.fullmatch(r"(?:ses-)?((?:19|20)\d\d)[-/]?(\d\d)[-/]?(\d\d)(?:[ T].*)?", label):
        with suppress(ValueError):
            return date(*map(int, found.groups())).toordinal()
    return np.nan


def _days_in(table: pd.DataFrame, name: str, like: pd.Series) -> pd.Series | None:
    """The column as days, if it counts them as the scans do: from the start of the study, or as dates."""
    if like.isna().all():
        return None
    cells, dated = typed(table[[name]])[name], like.max() > _FIRST_DATE
    days = table[name].map(day_of, na_action="ignore").astype(float)
    days = days.where((days > _FIRST_DATE) == dated)
    if not find_columns([name], "day"):
        return days if days.count() > cells.count() / 2 else None
    if ("date" in name.casefold()) != dated or cells.isna().all():
        return None
    if not dated:
        numbers = pd.to_numeric(cells, errors="coerce")
        days = days.fillna(numbers.where(numbers % 1 == 0))
    if len(unread := table[name][days.isna() & cells.notna()]):
        form = "dates as 2011-06-02" if dated else "whole numbers of days, such as 1450"
        raise ParcelleError(
            f"Column {name} has {unread.iloc[0]!r}, which cannot be read as one day.", f"Write {form}."
        )
    return days


def _nearest(
    people: pd.Series, days: pd.Series, subjects: pd.Series, theirs: pd.Series, window: int
) -> pd.Series:
    """The day of each scan's nearest visit, or NaN if none is in the window. Of two as near, the earlier."""
    scans = pd.DataFrame({"person": people.astype(object), "day": days}).dropna().sort_values("day")
    visits = pd.DataFrame({"person": subjects.astype(object), "visit": theirs}).dropna().sort_values("visit")
    pairs = pd.merge_asof(
        scans,
        visits,
        left_on="day",
        right_on="visit",
        by="person",
        direction="nearest",
        tolerance=float(window),
    )
    return pairs["visit"].set_axis(scans.index).reindex(people.index)
