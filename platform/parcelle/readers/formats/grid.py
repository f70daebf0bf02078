"""What any file of scans holds: a grid of numbers, perhaps with labels, and the limits on its size."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from parcelle.atlases.matching import region_number
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import MIN_REGIONS

MAX_REGIONS = 2_000
MAX_VOLUMES = 20_000
MAX_FILE_BYTES = 256 * 2**20
MAX_PEOPLE_BYTES = 2**30
"""For a file of several people."""
SUMMARY = re.compile(r"total|sum|mean|average", re.IGNORECASE)
"""What a spreadsheet calls a last row or column that it computed from the others."""
_POSITION = re.compile(r"(?:v|x|var|col|column|t|tp|tr|time|vol|volume|frame)?[ _.]?(\d+)", re.IGNORECASE)
_DECORATED_NUMBER = re.compile(r"(?:(?:NZ)?Mean_)?(\d+)(?:\.0+)?")


@dataclass(frozen=True)
class Labels:
    """The names along one side of a grid."""

    names: tuple[str, ...]
    positional: bool
    """Whether the names only number the places (0 1 2, V1 V2 V3), and so cannot show that a region is missing."""

    @classmethod
    def of(cls, cells: Iterable[object]) -> "Labels":
        return _labels(
            tuple(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in cells)
        )

    @classmethod
    def named(cls, cells: Iterable[object]) -> "Labels":
        """Labels that are known to be the regions', even if they only count."""
        return cls(cls.of(cells).names, positional=False)

    @property
    def generic(self) -> bool:
        """Whether every name is only a number, or one such as Parcel_1."""
        return all(region_number(name) is not None for name in self.names)

    @property
    def numeric(self) -> bool:
        return all(name.replace(".", "", 1).isdecimal() for name in self.names)


@lru_cache(maxsize=64)  # So that the scans of a study share one copy.
def _labels(cells: tuple[str, ...]) -> Labels:
    cells = tuple(cell.strip().removeprefix("# ") for cell in cells)
    counts = [int(found[1]) if (found := _POSITION.fullmatch(cell)) else -1 for cell in cells]
    positional = counts[0] in (0, 1) and counts == list(range(counts[0], counts[0] + len(cells)))
    bare = (cell.lstrip("# ") for cell in cells)
    return Labels(tuple(n[1] if (n := _DECORATED_NUMBER.fullmatch(b)) else b for b in bare), positional)


@dataclass(frozen=True)
class Grid:
    """A file's numbers. It is not yet known whether they are a series or a matrix, or which side is time."""

    values: np.ndarray
    rows: Labels | None = None
    columns: Labels | None = None
    tr: float | None = None
    blank: tuple[int, int] = (0, 0)
    """Empty rows and columns cut from the end: spare separators, or else last regions without values."""

    oriented: bool = False
    """The format says that the columns are the regions."""
    fisher_z: bool | None = None
    """Whether a matrix holds Fisher z. None if the file does not say."""
    people: pd.DataFrame | None = None
    """If each row is a person: their IDs, and any other columns that hold no connection."""

    def transposed(self) -> "Grid":
        return replace(
            self, values=self.values.T, rows=self.columns, columns=self.rows, blank=self.blank[::-1]
        )

    def labelled(self, regions: Labels) -> "Grid":
        """The grid with these labels on its columns, transposed if they fit only its rows."""
        if len(regions.names) not in self.values.shape:
            raise ParcelleError(
                f"It has shape {self.values.shape}, but there are {len(regions.names)} labels."
            )
        upright = self.values.ndim > 2 or self.values.shape[1] == len(regions.names)
        return replace(self if upright else self.transposed(), columns=regions)

    def take(self, regions: np.ndarray, matrix: bool) -> "Grid":
        """Only these columns, and of a `matrix` only these rows too."""
        values = self.values[np.ix_(regions, regions)] if matrix else self.values[:, regions]
        columns = self.columns and replace(
            self.columns, names=tuple(self.columns.names[at] for at in regions)
        )
        return replace(self, values=values, columns=columns, blank=(0, 0))


def triangle_side(count: int) -> int | None:
    """The N for which N(N-1)/2 is `count`."""
    side = (1 + math.isqrt(1 + 8 * count)) // 2
    return side if MIN_REGIONS <= side <= MAX_REGIONS and math.comb(side, 2) == count else None


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a shape that is neither one scan nor several people's, before its values are read."""
    sides = [side for side in shape if side != 1]
    # Text is checked before its labels are told from its values.
    counts = (count for side in sides if side > 5 or [side] == sides for count in range(side - 2, side + 3))
    edges = any(triangle_side(count) or math.isqrt(count) ** 2 == count <= MAX_REGIONS**2 for count in counts)
    if (
        not (len(sides) == 3 or (edges and len(sides) < 3))
        or not 0 < 4 * math.prod(sides) <= MAX_PEOPLE_BYTES
    ):
        check_scan(shape)


def check_scan(shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not one series or matrix within the limits."""
    sides = sorted(side for side in shape if side != 1)
    shown = " × ".join(f"{side:,}" for side in shape) or "1"
    if len(sides) != 2 or sides[0] < MIN_REGIONS:
        raise ParcelleError(
            f"It holds {shown} values, but a scan is a time × region or a region × region array, of {MIN_REGIONS} "
            "regions or more, or one row of connections.",
            f"A file of several people, of up to {MAX_PEOPLE_BYTES // 2**30} GB, is given as the source by itself.",
        )
    if sides[0] > MAX_REGIONS or sides[1] > MAX_VOLUMES:
        raise ParcelleError(
            f"It holds {shown} values, and the limits are {MAX_REGIONS:,} regions and {MAX_VOLUMES:,} "
            "volumes.",
            "Parcellate it, or split it into runs.",
        )


def check_type(dtype: np.dtype) -> None:
    if dtype.kind not in "fiu":
        held = "pickled Python objects, which are never loaded" if dtype.hasobject else f"{dtype} values"
        raise ParcelleError(f"It holds {held}.", "Save it as an array of real numbers.")


def real_values(array: np.ndarray) -> np.ndarray:
    """The array as a float64 grid, once its size and type are checked. A 3-D stack keeps its type."""
    check_size(array.shape)
    check_type(array.dtype)
    array = np.atleast_2d(array.squeeze())
    return array if array.ndim == 3 else np.asarray(array, dtype=np.float64)
