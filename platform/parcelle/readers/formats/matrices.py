"""Tell a connectivity matrix from a series, and read it as Pearson's r."""

import re
from dataclasses import replace

import numpy as np

from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.formats.grid import Grid
from parcelle.readers.formats.pearson import OtherKind, UndeclaredFisherZ, require_pearson

_ROUNDING = 1e-3
_MOST_Z = 3.0
"""An r of 0.995, which hardly any connection passes."""


def whole_words(pattern: str) -> re.Pattern[str]:
    """The pattern, in any case, where no letter or digit touches it. An underscore may."""
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


SERIES_WORDS = whole_words(
    r"(?:features_)?time[ _-]?(?:series|courses?)|roi_?signals?|ptseries|series|ts|tcs?|rois"
)
MATRIX_WORDS = whole_words(
    r"relmat|pconn|roicorrelation|conmat|correlations?|corr_?mat|corr|connectivity|connectomes?|matri(?:x|ces)|z?fc"
    r"|zcorr|zmat(?:rix)?"
)


def kind_of(name: str) -> str | None:
    """`series` or `matrix`, if the name of a file or variable says. In `rois_correlation`, the last word counts."""
    words = {"series": SERIES_WORDS, "matrix": MATRIX_WORDS}
    found = [(word.start(), kind) for kind, pattern in words.items() for word in pattern.finditer(name)]
    return max(found)[1] if found else None


def pearson_of(array: np.ndarray, fisher_z: bool = False) -> tuple[np.ndarray, np.ndarray] | None:
    """What `correlations` gives for a 2-D array that is a connectivity matrix; None for a series.

    A matrix that is damaged, or of another measure, is refused with a message that starts at "It".
    """
    matrix = as_matrix(Grid(np.asarray(array, dtype=np.float64)), expected=False)
    return None if matrix is None else correlations(matrix.values, fisher_z)


def as_matrix(grid: Grid, expected: bool) -> Grid | None:
    """The grid as a symmetric matrix with its labels on the columns, or None if it is a series.

    `expected` says that its name calls it a matrix, so that a nearly square grid is a damaged one.
    """
    values, rows, columns = grid.values, grid.rows, grid.columns
    mirrored = bool(rows and columns and not rows.positional and set(rows.names) <= set(columns.names))
    if mirrored and rows and columns and len(set(rows.names)) == len(columns.names) == len(rows.names):
        places = {name: place for place, name in enumerate(rows.names)}
        values = values[[places[name] for name in columns.names]]
    side = min(values.shape)
    corner = _completed(values[:side, :side])
    if is_symmetric(corner) and values.shape == (side, side):
        labels = (
            rows
            if rows and (not columns or columns.positional or columns.generic > rows.generic)
            else columns
        )
        return replace(grid, values=corner, rows=None, columns=labels, blank=(min(grid.blank),) * 2)
    nearly_square = max(values.shape) - side <= 2
    if not (
        (expected and nearly_square) or (mirrored and rows and not rows.numeric) or _is_part_of_matrix(values)
    ):
        return None
    if values.shape == (side, side):
        raise ParcelleError("Its matrix is not symmetric, so it holds no correlations.", "Give Pearson's r.")
    raise ParcelleError(
        f"Its matrix is {values.shape[0]:,} × {values.shape[1]:,}: it is truncated, or has a stray row or "
        "column.",
        "Export it again.",
    )


def _is_part_of_matrix(values: np.ndarray) -> bool:
    """Whether the values are a matrix that lost rows or gained one, which must not pass for a series."""
    side = min(values.shape)
    corners = values[:side, :side], values[-side:, -side:], values[1 - side :, 1 - side :]
    return bool(np.all(np.abs(np.diagonal(values) - 1) < _ROUNDING)) or any(
        is_symmetric(corner) and len(np.unique(corner[:20, :20])) > 3 for corner in corners
    )


