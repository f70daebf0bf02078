"""A first reading of each scan, which keeps only what is needed to agree on atlases and orientation."""

from dataclasses import dataclass, replace

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.readers.edges import TRIANGLES
from parcelle.readers.entries import Entry, Reading
from parcelle.readers.matrices import as_matrix, correlations, is_hollow
from parcelle.readers.people import as_edges
from parcelle.readers.pipelines.abide import stray_column
from parcelle.readers.sheet import Labels, Sheet, check_scan


@dataclass(frozen=True, slots=True)
class Survey:
    entry: Entry
    shape: tuple[int, int]
    blank: tuple[int, int]
    columns: Labels | None
    matrix: bool
    settled: bool
    """The columns are known to be the regions."""
    smoothness: float = 0.0
    """How much more like a time axis the rows look than the columns."""
    hollow: bool = False
    stray: bool = False


def look(entry: Entry, reading: Reading) -> tuple[Survey, Sheet]:
    """Read a scan, with its regions in the columns if the file or the user says which they are."""
    sheet = _one_scan(entry, reading)
    matrix = as_matrix(sheet, expected=entry.kind == "matrix")
    if matrix is not None or sheet.oriented:
        sheet, settled = matrix or sheet, True
    else:
        rows, columns = _weight(sheet.rows, numbers_count=False), _weight(sheet.columns, numbers_count=True)
        settled = bool(rows or columns or reading.columns or reading.layout not in (None, *TRIANGLES))
        if rows > columns or (reading.layout == "region-by-time" and columns < 2):
            sheet = sheet.transposed()
    if reading.columns:
        if reading.regions[-1] >= sheet.values.shape[1]:
            raise ParcelleError(
                f"It has {sheet.values.shape[1]:,} regions, too few for --columns {reading.columns}."
            )
        sheet = sheet.only(reading.regions, matrix is not None)
    if stray := (place := stray_column(sheet, entry.atlas or "", settled)) is not None:
        sheet = sheet.only(np.delete(np.arange(sheet.values.shape[1]), place or 0), matrix is not None)
    # To tell Fisher z, trust the file's content first, then its name, then --fisher-z.
    said = (each for each in (sheet.fisher_z, entry.fisher_z) if each is not None)
    sheet = replace(sheet, fisher_z=next(said, reading.fisher_z or None))
    height, width = sheet.values.shape
    survey = Survey(
        entry, (height, width), sheet.blank, sheet.columns, matrix is not None, settled, stray=stray
    )
    return survey, sheet


def _one_scan(entry: Entry, reading: Reading) -> Sheet:
    sheet = entry.read(reading.variable)
    flat = sheet.values.ndim == 2
    doubtful = (
        sheet.people is not None or 1 in sheet.values.shape or entry.kind == "matrix" or not entry.time_first
    )
    if flat and doubtful and (found := as_edges(sheet, entry, reading, entry.atlas, alone=False)):
        table, edges = found
        if len(table.values) > 1:
            raise ParcelleError(
                "It has a row of connections for each person.", "Give it as the source by itself."
            )
        return replace(edges.matrix(table.values[0]), fisher_z=sheet.fisher_z)
    check_scan(sheet.values.shape)
    if sheet.values.shape[1] == 3 and (sheet.values % 1 == 0).all(axis=0).tolist() == [True, True, False]:
        raise ParcelleError(
            "It lists a connection on each line.", "Save it as a matrix, or as one row of connections."
        )
    return sheet


def take_survey(entry: Entry, reading: Reading) -> Survey | ParcelleError:
    try:
        survey, sheet = look(entry, reading)
        if survey.matrix:
            correlations(sheet.values, bool(sheet.fisher_z))
            return replace(survey, hollow=is_hollow(sheet.values) and sheet.fisher_z is None)
    except ParcelleError as error:
        # A traceback would keep the file's values in memory.
        return type(error)(str(error))
    if survey.settled:
        return survey
    corner = sheet.values[:128, :128]
    return replace(survey, smoothness=_continuity(corner) - _continuity(corner.T))


def _weight(labels: Labels | None, numbers_count: bool) -> int:
    """How surely labels name regions. Numbers down the side are as often times."""
    if labels is None or labels.positional or len(set(labels.names)) == 1:
        return 0
    return int(numbers_count) if labels.numeric else 2


def _continuity(values: np.ndarray) -> float:
    """The correlation that nine in ten neighbouring rows exceed.

    Every volume is like the next, as blood flow is slow, while only some regions are like the next.
    """
    values = np.nan_to_num(values, posinf=0, neginf=0)
    centred = values - values.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    rows = centred[lengths > 0] / lengths[lengths > 0, None]
    if len(rows) < 2:
        return 0.0
    return max(float(np.quantile((rows[1:] * rows[:-1]).sum(axis=1), 0.1)), 0.0)
