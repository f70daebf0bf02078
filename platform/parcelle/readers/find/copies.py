"""Keep one file for each scan, where a source also has its matrix, its Fisher z, or a copy in another format.

A mapping of scans is by their place among all that were found.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from parcelle.connectome.correlation import pack, pearson
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.formats.matrices import is_symmetric
from parcelle.readers.phenotypes.identifiers import without_padding
from parcelle.readers.records import FoundScan, ReadOptions

logger = logging.getLogger(__name__)

_SAME_SCAN = 0.95
"""Two estimates of one scan's matrix correlate by more than this, and two people's by far less."""


def with_one_spelling(scans: Sequence[FoundScan], options: ReadOptions) -> list[FoundScan]:
    """Make `90003` and `0090003` one person, under the series' ID, if one has the matrix of the other's series.

    Without that evidence they stay two people, as `01` and `1` may be.
    """
    spellings = {subject: without_padding(subject) for subject in {scan.ids.subject for scan in scans}}
    if len(set(spellings.values())) == len(spellings):
        return list(scans)
    groups, renamed = defaultdict(list), {}
    for scan in scans:
        groups[scan.ids.cohort, spellings[scan.ids.subject], scan.atlas].append(scan)
    for group in groups.values():
        if len({scan.ids.subject for scan in group}) > 1:
            values = {scan: _values_of(scan, options) for scan in group}
            for matrix, series in permutations(group, 2):
                if matrix.ids.subject != series.ids.subject and _is_matrix_of(values[matrix], values[series]):
                    renamed[matrix.ids.cohort, matrix.ids.subject] = series.ids.subject
    if renamed:
        pairs = examples(f"{old} is {new}" for (_, old), new in renamed.items())
        logger.info("Matrices match the series of IDs that are spelled otherwise, so %s.", pairs)
    subjects = (renamed.get((scan.ids.cohort, scan.ids.subject), scan.ids.subject) for scan in scans)
    return [
        replace(scan, ids=replace(scan.ids, subject=own)) for scan, own in zip(scans, subjects, strict=True)
    ]


def _values_of(scan: FoundScan, options: ReadOptions) -> np.ndarray | None:
    try:
        values = scan.source.read(options.variable, scan.atlas).values
    except ParcelleError:  # It is reported when the scans are read.
        return None
    return np.nan_to_num(values, posinf=0, neginf=0) if values.ndim == 2 else None


def _is_matrix_of(matrix: np.ndarray | None, series: np.ndarray | None) -> bool:
    """Whether the first holds the correlations of the second, whichever way round that lies."""
    if matrix is None or series is None or matrix.shape[0] != matrix.shape[1]:
        return False
    given = pack(matrix) if pack(matrix).any() else pack(matrix.T)
    own = (pack(pearson(each)[0]) for each in (series, series.T) if each.shape[1] == len(matrix))
    is_series = series.shape[0] != series.shape[1] or not is_symmetric(series)
    return is_series and any(pearson(np.column_stack([given, each]))[0][0, 1] > _SAME_SCAN for each in own)


def without_named_copies(scans: Mapping[int, FoundScan]) -> dict[int, FoundScan]:
    """Leave out the files whose names alone show that they are copies, so that these are never read."""
    kept = {}
    for group in same_scans(scans):
        if any(scans[at].hints.kind == "series" for at in group):
            group = [at for at in group if scans[at].hints.kind != "matrix"]
        not_z = [at for at in group if scans[at].hints.kind == "series" or not scans[at].hints.fisher_z]
        variants: dict[tuple[str, str], int] = {}
        for at in sorted(not_z or group, key=lambda at: _preference(scans[at])):
            # Files whose names don't say what they hold may be a series and its matrix.
            variants.setdefault((scans[at].hints.variant, scans[at].hints.kind or scans[at].name), at)
        for at in variants.values():
            kept[at] = scans[at]
            if 0 < len(not_z) < len(group):  # Beside its Fisher z a matrix is r, whatever --fisher-z says.
                kept[at] = replace(scans[at], hints=replace(scans[at].hints, fisher_z=False))
    return kept


def one_for_each_scan(scans: Mapping[int, FoundScan], matrices: Collection[int] = ()) -> dict[int, FoundScan]:
    """Choose among the files that are left, of which `matrices` turned out to hold one.

    A series is preferred, since pipelines estimate correlations differently. Two processings of a scan are refused.
    """
    kept, rivals = {}, []
    for group in same_scans(scans):
        group = [at for at in group if at not in matrices] or group
        if len({scans[at].hints.variant for at in group}) > 1:
            rivals.append([scans[at] for at in group])
        best = min(group, key=lambda at: _preference(scans[at]))
        kept[best] = scans[best]
    if rivals:
        first, more = (
            rivals[0][0],
            f", and {len(rivals) - 1:,} more scans have several files" * (len(rivals) > 1),
        )
        raise ParcelleError(
            f"{examples((scan.name for scan in rivals[0]), 4)} are each scan {first.ids.acquisition} on "
            f"{first.atlas}{more}.",
            "If they are one recording processed in several ways, choose one with --include '*PART OF ITS NAME*'. "
            "If not, say what tells them apart, with a --pattern such as '{subject}/{task}_{run}.csv'.",
        )
    return kept


def same_scans(scans: Mapping[int, FoundScan]) -> Iterable[list[int]]:
    """The places of the files of each recording on each atlas."""
    groups = defaultdict(list)
    for at, scan in scans.items():
        groups[scan.ids, scan.atlas].append(at)
    return groups.values()


def _preference(scan: FoundScan) -> tuple[bool, int]:
    """r comes before Fisher z, and then the suffixes in their order."""
    suffixes = [*SUFFIXES, suffix := split_suffix(scan.name)[1]]
    return bool(scan.hints.fisher_z), suffixes.index(suffix)
