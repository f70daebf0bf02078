"""Read one scan, and sum it up in an outline: all that is needed to agree on its atlas and its orientation."""

from dataclasses import dataclass, replace

import numpy as np

from parcelle.atlases.catalogue import standard_name
from parcelle.core.errors import ParcelleError
from parcelle.readers.find.several_people import as_edges
from parcelle.readers.formats.connections import TRIANGLES
from parcelle.readers.formats.grid import Grid, Labels, check_scan
from parcelle.readers.formats.matrices import as_matrix, correlations, is_hollow
from parcelle.readers.records import FoundScan, ReadOptions


@dataclass(frozen=True, slots=True)
class Outline:
    name: str
    shape: tuple[int, int]
    blank: tuple[int, int]
    """As in `Grid`."""
    columns: Labels | None
    matrix: bool
    settled: bool
    """Whether the columns are known to be the regions."""
    time_first: bool
    """Whether its pipeline always writes time × region."""
    smoothness: float = 0.0
    """If it is not settled: how much more like a time axis the rows look than the columns."""
    maybe_z: bool = False
    """Whether it is a matrix with an empty diagonal, of which nothing says whether it is r or Fisher z."""
    stray: bool = False
    """Whether a column of ABIDE's that is no region was dropped."""


@dataclass(frozen=True)
class ReadScan:
    outline: Outline
    grid: Grid
    correlations: tuple[np.ndarray, np.ndarray] | None
    """If it is a matrix: Pearson's r, and the regions with signal."""


def read_scan(scan: FoundScan, options: ReadOptions) -> ReadScan:
    """Read a scan, with its regions in the columns if the file or the user says which they are."""
    grid = _read_grid(scan, options)
    matrix = as_matrix(grid, expected=scan.hints.kind == "matrix")
    if matrix is not None or grid.oriented:
        grid, settled = matrix or grid, True
    else:
        rows, columns = (
            _label_evidence(grid.rows, numbers_count=False),
            _label_evidence(grid.columns, numbers_count=True),
        )
        settled = bool(rows or columns or options.columns or options.layout not in (None, *TRIANGLES))
        if rows > columns or (options.layout == "region-by-time" and columns < 2):
            grid = grid.transposed()
    if options.columns:
        if options.regions[-1] >= grid.values.shape[1]:
            raise ParcelleError(
                f"It has {grid.values.shape[1]:,} regions, too few for --columns {options.columns}."
            )
        grid = grid.take(options.regions, matrix is not None)
    if stray := (place := _stray_column(grid, scan.atlas or "", settled)) is not None:
        grid = grid.take(np.delete(np.arange(grid.values.shape[1]), place or 0), matrix is not None)
    (height, width), name = grid.values.shape, scan.name
    outline = Outline(
        name,
        (height, width),
        grid.blank,
        grid.columns,
        matrix is not None,
        settled,
        scan.hints.time_first,
        stray=stray,
    )
    if matrix is not None:
        # To tell Fisher z, trust the file's content first, then its name, then --fisher-z.
        said = (each for each in (grid.fisher_z, scan.hints.fisher_z) if each is not None)
        fisher_z = next(said, options.fisher_z or None)
        outline = replace(
            outline, maybe_z=fisher_z is None and not options.matrix_kind and is_hollow(grid.values)
        )
        return ReadScan(outline, grid, correlations(grid.values, bool(fisher_z), options.matrix_kind))
    if options.matrix_kind:
        raise ParcelleError(
            "It is a series, and --matrix-kind is for matrices.", "Choose the matrices with --include."
        )
    if not settled:
        outline = replace(outline, smoothness=_smoothness(grid.values[:128, :128]))
    return ReadScan(outline, grid, None)


def _read_grid(scan: FoundScan, options: ReadOptions) -> Grid:
    """The scan's series or matrix. One row of connections is folded into its matrix."""
    grid = scan.source.read(options.variable, scan.atlas)
    flat = grid.values.ndim == 2
    doubtful = (
        grid.people is not None
        or 1 in grid.values.shape
        or scan.hints.kind == "matrix"
        or not scan.hints.time_first
    )
    if flat and doubtful and (found := as_edges(grid, scan, options, scan.atlas, alone=False)):
        table, edges = found
        if len(table.values) > 1:
            raise ParcelleError(
                "It has a row of connections for each person.", "Give it as the source by itself."
            )
        return replace(edges.matrix(table.values[0]), fisher_z=grid.fisher_z)
    check_scan(grid.values.shape)
    if grid.values.shape[1] == 3 and (grid.values % 1 == 0).all(axis=0).tolist() == [True, True, False]:
        raise ParcelleError(
            "It lists a connection on each line.", "Save it as a matrix, or as one row of connections."
        )
    return grid


def _label_evidence(labels: Labels | None, numbers_count: bool) -> int:
    """From 0 to 2, how surely the labels name regions. Numbers down the side are as often times."""
    if labels is None or labels.positional or len(set(labels.names)) == 1:
        return 0
    return int(numbers_count) if labels.numeric else 2


def _smoothness(values: np.ndarray) -> float:
    """Every volume is like the next, as blood flow is slow, while only some regions are like the next."""
    values = values if np.isfinite(values.sum()) else np.nan_to_num(values, posinf=0, neginf=0)
    centred = values - values.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    return _continuity(centred) - _continuity(centred.T)


def _continuity(centred: np.ndarray) -> float:
    """The correlation that nine in ten neighbouring rows exceed."""
    lengths = np.sqrt(np.einsum("tn,tn->t", centred, centred))
    if not lengths.all():
        centred, lengths = centred[lengths > 0], lengths[lengths > 0]
    if len(lengths) < 2:
        return 0.0
    likeness = np.sort(np.einsum("tn,tn->t", centred[1:], centred[:-1]) / (lengths[1:] * lengths[:-1]))
    # np.quantile gives the same, and takes as long as all the rest.
    return max(float(np.interp(0.1 * (len(likeness) - 1), np.arange(len(likeness)), likeness)), 0.0)


def _stray_column(grid: Grid, atlas: str, settled: bool) -> int | None:
    """The place of a label that ABIDE's Harvard-Oxford or Dosenbach image has, and that is no region."""
    names = grid.columns.names if grid.columns else ()
    if "3455" in names and "3402" in names:
        return names.index("3455")
    rows, columns = grid.values.shape
    if columns == 161 and (settled or rows != 160) and standard_name(atlas) == "dosenbach160":
        return 160
    return None
