"""Files that hold several people: a table with a row of connections for each, or a 3-D stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from parcelle.atlases.catalogue import known_sizes
from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_column
from parcelle.readers.edges import TRIANGLES, Edges, evident_edges, triangle_edges
from parcelle.readers.entries import Entry, Reading
from parcelle.readers.files import read_file
from parcelle.readers.listing import name_people
from parcelle.readers.matrices import is_symmetric
from parcelle.readers.sheet import MAX_PEOPLE_BYTES, MAX_REGIONS, Sheet, numbers, triangle_side
from parcelle.readers.tables import cell_text

_NO_IDS = "It holds several people, and no IDs. List them in order in a file, and give that as --subjects."


def split_people(entry: Entry, reading: Reading, atlas: str | None, count: int | None) -> list[Entry]:
    """An entry for each person in a file, or the file's own if it is one scan. `count` is that of --subjects."""
    sheet = read_file(entry.source, reading.variable, atlas, MAX_PEOPLE_BYTES)
    read: Callable[[np.ndarray], Sheet]
    if sheet.values.ndim == 3:
        values, people, read = _people_first(sheet, count), sheet.people, partial(_slice, sheet)
    elif found := as_edges(sheet, entry, reading, atlas, True, count):
        sheet, edges = found
        values, people, read = sheet.values, _people(sheet, edges), partial(_row, sheet, edges)
    else:
        return [entry]
    if people is None and count is None:
        if len(values) == 1:
            return [entry]
        raise ParcelleError(_NO_IDS)
    listed = people is not None and len(people.columns) > 0
    ids = [""] * len(values) if people is None else people.index
    entries = [
        replace(
            entry, source=partial(read, own), name=f"{entry.name}, person {at + 1}", subject=subject, place=at
        )
        for at, (own, subject) in enumerate(zip(values, ids, strict=True))
    ]
    return name_people(entries, people, entry.name) if listed else entries


def as_edges(
    sheet: Sheet, entry: Entry, reading: Reading, atlas: str | None, alone: bool, count: int | None = None
) -> tuple[Sheet, Edges] | None:
    """The sheet with its people in the rows, if it holds connections. None if it is a series or a matrix.

    `alone` says that the file is the source's only one, which makes several people likelier.
    """
    rows, columns = sheet.values.shape
    if (
        sheet.oriented
        or reading.layout not in (None, *TRIANGLES)
        or (rows == columns and is_symmetric(sheet.values))
    ):
        return None
    if sheet.people is not None and sheet.people.duplicated().any():
        raise ParcelleError(
            f"It has several rows for {sheet.people[sheet.people.duplicated()].iloc[0].str.cat(sep=' ')}.",
            "If they are scans, tell them apart by a column visit or run; if volumes, save each person's "
            "series in a file.",
        )
    if sheet.people is None and sheet.rows is None and np.isnan(sheet.values[:, 0]).any():
        filled = ~np.isnan(sheet.values).all(axis=1)
        sheet = replace(sheet, values=sheet.values[filled]) if filled.any() else sheet
    sides = [sheet] if sheet.people is not None else [sheet, sheet.transposed()]
    for side in sides:
        if edges := evident_edges(side):
            return side, edges
    for side in sides:
        people, regions = len(side.values), triangle_side(side.values.shape[1])
        stated = people == count > 1 if count else reading.layout and regions
        if side.people is not None or people == 1 or stated:
            return side, triangle_edges(side.values, reading.layout)
    sizes = known_sizes(atlas or "")
    if entry.kind == "series" or entry.subject.startswith("sub-") or rows in sizes or columns in sizes:
        return None
    for side in sides:
        regions = triangle_side(side.values.shape[1])
        if regions and _like_correlations(side.values, expected=alone or entry.kind == "matrix"):
            if regions in sizes or side.values.shape[1] > MAX_REGIONS:
                return side, triangle_edges(side.values, None)
            raise ParcelleError(
                f"Its {rows:,} × {columns:,} values may be a series, or the connections of {regions} "
                "regions for each of several people.",
                "Give --layout time-by-region or region-by-time for a series, and --subjects or --layout "
                "upper-triangle for people.",
            )
    return None


def _like_correlations(rows: np.ndarray, expected: bool) -> bool:
    """They are small, and each connection has a mean of its own. A series in such small units is centred."""
    rows = np.nan_to_num(rows[:200], posinf=0, neginf=0)
    uncentred = rows.mean(axis=0).std() > 0.3 * rows.std() and not np.allclose(
        rows.mean(axis=1), 0, atol=0.01
    )
    return bool(0 < np.quantile(np.abs(rows), 0.99) < 1.5 and (expected or uncentred))


def _people(sheet: Sheet, edges: Edges) -> pd.DataFrame | None:
    """The columns that are no connections, or else the rows' labels as subjects."""
    table = pd.DataFrame(index=range(len(sheet.values))) if sheet.people is None else sheet.people
    if sheet.rows and not sheet.rows.positional:
        table = table.assign(subject=sheet.rows.names)
    names = sheet.columns.names if sheet.columns else ()
    others = np.setdiff1d(np.arange(len(names)), edges.places)
    table = table.assign(**{names[at]: [cell_text(each) for each in sheet.values[:, at]] for at in others})
    return table if find_column(table, "subject") else None


def _people_first(sheet: Sheet, count: int | None) -> np.ndarray:
    """NumPy's stacks have their people on the first axis, and MATLAB's on the last."""
    if sheet.people is not None:
        return sheet.values
    if count is None:
        raise ParcelleError(_NO_IDS)
    stacks = [sheet.values, np.moveaxis(sheet.values, -1, 0)]
    matrices = [each for each in stacks if each.shape[1] == each.shape[2] and is_symmetric(each[0])]
    if len(fitting := [each for each in matrices or stacks if len(each) == count]) != 1:
        raise ParcelleError(
            f"It holds {' × '.join(map(str, sheet.values.shape))} values, and --subjects lists {count:,} people. "
            "Its first axis or its last, but not both, must have one scan for each."
        )
    return fitting[0]


def _slice(stack: Sheet, values: np.ndarray) -> Sheet:
    sheet = Sheet(numbers(values), fisher_z=stack.fisher_z)
    return (
        sheet.labelled(stack.columns) if stack.columns and len(stack.columns.names) in values.shape else sheet
    )


def _row(table: Sheet, edges: Edges, row: np.ndarray) -> Sheet:
    return replace(edges.matrix(row), fisher_z=table.fisher_z)
