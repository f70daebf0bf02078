"""Whether a symmetric matrix can hold Pearson correlations, and if not, what it looks like.

An exact Pearson matrix has no negative eigenvalue. Rounding and harmonising give it some, as large as thresholding
does. So each other kind of matrix is known by a mark of its own, and eigenvalues refuse only the gross cases.
"""

import numpy as np

from parcelle.connectome.correlation import pack
from parcelle.connectome.matrix_functions import eigenvalues_exceed
from parcelle.core.errors import ParcelleError

_LOWEST_EIGENVALUE = -0.4
"""Times √N. Moving each connection's mean and spread by site, as ComBat does, reached -0.28 on real cohorts."""
_NEAR_ZERO, _COARSEST_ROUNDING = 0.05, 0.1
_MOST_TO_FACTOR = 400
_FEWEST_FOR_SHAPE = 20
"""With fewer regions or values, the shape of their distribution is mostly chance."""


class OtherKind(ParcelleError):
    """A matrix holds something other than Pearson's r."""

    @classmethod
    def like(cls, what: str, evidence: str) -> "OtherKind":
        return cls(
            f"It is no Pearson matrix: {evidence}. It looks like {what}.",
            "Give the series or the whole Pearson matrix, or declare what it holds with --matrix-kind.",
        )


class UndeclaredFisherZ(ParcelleError):
    """A matrix looks like Fisher z, and nothing says that it is."""

    @classmethod
    def since(cls, evidence: str) -> "UndeclaredFisherZ":
        return cls(f"It is no Pearson matrix: {evidence}.", "If it holds Fisher z, add --fisher-z.")


def declared_kind(word: str | None) -> str | None:
    """The user's word for a kind of matrix, in one spelling. None stands for Pearson's r."""
    kind = (word or "").strip().casefold()
    return None if kind in ("", "pearson") else kind


def require_pearson(matrix: np.ndarray) -> None:
    """Refuse an [N, N] matrix of live regions, within ±1 and with a zero diagonal, that cannot be Pearson's r."""
    values = pack(matrix)
    if values.min() >= 0:
        _refuse_unsigned(matrix, values)
    _refuse_partial(matrix, values)
    if _has_spare_zeros(values):
        raise OtherKind.like(
            "a thresholded matrix", f"{np.mean(values == 0):.0%} of its values are exactly 0"
        )
    # Any of a Pearson matrix's regions make one too, and the time grows with the cube of their number.
    step = -(-len(matrix) // _MOST_TO_FACTOR)
    matrix = matrix[::step, ::step]
    if _eigenvalues_exceed(matrix, -1e-3):
        return
    if not _eigenvalues_exceed(matrix, _LOWEST_EIGENVALUE * np.sqrt(len(matrix))):
        lowest = 1 + np.linalg.eigvalsh(matrix)[0]
        raise OtherKind.like(
            "another measure, or shuffled values", f"it has an eigenvalue of {lowest:.3g} or less"
        )
    # A scan with fewer volumes than regions has many eigenvalues of exactly 0, which no other change restores.
    if _eigenvalues_exceed(r := np.tanh(matrix), -1e-4) and 1 + np.linalg.eigvalsh(r)[1] < 1e-4:
        raise UndeclaredFisherZ.since("it has negative eigenvalues, and its tanh has none")


def _eigenvalues_exceed(matrix: np.ndarray, least: float) -> bool:
    """Whether all those of I + `matrix` do."""
    return bool(eigenvalues_exceed(matrix, least - 1))


def _top_eigenvalue_bound(matrix: np.ndarray) -> float:
    """A cheap lower bound: the Rayleigh quotient after two steps of the power method."""
    vector = matrix @ (matrix @ matrix[0])
    return float(vector @ matrix @ vector / (vector @ vector or 1))


def _refuse_unsigned(matrix: np.ndarray, values: np.ndarray) -> None:
    """Correlations that come near zero also cross it."""
    many = np.count_nonzero(values < _NEAR_ZERO) >= max(_FEWEST_FOR_SHAPE, 0.05 * len(values))
    if many or _has_spare_zeros(values):
        filled = values[values > 0]
        if filled.min() >= _NEAR_ZERO:
            what = "a thresholded matrix, or a structural connectome such as mean FA"
        elif np.median(filled) < 0.5 * filled.mean() or np.median(filled) < _NEAR_ZERO:
            what = "streamline counts"
        elif not _has_spare_zeros(values) and _eigenvalues_exceed(matrix, -1e-3):
            return  # Changing signs leaves negative eigenvalues. This one is only smooth, as a restored matrix is.
        else:
            what = "a matrix whose negative values were removed or made positive, or a structural connectome"
        near = np.mean(values < _NEAR_ZERO)
        raise OtherKind.like(what, f"{near:.0%} of its values are 0 or nearly so, yet none is negative")


def _refuse_partial(matrix: np.ndarray, values: np.ndarray) -> None:
    """I - P is a scaled precision matrix, so no eigenvalue of I + P exceeds 2. A brain's first one is far larger.

    Correlations of noise can stay under 2 as well. But they have no negative eigenvalue, their values have no
    long tail, and their eigenvalues do not crowd at the top.
    """
    regions = len(matrix)
    slack = 0.005 * np.sqrt(regions)  # What rounding to two decimals can add.
    if _top_eigenvalue_bound(matrix) > 1 + slack or not _eigenvalues_exceed(-matrix, -slack):
        return
    eigenvalues = np.linalg.eigvalsh(matrix)
    scores = (values - values.mean()) / (values.std() or 1)
    tailed = np.mean(scores**3) > 5 * np.sqrt(6 / len(values))
    # This ratio is 1 for noise (the Marchenko-Pastur law), with a standard deviation of about 7 / N.
    crowded = regions * np.sum(eigenvalues**3) < (1 - 25 / regions) * np.sum(eigenvalues**2) ** 2
    if eigenvalues[0] < -1 - slack or (
        regions >= _FEWEST_FOR_SHAPE and eigenvalues[-1] > 0.8 and (tailed or crowded)
    ):
        raise OtherKind.like("partial correlations", "none of its eigenvalues exceeds 2")


def _has_spare_zeros(values: np.ndarray) -> bool:
    """Whether more values are exactly 0 than rounding explains. It would put as many on the next step each way."""
    zeros, allowed = np.count_nonzero(values == 0), max(3, 0.02 * len(values))
    if zeros <= allowed:
        return False
    step = np.diff(np.unique(values)).min()
    beside = np.count_nonzero(np.abs(values) < 1.5 * step) - zeros if step < 1.01 * _COARSEST_ROUNDING else 0
    return bool(zeros > allowed + 2 * beside)
