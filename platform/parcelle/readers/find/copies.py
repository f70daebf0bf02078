"""Keep one file for each scan, where a source also has its matrix, its Fisher z, or a copy in another format.

Scans are given and returned by their place among all that were found.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.records import FoundScan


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
