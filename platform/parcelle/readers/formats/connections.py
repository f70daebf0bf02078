"""Matrices that were saved as rows of connections: which entry of the matrix each column holds."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.formats.grid import Grid, Labels, triangle_side
from parcelle.readers.formats.matrices import is_symmetric

TRIANGLES = {"upper-triangle": np.triu_indices, "lower-triangle": np.tril_indices}
_JOINTS = ("--", "__", " to ", "_to_", "<->", "_x_", "-", "~", "|", ":", ";", ",", ".", "_", " ")
_ROWS_TO_TRY = 20


@dataclass(frozen=True)
class Edges:
    """How a row of connections folds into a matrix."""

    places: np.ndarray
    """[N, N]: where a row has each entry of its matrix; -1 where it has none."""
    labels: Labels | None = None

    def matrix(self, row: np.ndarray) -> Grid:
        matrix = np.append(row, np.nan)[self.places]
        if np.isclose(matrix[0, 0], 0.5**0.5, atol=1e-2):  # nilearn's sym_matrix_to_vec scales the diagonal.
            np.fill_diagonal(matrix, 1)
        return Grid(matrix, columns=self.labels)


def evident_edges(grid: Grid) -> Edges | None:
    """The folding, if a header names pairs of regions or each row is a whole matrix, as in FSL's netmats."""
    if grid.columns and (named := _named(grid.columns.names)):
        return named
    side = math.isqrt(count := grid.values.shape[1])
    if side * side != count or side < MIN_REGIONS:
        return None
    rows = grid.values[:_ROWS_TO_TRY]
    first = next((row for row in rows if np.ptp(np.where(np.isfinite(row), row, 0))), rows[0])
    whole = is_symmetric(first.reshape(side, side)) and len(np.unique(first)) > MIN_REGIONS
    return Edges(np.arange(count).reshape(side, side)) if whole else None


def triangle_edges(rows: np.ndarray, layout: str | None) -> Edges:
    """The folding of rows that are one triangle each.

    Without a `layout`, it is the order that gives a valid correlation matrix: the wrong one has negative eigenvalues.
    """
    if (side := triangle_side(rows.shape[1])) is None:
        raise ParcelleError(
            f"It has {rows.shape[1]:,} values for a person, but N regions have N(N-1)/2 connections.",
            "Give a row for each person and a column for each connection, or a table of scans with a "
            "column named path.",
        )
    rows = np.asarray(rows[:_ROWS_TO_TRY], dtype=float)
    orders = [layout] if layout in TRIANGLES else list(TRIANGLES)
    for order in orders:  # A triangle with its diagonal is as long as the next larger one without.
        edges = _triangle(order, side - 1, diagonal=True)
        if side > MIN_REGIONS + 1 and _is_constant(rows[:, np.diagonal(edges.places)]):
            return edges
    choices = [_triangle(order, side, diagonal=False) for order in orders]
    if len(choices) == 1 or side == MIN_REGIONS:
        return choices[0]
    faults = [sum(_negative_variance(each.matrix(row).values) for row in rows) for each in choices]
    if max(faults) > 5 * min(faults) + 0.01:
        return choices[int(np.argmin(faults))]
    raise ParcelleError(
        "It holds a triangle of connections, and nothing tells their order.",
        "Give --layout upper-triangle for 1-2, 1-3, 1-4 (NumPy's triu_indices, MATLAB's tril), or --layout "
        "lower-triangle for 2-1, 3-1, 3-2 (nilearn, MATLAB's triu).",
    )


def _triangle(order: str, side: int, diagonal: bool) -> Edges:
    rows, columns = TRIANGLES[order](side, 0 if diagonal else 1 if order == "upper-triangle" else -1)
    return Edges(_places(side, rows, columns, np.arange(len(rows))))


def _places(side: int, rows: np.ndarray, columns: np.ndarray, at: np.ndarray) -> np.ndarray:
    places = np.full((side, side), -1)
    places[columns, rows] = at
    places[rows, columns] = at
    return places


def _is_constant(values: np.ndarray) -> bool:
    """Whether the values are all equal, apart from those of dead regions, which are zero or missing."""
    filled = values[np.nan_to_num(values) != 0]
    return bool(
        np.allclose(filled, filled[:1], rtol=0, atol=1e-4)
        and filled.size not in range(1, values.size // 2 + 1)
    )


def _negative_variance(matrix: np.ndarray) -> float:
    """The total size of the negative eigenvalues, which is zero for a correlation matrix."""
    matrix = np.nan_to_num(matrix)
    matrix = np.tanh(matrix) if np.abs(matrix).max() > 1 else matrix
    np.fill_diagonal(matrix, 1)
    return float(-np.linalg.eigvalsh(matrix).clip(max=0).sum())


@lru_cache(maxsize=4)
def _named(names: tuple[str, ...]) -> Edges | None:
    """The folding for names such as `Insula_L-Insula_R` or `e0_1`, if most are such and no pair is missing."""
    for joint in (*_JOINTS, None):
        parts = [name.split(joint) if joint else re.findall(r"\d+", name) for name in names]
        pairs = {at: [end.strip() for end in ends] for at, ends in enumerate(parts) if len(ends) == 2}
        uses = Counter(end for ends in pairs.values() for end in ends)
        pairs = {at: ends for at, ends in pairs.items() if min(uses[end] for end in ends) > 1}
        if len(pairs) < max(len(names) / 2, MIN_REGIONS):
            continue
        regions = _in_order(list(pairs.values()))
        if len(regions) >= MIN_REGIONS and math.comb(len(regions), 2) <= len(pairs) <= len(regions) ** 2:
            number = {region: at for at, region in enumerate(regions)}
            rows, columns = np.array([[number[end] for end in ends] for ends in pairs.values()]).T
            places = _places(len(regions), rows, columns, np.array(list(pairs)))
            if (places + np.eye(len(regions)) >= 0).all():
                return Edges(places, Labels.of(regions))
    return None


def _in_order(pairs: Sequence[list[str]]) -> list[str]:
    """The regions of the pairs, sorted by their numbers or else as they come.

    In any triangle, the first two pairs share the first region.
    """
    regions = list(
        dict.fromkeys(
            [*(end for end in pairs[0] if end in pairs[1]), *(end for ends in pairs for end in ends)]
        )
    )
    if len({re.sub(r"\d+", "0", region) for region in regions}) == 1:
        regions.sort(key=lambda region: [int(number) for number in re.findall(r"\d+", region)])
    return regions
