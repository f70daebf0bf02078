"""Numbers in text: .1D, .txt, .csv and .tsv, with or without a header and a column of labels."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import USUAL_NAMES, find_column, plain
from parcelle.readers.formats.delimited import (
    MISSING,
    SEPARATORS,
    SPACES,
    find_separator,
    is_number,
    parse_numbers,
    split_line,
    usual_mark,
    without_missing,
)
from parcelle.readers.formats.grid import MAX_REGIONS, SUMMARY, Grid, Labels, check_size, triangle_side
from parcelle.readers.formats.tables import USUAL_MARK

_INDEX_NAMES = {"", "unnamed0", "index", "time", "times", "t", "tr", "timepoint", "volume", "frame"}
_INDEX_NAMES |= {"node", "region", "roi", "label", "parcel"}
_COMMENT = re.compile(r'[ \t"]*(?:%|#(?!N/A|[A-Z/0]+[!?]))')  # #DIV/0! is a spreadsheet's error.
_BOUNDARY = "\x1f"
_MOST_LINES = 510_000  # One for each connection of 1,000 regions.
_SUBJECT = {plain(name) for name in USUAL_NAMES["subject"]}
_DESCRIPTIVE = {plain(name) for names in USUAL_NAMES.values() for name in names} | {"task", "run", "cohort"}
_MEASURE = re.compile(r"\W?([-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(\D*)", re.IGNORECASE)


@dataclass(frozen=True)
class _Line:
    number: int
    text: str

    def cells(self, separator: str) -> list[str]:
        return split_line(self.text, separator)


def read_numbers(text: str) -> Grid:
    """The grid in a text, without its titles, comments, notes and empty margins."""
    if text.count("\n") > _MOST_LINES:
        raise ParcelleError(
            f"It has more than the limit of {_MOST_LINES:,} lines.", "Parcellate it, or split it."
        )
    lines = [_Line(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" ")]
    filled = [line for line in lines if line.text.strip(SEPARATORS + ' "') and not _is_comment(line)]
    if not filled:
        raise ParcelleError("It is empty.", "Export it again.")
    typical = filled[len(filled) // 2]
    if max(map(typical.text.count, SEPARATORS + SPACES)) > 25 * MAX_REGIONS**2:
        raise ParcelleError(
            f"Its lines are longer than the limit of {MAX_REGIONS:,} regions allows.", "Parcellate it."
        )
    separator = find_separator([typical.text], _mostly_values) or SPACES
    cells = typical.cells(separator)
    header, body = _find_body(lines, separator, len(cells))
    if header and _names_subject(header) and (people := _read_people(header, body, separator, cells)):
        return people
    # AFNI's 3dROIstats starts each row with two cells of text.
    leading = next((at for at, cell in enumerate(cells[:2]) if _is_value(cell)), 2)
    check_size((len(body) - (len(body) > 3), len(cells) - leading - (len(cells) - leading > 3)))
    rows = _split(body, separator, len(cells))
    values, blank = _parse(
        pc.list_slice(rows, leading).flatten() if leading else rows.flatten(), body, separator
    )
    labels = [_column(rows, place) for place in range(max(leading, 1))]
    for column in labels[:leading]:
        _refuse_measures(column, body)
    return _label(values, blank, header, labels[0], leading)


def _names_subject(cells: list[str]) -> bool:
    return not _SUBJECT.isdisjoint(map(plain, cells[:10] + cells[-10:]))


def _read_people(header: list[str], body: list[_Line], separator: str, typical: list[str]) -> Grid | None:
    """A table with a row of connections for each person.

    None if every row has one ID, or if the IDs may be those of regions or volumes.
    """
    body = [line for line in body if line.text.strip(SEPARATORS + ' "')]
    body = body[:-1] if body and SUMMARY.fullmatch(body[-1].cells(separator)[0]) else body
    if len(header) != len(typical) or not body:
        return None
    rows = _split(body, separator, len(header))
    numbered = [re.sub(r"\d+", "0", name) for name in header]
    usual, count = Counter(numbered).most_common(1)[0]
    if count > 0.75 * len(header) and triangle_side(count):  # Such as V1, V2, and so on.
        own = [name != usual for name in numbered]
    else:
        own = [
            not name or plain(name) in _DESCRIPTIVE or not _is_value(cell)
            for name, cell in zip(header, typical, strict=True)
        ]
    columns = {name: _column(rows, at) for at, name in enumerate(header) if name and own[at]}
    people = pd.DataFrame(columns, index=[line.number for line in body])
    people.attrs[USUAL_MARK] = usual_mark(separator)
    subject, numeric = find_column(people, "subject") or "", np.logical_not(own)
    labels = Labels.of(np.array(header)[numeric]) if numeric.any() else None
    # A column named id may as well number volumes, or name regions beside numbered volumes.
    counting = (
        labels and plain(subject) == "id" and (labels.positional or Labels.of(people[subject]).positional)
    )
    if (
        not labels
        or people[subject].nunique() == 1 < len(body)
        or (counting and not triangle_side(len(labels.names)))
    ):
        return None
    values = _parse(rows.flatten().filter(np.tile(numeric, len(body))), body, separator)[0]
    return Grid(values, columns=labels, people=people)


def _refuse_measures(cells: list[str], body: list[_Line]) -> None:
    """Refuse a first column of numbers with a unit or a typing slip in them, which would pass for labels.

    A column of times may have a unit, and is known by ascending.
    """
    found = [each for cell in cells if (each := _MEASURE.fullmatch(cell))]
    values = np.array([float(each[1].replace(",", ".").replace("−", "-")) for each in found])
    alike = np.any(values % 1 > 0) or len({each[2] for each in found if each[2]}) == 1
    if len(found) > len(cells) / 2 and alike and np.any(np.diff(values) < 0):
        at = next(at for at, cell in enumerate(cells) if not _is_value(cell))
        raise _not_a_number(body[at], cells[at])


def _not_a_number(line: _Line, cell: str) -> ParcelleError:
    return ParcelleError(
        f"Line {line.number:,} has {cell[:40]!r} among its numbers.",
        "Write plain numbers with one kind of decimal mark, and n/a for a missing one.",
    )


def _is_comment(line: _Line) -> bool:
    return _COMMENT.match(line.text) is not None


def _is_value(cell: str) -> bool:
    return cell.lower() in MISSING or is_number(cell)


def _mostly_values(cells: list[str]) -> bool:
    """A row starts with at most a few labels, so its first cells tell."""
    filled = list(islice(filter(None, cells), 40))
    return sum(map(_is_value, filled)) > len(filled) / 2


def _is_data(line: _Line, separator: str) -> bool:
    return not _is_comment(line) and _mostly_values(line.cells(separator))


def _find_body(lines: list[_Line], separator: str, width: int) -> tuple[list[str] | None, list[_Line]]:
    """The header's cells, if there is one, and the lines of numbers, without titles, comments and notes."""
    start = next((at for at, line in enumerate(lines) if _is_data(line, separator)), None)
    if start is None:
        raise ParcelleError(
            "It has no rows of numbers, separated by tabs, commas, semicolons or spaces.",
            "If it is not a scan, choose the files with --include. A table of scans needs a column named "
            "path.",
        )
    corner, *others = lines[start].cells(separator)
    if _names_subject([corner, *others]) or (
        plain(corner) in _INDEX_NAMES and all(map(str.isdecimal, others))
    ):
        start += 1  # A header of numbered regions, with a name above the first column.
    header = None
    for at in reversed(range(start)):
        cells = _Line(0, re.sub(r"^\s*[#%] +", "", lines[at].text)).cells(separator)
        named = sum(map(bool, cells))
        if named > max(width / 2, 1) and (not _is_comment(lines[at]) or abs(named - width) <= 1):
            if header is None:
                header, start = cells, at + 1
            if len(set(cells)) >= named:  # Or else it may be a row of units, under the names.
                header = cells
                break
    if header is None:  # A first region without values leaves a row of separators.
        while start and not lines[start - 1].text.strip(SEPARATORS) and len(lines) - start < width:
            start -= 1
    body = [line for line in lines[start:] if not _is_comment(line)]
    while body and not _is_data(body[-1], separator) and _is_note(body[-1].cells(separator), width):
        body.pop()
    return header, body


