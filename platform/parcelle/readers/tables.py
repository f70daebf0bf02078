"""Tables of people and scans, in CSV, TSV or xlsx, as spreadsheets save them."""

import csv
import io
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.text import read_text
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_column
from parcelle.readers.delimited import MISSING, SEPARATORS
from parcelle.readers.sheet import MAX_FILE_BYTES

logger = logging.getLogger(__name__)

MISSING_CODES = (-9999, -999)
"""ABIDE's and ADHD-200's."""
SHEET = "sheet"

_ERRORS = {"#div/0!", "#null!", "#num!", "#ref!", "#value!", "#name?"}
_TITLE_ROWS = 50
_POINT = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"
_COMMA = r"[-+]?(?:\d+,?\d*|,\d+)(?:[eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"
_CODE = r"0\d+|\d{16,}"


def read_table(path: Path, key: str) -> pd.DataFrame:
    """The cells as trimmed text, null where empty, indexed by line. The header is the row that has `key`.

    `key` is a role in `USUAL_NAMES`, or a column's name.
    """
    table, *others = read_sheets(path, key)
    if others:
        raise ParcelleError(f"{path} has sheets with other columns for the same rows.", "Keep one of them.")
    return table


def read_sheets(path: Path, key: str) -> list[pd.DataFrame]:
    """As `read_table`, with a table for each kind of sheet in a workbook."""
    if not path.is_file():
        raise ParcelleError(f"There is no table {path}.", "Check its path.")
    with concerning(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ParcelleError(
                f"It is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.", "Drop some columns."
            )
        if path.suffix.lower() in (".xls", ".ods", ".sav", ".numbers"):
            raise ParcelleError("Tables are read from CSV, TSV and xlsx.", "Save it as one of these.")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _gathered(
                {name: _frame(rows, key) for name, rows in _workbook_rows(path, key).items()}, key
            )
        rows, separator = _text_rows(path, key)
        table = _frame(rows, key)
    table.attrs["semicolons"] = separator == ";"
    return [table]


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables one under another. Columns whose names differ only in case become one."""
    spelling: dict[str, str] = {}
    return pd.concat(
        [table.rename(columns=lambda name: spelling.setdefault(name.casefold(), name)) for table in tables]
    ).astype(object)


def _gathered(sheets: dict[str, pd.DataFrame], key: str) -> list[pd.DataFrame]:
    """Sheets with the same columns, or with other people, are parts of one table. Its `sheet` says which."""
    first = find_column(next(iter(sheets.values())), key)
    sheets = {name: cells.rename(columns={find_column(cells, key): first}) for name, cells in sheets.items()}
    # A sheet that explains the columns has the key among its cells too, but no IDs under it.
    numbered = {
        name: cells for name, cells in sheets.items() if cells[first].str.contains(r"\d", na=False).any()
    }
    groups: list[dict[str, pd.DataFrame]] = []
    for name, cells in (numbered or sheets).items():
        for group in groups:
            earlier = stacked(list(group.values()))
            alike = set(map(str.casefold, cells)) == set(map(str.casefold, earlier))
            if alike or not cells[first].dropna().isin(earlier[first]).any():
                group[name] = cells
                break
        else:
            groups.append({name: cells})
    return [_with_sheet_names(group) if len(group) > 1 else next(iter(group.values())) for group in groups]


def _with_sheet_names(sheets: dict[str, pd.DataFrame]) -> pd.DataFrame:
    table = stacked(
        [cells.rename(index=f"{{}} of sheet {at}".format) for at, cells in enumerate(sheets.values(), 1)]
    )
    column = f"{SHEET}_name" if find_column(table, SHEET) else SHEET
    table[column] = [name.strip() for name, cells in sheets.items() for _ in cells.index]
    return table.astype(object)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame from Python, as `read_table` would give it."""
    if table.index.name is not None and table.index.name not in table:
        table = table.reset_index()
    text = table.astype(object).map(_stored_text).rename(columns=cell_text).reset_index(drop=True)
    return text.where(text != "").astype(object)


def _stored_text(value: object) -> str:
    """A number that was stored as one, such as 1.523, gets a 0 so that its point can't be taken to group thousands."""
    text = cell_text(value)
    return text + "0" if isinstance(value, float) and re.fullmatch(_COMMA, text) and "." in text else text


def cell_text(value: object) -> str:
    if value is None or value is pd.NA or value is pd.NaT or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return (
        value.isoformat(sep=" ").removesuffix(" 00:00:00")
        if isinstance(value, datetime)
        else str(value).strip()
    )


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers as numbers, and every spelling of a missing value as null."""
    texts = {name: _without_missing(table[name]) for name in table}
    readings = {name: _readings(text) for name, text in texts.items()}
    # 1.450 and 1,450 can be read in two ways, so the table's other numbers say which is its decimal mark.
    marks = {mark for each in readings.values() if len(each) == 1 for mark in each if mark}
    columns = {}
    for name, text in texts.items():
        numbers = _chosen(text, readings[name], marks, table.attrs.get("semicolons", False))
        if numbers is None or text.str.fullmatch(_CODE, na=False).any():
            columns[name] = text.astype(object).where(text.notna(), None)
        else:
            values = np.full(len(text), np.nan)
            values[text.notna()] = numbers.astype(object).astype(float)
            columns[name] = pd.Series(np.where(np.isin(values, MISSING_CODES), np.nan, values), text.index)
    return pd.DataFrame(columns, index=table.index)


def _without_missing(column: pd.Series) -> pd.Series:
    text = column.astype("string")
    return text.mask(text.str.lower().isin(MISSING | _ERRORS | set(map(str, MISSING_CODES))))


def _readings(text: pd.Series) -> dict[str, pd.Series]:
    """The column's numbers under each decimal mark that it allows. Numbers without a mark are under ""."""
    known = text.dropna().str.replace("−", "-").str.replace(r"(?<=\d)[\s'’](?=\d{3}\b)", "", regex=True)
    readings = {}
    if known.str.fullmatch(_POINT).all():
        readings["." if known.str.contains("[.,]").any() else ""] = known.str.replace(",", "")
    if "" not in readings and known.str.fullmatch(_COMMA).all():
        readings[","] = known.str.replace(".", "").str.replace(",", ".")
    if not readings and len(words := known[~known.str.fullmatch(f"{_POINT}|{_COMMA}")]) < len(known) / 2:
        cause = (
            f"it has {examples(map(repr, words.unique()))} among its numbers"
            if len(words)
            else "it mixes decimal marks"
        )
        logger.warning("Column %s is kept as text, because %s.", text.name, cause)
    return readings


def _chosen(
    text: pd.Series, readings: dict[str, pd.Series], marks: set[str], semicolons: bool
) -> pd.Series | None:
    if len(readings) < 2:
        return next(iter(readings.values()), None)
    if len(marks) == 1:
        return readings[min(marks)]
    example = text[text.str.contains("[.,]", na=False)].iloc[0]
    usual = "," if semicolons else "."
    if usual in example and not marks:
        return readings[usual]
    logger.warning(
        "Column %s is kept as text: the mark in %s may be a decimal mark or group thousands. "
        "Write the numbers without grouping, and with a decimal point.",
        *(text.name, example),
    )
    return None


def _text_rows(path: Path, key: str) -> tuple[list[list[str]], str]:
    """The rows, and their separator: the one that makes the widest header with the key in it."""
    text = read_text(path)

    def width_with(separator: str) -> int:
        lines = (line[: csv.field_size_limit()] for line in islice(io.StringIO(text[: 2**21]), _TITLE_ROWS))
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
        at = _find_header(rows, key)
        return 0 if at is None else len(rows[at])

    separator = max(SEPARATORS, key=width_with)
    if not (header_width := width_with(separator)):
        raise _no_header(key, text[:300].strip().split("\n")[0])
    rows: list[list[str]] = []
    try:
        rows.extend(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ParcelleError(
            f"Row {len(rows) + 1:,} can't be read: {error}.", "Save the table again."
        ) from error
    for line, row in enumerate(rows, 1):
        # A quote that is never closed swallows the whole rows below it.
        below = (part for cell in row if "\n" in cell for part in cell.split("\n")[1:])
        if any(part.count(separator) == header_width - 1 > 0 for part in below):
            raise ParcelleError(f"Row {line:,} opens a quote that it does not close. Close it, or remove it.")
    return rows, separator


def _workbook_rows(path: Path, key: str) -> dict[str, list[list[str]]]:
    """The rows of each sheet that is not hidden and has the key in a header."""
    from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()
        return ([_stored_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True))

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_FILE_BYTES:
                raise ParcelleError(
                    f"It unpacks to more than {2 * MAX_FILE_BYTES // 2**20} MB.", "Drop some columns."
                )
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            sheets = [
                each for each in shown if _find_header(islice(rows_of(each), _TITLE_ROWS), key) is not None
            ]
            if sheets:
                return {sheet.title: list(rows_of(sheet)) for sheet in sheets}
    except ParcelleError:
        raise
    except Exception as error:  # openpyxl passes on the errors of whatever it uses.
        raise ParcelleError(f"It is not a readable xlsx file ({error}).", "Save it again.") from error
    raise _no_header(key, "")


def _find_header(rows: Iterable[list[str]], key: str) -> int | None:
    """The widest early row that has the key, so that a title such as `Subject, June` is none."""
    found = [
        (-sum(map(bool, row)), at)
        for at, row in enumerate(islice(rows, _TITLE_ROWS))
        if find_column(row, key)
    ]
    return min(found)[1] if found else None


def _no_header(key: str, start: str) -> ParcelleError:
    wanted = "of IDs, such as subject or participant_id" if key == "subject" else f"named {key}"
    cure = (
        "Rename it, or for phenotypes name it with --id-column." if key == "subject" else "Check its header."
    )
    return ParcelleError(
        f"It has no column {wanted}" + (f" (it starts {start[:80]!r})" if start else "") + f". {cure}"
    )


def _frame(rows: list[list[str]], key: str) -> pd.DataFrame:
    at = _find_header(rows, key) or 0
    header = [" ".join(cell.split()) for cell in rows[at]]
    body = {}
    for line, row in enumerate(rows[at + 1 :], at + 2):
        cells = [cell.strip() for cell in row]
        if cells == header or sum(map(bool, cells)) == 0 or cells[0].startswith("# "):
            continue
        if any(cells[len(header) :]):
            raise ParcelleError(
                f"Row {line:,} has {len(cells)} cells, and the header {len(header)}.",
                "Put quotes around a value that holds the separator.",
            )
        body[line] = [cell or None for cell in cells[: len(header)]] + [None] * (len(header) - len(cells))
    cells_by_place = pd.DataFrame(list(body.values()), list(body), range(len(header)), dtype=object)
    columns: dict[str, pd.Series] = {}
    spelling: dict[str, str] = {}
    for place, name in enumerate(header):
        if not name or re.fullmatch(r"Unnamed: \d+", name):
            continue
        name = spelling.setdefault(name.casefold(), name)
        if not columns.setdefault(name, cells_by_place[place]).equals(cells_by_place[place]):
            raise ParcelleError(f"It has two columns named {name}, with different values.", "Rename one.")
    return pd.DataFrame(columns, index=cells_by_place.index)
