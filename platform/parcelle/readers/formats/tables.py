"""Tables of people and scans, in CSV, TSV or xlsx, as spreadsheets save them."""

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
import pyarrow as pa
import pyarrow.compute as pc

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.text import read_text
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_column, plain
from parcelle.readers.formats.delimited import (
    MISSING,
    WITH_COMMA,
    find_separator,
    parse_numbers,
    split_line,
    split_rows,
    usual_mark,
    without_missing,
)
from parcelle.readers.formats.grid import MAX_FILE_BYTES, SUMMARY
from parcelle.readers.formats.links import require_content

logger = logging.getLogger(__name__)

MISSING_CODES = (-9999, -999)
"""How ABIDE and ADHD-200 write a missing value."""
SHEET = "sheet"
"""The column that names the sheet of a workbook that a row came from."""
USUAL_MARK = "usual_mark"
"""The key in a table's `attrs` of the decimal mark that goes with its separator."""
_ERRORS = {"#div/0!", "#null!", "#num!", "#ref!", "#value!", "#name?"}
_TITLE_ROWS = 50
_CODE = r"^(?:0\d+|\d{16,})$"
"""Digits that a number would not keep: a leading zero, or more than a float holds."""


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
    if not (path.is_file() or path.is_symlink()):
        raise ParcelleError(f"There is no table {path}.", "Check its path.")
    with concerning(path):
        if require_content(path) > MAX_FILE_BYTES:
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
    table.attrs[USUAL_MARK] = usual_mark(separator)
    return [table]


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables one under another. Columns whose names differ only in case become one."""
    spelling: dict[str, str] = {}
    return pd.concat(
        [table.rename(columns=lambda name: spelling.setdefault(name.casefold(), name)) for table in tables]
    ).astype(object)


def _gathered(sheets: dict[str, pd.DataFrame], key: str) -> list[pd.DataFrame]:
    """Stack the sheets that have the same columns, or different people, into one table each."""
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
    with np.errstate(
        invalid="ignore"
    ):  # Comparing a NaN sets the processor's flag, which NumPy would report.
        cells = np.frompyfunc(lambda value: _stored_text(value) or None, 1, 1)(table.to_numpy(object))
    return pd.DataFrame(cells, columns=list(map(cell_text, table.columns)), dtype=object)


def _stored_text(value: object) -> str:
    """`cell_text`, with a 0 after a number such as 1.523, so that its point cannot be read as a thousands mark."""
    text = cell_text(value)
    return text + "0" if isinstance(value, float) and re.match(WITH_COMMA, text) and "." in text else text


def cell_text(value: object) -> str:
    """A value as a user would type it: 3 and not 3.0, a date without midnight, and nothing for a missing one."""
    if value is None or value is pd.NA or value is pd.NaT or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return (
        value.isoformat(sep=" ").removesuffix(" 00:00:00")
        if isinstance(value, datetime)
        else str(value).strip()
    )


def is_numeric(table: pd.DataFrame) -> np.ndarray:
    return np.array([dtype.kind in "fiub" for dtype in table.dtypes], dtype=bool)


def holds_text(table: pd.DataFrame) -> np.ndarray:
    """Which columns have a value, and are not numbers."""
    text = ~is_numeric(table)
    text[text] = pd.notna(table.loc[:, text].to_numpy(object)).any(axis=0)
    return text


def text_cells(table: pd.DataFrame) -> np.ndarray:
    """Every cell as text, or None."""
    cells = table.to_numpy(object, copy=True)
    cells[missing := pd.isna(cells)] = None
    numbers = ~missing & is_numeric(table)
    cells[numbers] = [cell_text(each) for each in cells[numbers]]
    return cells


def in_blocks(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its text as one block of objects. pandas handles each column of its own `str` type singly."""
    numeric = is_numeric(table)
    text = pd.DataFrame(text_cells(table.loc[:, ~numeric]), table.index, table.columns[~numeric], object)
    return pd.concat([table.loc[:, numeric], text], axis=1)[table.columns]


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """A table of text with its columns of numbers as numbers, and every spelling of a missing value as null."""
    if not table.shape[1]:
        return pd.DataFrame(index=table.index)
    cells = pa.array(table.to_numpy(object).ravel(), pa.string(), from_pandas=True)
    cells = without_missing(cells, MISSING | _ERRORS | set(map(str, MISSING_CODES)))
    numbers = parse_numbers(cells, table.shape[1], table.attrs.get(USUAL_MARK, "."))
    text = cells.to_numpy(zero_copy_only=False).reshape(table.shape)
    codes = pc.match_substring_regex(cells, _CODE).fill_null(False).to_numpy(zero_copy_only=False)
    numeric = numbers.numeric & ~(codes.reshape(table.shape) | np.isinf(numbers.values)).any(axis=0)
    names = list(table.columns)
    for at in np.flatnonzero(~numbers.numeric):
        _say_why_text(names[at], text[:, at], numbers.words[:, at], numbers.ambiguous[at])
    values = np.where(np.isin(numbers.values, MISSING_CODES), np.nan, numbers.values)
    parts = [
        pd.DataFrame(values[:, numeric], table.index, table.columns[numeric]),
        pd.DataFrame(text[:, ~numeric], table.index, table.columns[~numeric], dtype=object),
    ]
    return pd.concat(parts, axis=1)[table.columns]