def _is_note(cells: list[str], width: int) -> bool:
    """Whether a line is a remark under the numbers. An empty row of values would have all its separators."""
    return any(cells) and len(cells) < width / 2


def _split(body: list[_Line], separator: str, width: int) -> pa.ListArray:
    """The cells of every line, which must all have `width`.

    Arrow splits and converts without Python's lock, so threads read files side by side. pandas.read_csv took 1.4
    times the CPU time on scans of 200 × 200. numpy.loadtxt was as fast, but reads no empty cells or decimal commas.
    """
    if any('"' in line.text for line in body):
        rows = pc.split_pattern(pa.array(_BOUNDARY.join(line.cells(separator)) for line in body), _BOUNDARY)
    elif separator != SPACES:
        rows = pc.split_pattern(pa.array([line.text for line in body]), separator)
    else:
        rows = pc.ascii_split_whitespace(pa.array([line.text.strip() for line in body]))
    lengths = pc.list_value_length(rows).to_numpy()
    if (uneven := np.flatnonzero(lengths != width)).size:
        raise ParcelleError(
            f"Line {body[uneven[0]].number:,} has {lengths[uneven[0]]:,} cells where others have {width:,}: "
            "the file is truncated or damaged.",
            "Export it again.",
        )
    return rows


def _column(rows: pa.ListArray, place: int) -> list[str]:
    return [cell.strip() for cell in pc.list_element(rows, place).to_pylist()]