def correlations(
    matrix: np.ndarray, fisher_z: bool, kind: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's r, zero for dead regions and on the diagonal, and the regions with signal: [N, N], [N].

    A matrix of another `kind`, which the user declared, need only lie within ±1.
    """
    others = matrix.copy()
    np.fill_diagonal(others, 0)
    present = (np.abs(others) > 0).any(axis=1)
    if present.sum() < MIN_REGIONS:
        raise ParcelleError(
            f"Its matrix has values for {present.sum()} regions, but needs {MIN_REGIONS} or more."
        )
    others[~present], others[:, ~present] = 0, 0
    if np.isnan(others).any():
        raise ParcelleError(
            f"Its matrix lacks {np.isnan(others).sum() // 2:,} connections between regions that have others.",
            "Export it without a threshold.",
        )
    values = np.tanh(others) if fisher_z else others
    if kind is None:
        _check_scale(matrix, others, present, fisher_z)
        require_pearson(values if present.all() else values[np.ix_(present, present)])
    elif (largest := np.abs(values).max()) > 1 + 1e-5:
        raise ParcelleError(
            f"Its values reach {largest:.4g}, and a matrix of any kind must lie within ±1.",
            "Scale all the matrices by one number; if they hold Fisher z, add --fisher-z.",
        )
    return values, present


def _check_scale(matrix: np.ndarray, others: np.ndarray, present: np.ndarray, fisher_z: bool) -> None:
    """Refuse a matrix whose diagonal, or whose `others` off it, are not those of r or of declared Fisher z."""
    diagonal, largest = np.diagonal(matrix)[present], max(others.max(), -others.min())
    if largest > _MOST_Z and others.min() >= 0 and np.median(others) < 0.5 * others.mean():
        raise OtherKind.like("streamline counts", f"its values reach {largest:.4g}, and none is negative")
    ones = np.all(np.abs(diagonal - 1) < _ROUNDING)
    # Fisher's transform of a 1 that was rounded or capped is large, infinite, or was then blanked.
    hollow, diagonal = is_hollow(matrix), diagonal[np.nan_to_num(diagonal) != 0]
    capped = not hollow and np.all((diagonal >= max(largest, 2.5)) & (np.isinf(diagonal) | (diagonal < 20)))
    capped = capped and (np.isinf(diagonal).any() or diagonal.min() > 7 or np.ptp(diagonal) < _ROUNDING)
    if not (ones or capped or hollow):
        if others.min() >= 0 and not others[np.ix_(present, present)].all(
            where=~np.eye(present.sum(), dtype=bool)
        ):
            raise OtherKind.like(
                "streamline counts", "its diagonal is neither 1 nor 0, and no value is negative"
            )
        raise OtherKind.like("a covariance or tangent matrix", "its diagonal is neither 1 nor 0")
    if fisher_z and ones and largest <= 1:
        raise ParcelleError(
            "It is declared to be Fisher z, but with a diagonal of 1 and no value above 1 it looks like r.",
            "Ingest it without --fisher-z; if it is z, set its diagonal to 0.",
        )
    if largest > _MOST_Z and np.count_nonzero(np.abs(others) > _MOST_Z) > max(0.01 * present.sum() ** 2, 2):
        raise ParcelleError(
            f"Its values reach {largest:.4g}, too high for r or Fisher z. They may be z statistics, as "
            "FSLNets makes by default, or counts of fibres.",
            "Give Pearson's r, or the series.",
        )
    if not fisher_z and (capped or largest > 1 + 1e-5):
        sign = f"its diagonal is {diagonal.max():.3g}" if capped else f"its values reach {largest:.4g}"
        raise UndeclaredFisherZ.since(sign)


def is_hollow(matrix: np.ndarray) -> bool:
    """Whether the diagonal is empty, so that it can't tell r from Fisher z. A dead region may have a 1."""
    if np.all(np.diagonal(matrix) > _ROUNDING):
        return False
    sizes = np.abs(np.nan_to_num(matrix, posinf=20))
    return bool(np.all(np.diagonal(sizes)[(sizes > 0).sum(axis=1) > 1] <= _ROUNDING * min(sizes.max(), 1)))


def _completed(square: np.ndarray) -> np.ndarray:
    """A matrix that was saved as one triangle, made whole."""
    for values in (square, square.T):
        if not (np.abs(values[1:, 0]) > 0).any() and not (np.abs(pack(values.T)) > 0).any():
            return np.triu(values) + np.triu(values, 1).T
    return square


def is_symmetric(square: np.ndarray) -> bool:
    # Nearly every series fails on its first few values, and most matrices are exact. Both are far quicker to see.
    pairs = zip(square[0, 1:5].tolist(), square[1:5, 0].tolist(), strict=True)
    if any(abs(one - other) > _ROUNDING + 1e-6 * abs(other) for one, other in pairs):
        return False
    return np.array_equal(square, square.T) or np.allclose(
        square, square.T, rtol=1e-6, atol=_ROUNDING * _scale(square), equal_nan=True
    )


def _scale(square: np.ndarray) -> float:
    """The size of the values, up to 1. The tolerance shrinks with it, or a series in tiny units would be symmetric."""
    return min(float(np.abs(np.nan_to_num(square[:20])).max()) or 1e-30, 1.0)