def _say_why_text(name: str, cells: np.ndarray, words: np.ndarray, ambiguous: bool) -> None:
    """Warn of a column that is mostly numbers, and could not be read as such."""
    filled = [cell for cell in cells if cell is not None]
    if ambiguous:
        logger.warning(
            "Column %s is kept as text: the mark in %s may be a decimal mark or group thousands. "
            "Write the numbers without grouping, and with a decimal point.",
            *(name, next(cell for cell in filled if re.search("[.,]", cell))),
        )
    elif not words.any():
        logger.warning("Column %s is kept as text, because it mixes decimal marks.", name)
    elif words.sum() < len(filled) / 2:
        found = examples(map(repr, dict.fromkeys(cells[words])))
        logger.warning("Column %s is kept as text, because it has %s among its numbers.", name, found)


def read_columns(path: Path, names: str) -> pd.DataFrame:
    """The columns of a pipeline's table whose `plain` names match a pattern, as numbers. There may be none."""

    def fitting(cells: list[str]) -> list[int]:
        return [at for at, name in enumerate(cells) if re.fullmatch(names, plain(name))]

    with concerning(path.name):
        try:
            require_content(path)
            lines = [line for line in read_text(path).split("\n") if re.search(r"\w", line)]
        except OSError as error:
            raise ParcelleError(f"It can't be read ({error.strerror}).", "Copy or fetch it again.") from error
        separator = find_separator(lines[:1], fitting) or find_separator(lines[:_TITLE_ROWS], fitting) or "\t"
        rows = split_rows(lines, separator)
        if (header := next(filter(fitting, islice(rows, _TITLE_ROWS)), None)) is None:
            return pd.DataFrame()
        places = fitting(header)
        cells = [row[at].strip() if at < len(row) else "" for row in rows for at in places]
        numbers = parse_numbers(
            without_missing(pa.array(cells, pa.string())), len(places), usual_mark(separator)
        )
        if not numbers.numeric.all():
            name = header[places[np.argmin(numbers.numeric)]]
            raise ParcelleError(f"Its column {name} does not hold plain numbers.", "Export it again.")
    return pd.DataFrame(numbers.values, columns=[header[at].strip() for at in places])


def _text_rows(path: Path, key: str) -> tuple[list[list[str]], str]:
    """The rows of a text file, and their separator."""
    text = read_text(path)
    first = list(islice(io.StringIO(text), _TITLE_ROWS))
    separator = find_separator(first, lambda cells: find_column(cells, key)) or "\t"
    if (header := _find_header((split_line(line, separator) for line in first), key)) is None:
        raise _no_header(key, text[:300].strip().split("\n")[0])
    header_width = len(split_line(first[header], separator))
    rows = list(split_rows(io.StringIO(text), separator))
    for line, row in enumerate(rows, 1):
        # A quote that is never closed swallows the whole rows below it.
        below = (part for cell in row if "\n" in cell for part in cell.split("\n")[1:])
        if any(part.count(separator) == header_width - 1 > 0 for part in below):
            raise ParcelleError(
                f"Row {line:,} opens a quote that it does not close.", "Close it, or remove it."
            )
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
    """The place of the widest early row that has the key. A title such as `Subject, June` is narrower."""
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
        f"It has no column {wanted}" + (f" (it starts {start[:80]!r})" if start else "") + ".", cure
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
    firsts = [next(filter(None, cells)) for cells in body.values()]
    if [at for at, cell in enumerate(firsts) if SUMMARY.fullmatch(cell)] == [len(body) - 1]:
        body.popitem()  # A spreadsheet's row of totals.
    grid = np.array(list(body.values()), dtype=object).reshape(len(body), len(header))
    places: dict[str, int] = {}
    for place, name in enumerate(header):
        if name and not re.fullmatch(r"Unnamed: \d+", name):
            first = places.setdefault(name.casefold(), place)
            if first != place and (grid[:, first] != grid[:, place]).any():
                raise ParcelleError(
                    f"It has two columns named {header[first]}, with different values.", "Rename one."
                )
    kept = list(places.values())
    return pd.DataFrame(grid[:, kept], list(body), [header[place] for place in kept], object)
