"""Files that hold several people: a table with a row of connections for each, or a 3-D stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.atlases.catalogue import known_sizes
from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_column
from parcelle.readers.find.listing import name_people
from parcelle.readers.formats.connections import TRIANGLES, Edges, evident_edges, triangle_edges
from parcelle.readers.formats.files import read_file
from parcelle.readers.formats.grid import MAX_PEOPLE_BYTES, MAX_REGIONS, Grid, real_values, triangle_side
from parcelle.readers.formats.matrices import is_symmetric
from parcelle.readers.formats.tables import cell_text
from parcelle.readers.records import FoundScan, MemorySource, ReadOptions

_NO_IDS = "It holds several people, and no IDs.", "List them in order in a file, and give that as --subjects."


def split_people(
    scan: FoundScan, file: Path, options: ReadOptions, atlas: str | None, count: int | None
) -> list[FoundScan]:
    """A scan for each person in a file, or the file's own if it is one scan. `count` is that of --subjects."""
    grid = read_file(file, options.variable, atlas, MAX_PEOPLE_BYTES)
    read: Callable[[np.ndarray], Grid]
    if grid.values.ndim == 3:
        values, people, read = _people_first(grid, count), grid.people, partial(_slice, grid)
    elif found := as_edges(grid, scan, options, atlas, True, count):
        grid, edges = found
        values, people, read = grid.values, _people(grid, edges), partial(_row, grid, edges)
    else:
        return [scan]
    if people is None and count is None:
        if len(values) == 1:
            return [scan]
        raise ParcelleError(*_NO_IDS)
    listed = people is not None and len(people.columns) > 0
    ids = [""] * len(values) if people is None else people.index
    scans = [
        replace(
            scan,
            name=f"{scan.name}, person {at + 1}",
            source=MemorySource(partial(read, own)),
            ids=replace(scan.ids, subject=subject),
            hints=replace(scan.hints, number=at),
        )
        for at, (own, subject) in enumerate(zip(values, ids, strict=True))
    ]
    return name_people(scans, people, scan.name) if listed else scans


def as_edges(
    grid: Grid,
    scan: FoundScan,
    options: ReadOptions,
    atlas: str | None,
    alone: bool,
    count: int | None = None,
) -> tuple[Grid, Edges] | None:
    """The grid with its people in the rows, if it holds connections. None if it is a series or a matrix.

    `alone` says that the file is the source's only one, which makes several people likelier.
    """
    rows, columns = grid.values.shape
    if (
        grid.oriented
        or options.layout not in (None, *TRIANGLES)
        or (rows == columns and is_symmetric(grid.values))
    ):
        return None
    if grid.people is not None and grid.people.duplicated().any():
        raise ParcelleError(
            f"It has several rows for {grid.people[grid.people.duplicated()].iloc[0].str.cat(sep=' ')}.",
            "If they are scans, tell them apart by a column visit or run; if volumes, save each person's "
            "series in a file.",
        )
    if grid.people is None and grid.rows is None and np.isnan(grid.values[:, 0]).any():
        filled = ~np.isnan(grid.values).all(axis=1)
        grid = replace(grid, values=grid.values[filled]) if filled.any() else grid
    sides = [grid] if grid.people is not None else [grid, grid.transposed()]
    for side in sides:
        if edges := evident_edges(side):
            return side, edges
    if len(sides) == 2 and triangle_side(rows) and triangle_side(columns):
        sides.sort(key=lambda side: _people_in_rows(side, atlas), reverse=True)
    for side in sides:
        people, regions = len(side.values), triangle_side(side.values.shape[1])
        stated = people == count > 1 if count else options.layout and regions
        if side.people is not None or people == 1 or stated or (regions and _has_bids_ids(side)):
            return side, triangle_edges(side.values, options.layout)
    sizes = known_sizes(atlas or "")
    if (
        scan.hints.kind == "series"
        or scan.ids.subject.startswith("sub-")
        or rows in sizes
        or columns in sizes
    ):
        return None
    for side in sides:
        regions = triangle_side(side.values.shape[1])
        if regions and _like_correlations(side.values, expected=alone or scan.hints.kind == "matrix"):
            if regions in sizes or side.values.shape[1] > MAX_REGIONS:
                return side, triangle_edges(side.values, None)
            raise ParcelleError(
                f"Its {rows:,} × {columns:,} values may be a series, or the connections of {regions} "
                "regions for each of several people.",
                "Give --layout time-by-region or region-by-time for a series, and --subjects or --layout "
                "upper-triangle for people.",
            )
    return None


def _has_bids_ids(grid: Grid) -> bool:
    return grid.rows is not None and all(name.startswith("sub-") for name in grid.rows.names)


def _people_in_rows(grid: Grid, atlas: str | None) -> tuple[bool, bool, float]:
    """The evidence for it, strongest first, where both sides are as long as a triangle.

    Connections differ in their means far more than people do.
    """
    fits_atlas = triangle_side(grid.values.shape[1]) in known_sizes(atlas or "")
    return (
        _has_bids_ids(grid),
        fits_atlas,
        float(np.nan_to_num(grid.values, posinf=0, neginf=0).mean(axis=0).var()),
    )


def _like_correlations(rows: np.ndarray, expected: bool) -> bool:
    """Whether the rows are people's connections: small values, and each column with a mean of its own.

    A series in such small units would be centred.
    """
    rows = np.nan_to_num(rows[:200], posinf=0, neginf=0)
    uncentred = rows.mean(axis=0).std() > 0.3 * rows.std() and not np.allclose(
        rows.mean(axis=1), 0, atol=0.01
    )
    return bool(0 < np.quantile(np.abs(rows), 0.99) < 1.5 and (expected or uncentred))


def _people(grid: Grid, edges: Edges) -> pd.DataFrame | None:
    """The table of IDs and phenotypes: the columns that hold no connection, and the rows' labels as subjects."""
    table = pd.DataFrame(index=range(len(grid.values))) if grid.people is None else grid.people
    if grid.rows and not grid.rows.positional:
        table = table.assign(subject=grid.rows.names)
    names = grid.columns.names if grid.columns else ()
    others = np.setdiff1d(np.arange(len(names)), edges.places)
    table = table.assign(**{names[at]: [cell_text(each) for each in grid.values[:, at]] for at in others})
    return table if find_column(table, "subject") else None


def _people_first(grid: Grid, count: int | None) -> np.ndarray:
    """A 3-D stack with its people on the first axis, where NumPy has them. MATLAB has them on the last."""
    if grid.people is not None:
        return grid.values
    if count is None:
        raise ParcelleError(*_NO_IDS)
    stacks = [grid.values, np.moveaxis(grid.values, -1, 0)]
    matrices = [each for each in stacks if each.shape[1] == each.shape[2] and is_symmetric(each[0])]
    if len(fitting := [each for each in matrices or stacks if len(each) == count]) != 1:
        raise ParcelleError(
            f"It holds {' × '.join(map(str, grid.values.shape))} values, and --subjects lists {count:,} people.",
            "Its first axis or its last, but not both, must have one scan for each.",
        )
    return fitting[0]


def _slice(stack: Grid, values: np.ndarray) -> Grid:
    grid = Grid(real_values(values), fisher_z=stack.fisher_z)
    return (
        grid.labelled(stack.columns) if stack.columns and len(stack.columns.names) in values.shape else grid
    )


def _row(table: Grid, edges: Edges, row: np.ndarray) -> Grid:
    return replace(edges.matrix(row), fisher_z=table.fisher_z)