def _parse(cells: pa.Array, body: list[_Line], separator: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as a grid of numbers, and which of them are empty."""
    mark, blank = usual_mark(separator), np.zeros(len(cells), dtype=bool)
    if (values := _plain_numbers(cells, mark)) is None:
        cells = pc.utf8_trim_whitespace(cells)
        blank, cells = pc.equal(cells, "").to_numpy(zero_copy_only=False), without_missing(cells)
        if (values := _plain_numbers(cells, mark)) is None:
            values = _spelled_numbers(cells, body, mark)
    return values.reshape(len(body), -1), blank.reshape(len(body), -1)


def _plain_numbers(cells: pa.Array, mark: str) -> np.ndarray | None:
    """What `parse_numbers` gives for numbers as programs write them, ten times as fast. None for any others."""
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def _spelled_numbers(cells: pa.Array, body: list[_Line], mark: str) -> np.ndarray:
    """Numbers with decimal commas or grouped thousands. A scan's are all written alike, so they count as one column."""
    for each in ".,":  # With a mark in every number, its meaning changes only their scale.
        mark = each if pc.all(pc.match_substring(cells, each)).as_py() else mark
    numbers = parse_numbers(cells, 1, mark)
    if numbers.numeric.all():
        return numbers.values
    marked = pc.match_substring(cells, "." if mark == "," and numbers.ambiguous.any() else ",").fill_null(
        False
    )
    place = int(np.argmax(numbers.words if numbers.words.any() else marked))
    line, cell = body[place * len(body) // len(cells)], cells[place].as_py()
    if numbers.ambiguous.any():
        raise ParcelleError(
            f"Line {line.number:,} has {cell}, whose mark may be a decimal mark or group thousands.",
            "Write the numbers without thousands marks, and with a decimal point.",
        )
    raise _not_a_number(line, cell)


def _label(
    values: np.ndarray, blank: np.ndarray, header: list[str] | None, first_cells: list[str], leading: int
) -> Grid:
    """Move a header or first column of numbers out of the values, and cut the empty margins."""
    spare_columns = _trailing(np.asarray(blank.all(axis=0)))
    if header is not None:
        while header and not header[-1]:
            header = header[:-1]
        spare_columns = min(spare_columns, max(leading + values.shape[1] - len(header), 0))
    if spare_columns:
        values, blank = values[:, :-spare_columns], blank[:, :-spare_columns]
    if (
        header is None
        and len(values) > 1
        and _are_labels(values[0, not leading :], values[1:, not leading :])
    ):
        header = first_cells[:1] * max(leading, 1) + [f"{value:.0f}" for value in values[0, not leading :]]
        values, blank, first_cells = values[1:], blank[1:], first_cells[1:]
    empty = blank.all(axis=1) & np.array([not cell for cell in first_cells])
    if not leading and values.size and _starts_with_index(values[~empty], header, first_cells):
        leading, values = 1, values[:, 1:]
    spare_rows = _trailing(empty)
    keep = np.arange(len(values)) < len(values) - spare_rows
    if leading or (~empty).sum() == values.shape[1]:
        keep, spare_rows = ~empty, 0 if leading else spare_rows
    elif len(values) == values.shape[1]:
        keep, spare_rows = np.ones_like(keep), 0
    if header is not None:
        # R leaves out the header's cell above the row names.
        if len(header) not in (values.shape[1], values.shape[1] + leading):
            raise ParcelleError(
                f"Its header has {len(header):,} names, but its rows have {values.shape[1]:,} numbers.",
                "Give each column one name.",
            )
        header, spare_columns = header[-values.shape[1] :], 0
    check_size(values[keep].shape)
    rows = Labels.of(np.array(first_cells)[keep]) if leading else None
    return Grid(values[keep], rows, Labels.of(header) if header else None, blank=(spare_rows, spare_columns))


def _trailing(flags: np.ndarray) -> int:
    return int(np.argmin(flags[::-1]))


def _are_labels(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a first row or column numbers the others, and is no signal."""
    if (
        len(first) < 2
        or not np.all((first >= 0) & (first == np.round(first)))
        or len(set(first)) < len(first)
    ):
        return False
    return bool(np.any(np.abs(rest - np.round(rest)) > 0) or (len(first) >= 9 and np.all(np.diff(first) > 0)))


def _starts_with_index(values: np.ndarray, header: list[str] | None, first_cells: list[str]) -> bool:
    first = values[:, 0]
    steps = np.diff(first)
    if header:
        unnamed = plain(header[0]) in _INDEX_NAMES or len(header) == values.shape[1] - 1
        return header[1:] == first_cells or (unnamed and bool(np.all(steps > 0) or np.all(first % 1 == 0)))
    ticking = len(first) >= 10 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3)
    return bool(ticking) or _are_labels(first, values[:, 1:])
