"""Delimited text, for every reader: its separator, its cells, and the numbers in them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parcelle.core.errors import ParcelleError

SEPARATORS = "\t;|,"
SPACES = " "
"""The separator of text whose cells are set apart by any run of white space."""
MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "<na>", "null", ".", "-"})
"""The spellings of a missing value, in lower case."""

_NUMBER = (
    r"(?i)^[-+]?(?:(?:\d+{0}?\d*|{0}\d+)(?:e[-+]?\d+)?|[1-9]\d{{0,2}}(?:{1}\d{{3}})+(?:{0}\d*)?"
    r"|inf(?:inity)?|nan)$"
)
WITH_POINT, WITH_COMMA = _NUMBER.format(r"\.", ","), _NUMBER.format(",", r"\.")
"""A number with each decimal mark. The other mark may group its thousands."""
_SPACED_THOUSANDS = "(\\d)[ \u00a0\u2009\u202f'’](\\d{3})\\b"
_EITHER = re.compile(f"{WITH_POINT}|{WITH_COMMA.removeprefix('(?i)')}", re.ASCII)


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Each row's cells. A quoted cell may hold the separator, or go on over several lines."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from rows
    except csv.Error as error:
        raise ParcelleError(f"Line {rows.line_num:,} can't be read: {error}.", "Save it again.") from error


def split_line(line: str, separator: str) -> list[str]:
    """One line's cells, trimmed."""
    if '"' not in line:
        return line.split() if separator == SPACES else [cell.strip() for cell in line.split(separator)]
    line = line.strip() if separator == SPACES else line
    return [cell.strip() for cell in next(split_rows([line], separator))]


def find_separator(lines: Iterable[str], fits: Callable[[list[str]], object]) -> str | None:
    """The separator that cuts one of the lines into the most cells which `fits` accepts, or None.

    A caller knows its header, or its rows, when it sees them. So commas inside names or numbers never mislead.
    """
    widths = dict.fromkeys(SEPARATORS, 0)
    for line in lines:
        for separator in SEPARATORS:
            if (
                separator in line
                and len(cells := split_line(line, separator)) > widths[separator]
                and fits(cells)
            ):
                widths[separator] = len(cells)
    return max(widths, key=widths.__getitem__) if any(widths.values()) else None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    if _EITHER.match(cell):
        return True
    for _ in range(2):
        cell = re.sub(_SPACED_THOUSANDS, r"\1\2", cell)
    return _EITHER.match(cell.replace("−", "-")) is not None


@dataclass(frozen=True)
class Numbers:
    """A table's cells as numbers, with R rows and C columns."""

    values: np.ndarray
    """[R, C]. NaN for a missing value, and throughout a column that is not `numeric`."""
    numeric: np.ndarray
    """[C]: whether the column was read."""
    words: np.ndarray
    """[R, C]: the cells that are no number with either mark."""
    ambiguous: np.ndarray
    """[C]: whether a column was not read because its mark may as well group thousands."""


def parse_numbers(cells: pa.Array, columns: int, usual_mark: str) -> Numbers:
    """Read trimmed cells, given row by row and null where missing. This is the one rule for decimal commas.

    A column takes the decimal mark that all its cells allow. 1.450 and 1,450 allow both, so there the table's other
    columns decide. If none has a mark, a column that is written with the `usual_mark` is read with it.
    """
    text = pc.replace_substring(cells, "−", "-")
    for _ in range(2):  # One pass joins every other group.
        text = pc.replace_substring_regex(text, _SPACED_THOUSANDS, r"\1\2")

    def where(found: pa.Array, missing: bool) -> np.ndarray:
        return found.fill_null(missing).to_numpy(zero_copy_only=False).reshape(-1, columns)

    point, comma = (where(pc.match_substring_regex(text, each), True) for each in (WITH_POINT, WITH_COMMA))
    allows: dict[str, Any] = {".": point.all(axis=0), ",": comma.all(axis=0)}
    has: dict[str, Any] = {mark: where(pc.match_substring(text, mark), False).any(axis=0) for mark in allows}
    twofold = allows["."] & allows[","] & (has["."] | has[","])
    shown = [mark for mark in allows if (allows[mark] & ~twofold & (has["."] | has[","])).any()]
    mark = shown[0] if len(shown) == 1 else usual_mark
    ambiguous = twofold & (len(shown) > 1 or (not shown and ~has[mark]))
    numeric = (allows["."] | allows[","]) & ~ambiguous
    by_comma = np.where(twofold, mark == ",", ~allows["."])
    spelled = pc.if_else(
        np.tile(by_comma, len(point)),
        pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."),
        pc.replace_substring(text, ",", ""),
    )
    spelled = pc.if_else(np.tile(numeric, len(point)), pc.utf8_ltrim(spelled, "+"), None)
    values = spelled.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(-1, columns)
    return Numbers(values, numeric, ~point & ~comma, ambiguous)


def without_missing(cells: pa.Array, spellings: Iterable[str] = MISSING) -> pa.Array:
    """Trimmed cells, with null in place of each missing value."""
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(sorted(spellings))), None, cells)


def usual_mark(separator: str) -> str:
    """Spreadsheets separate by semicolons where the comma is the decimal mark."""
    return "," if separator == ";" else "."
