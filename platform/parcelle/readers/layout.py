"""Which way round the scans of an atlas lie, and so how many regions it has."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import known_sizes
from parcelle.core.errors import ParcelleError
from parcelle.readers.regions import common_labels, usual_sizes
from parcelle.readers.sheet import MAX_REGIONS
from parcelle.readers.survey import Survey

logger = logging.getLogger(__name__)

_CLEAR = 0.1
"""A `smoothness` beyond this, either way, is evidence."""
_CURE = "Say which with --layout time-by-region or --layout region-by-time."


@dataclass(frozen=True)
class Layout:
    atlas: Atlas
    turned: int
    upright: int
    """How many of the unlabelled, oblong series have their regions in rows, and how many in columns."""
    smoothness: float
    """That of the square ones."""

    def is_turned(self, scan: Survey) -> bool:
        """Whether the scan's regions are its rows."""
        fits_upright, fits_turned = _fits(scan, self.atlas.regions)
        if scan.settled or not fits_turned:
            return False
        if not fits_upright:
            # With as many volumes as the atlas has regions, a scan that lacks a region would fit on its side.
            nearly_upright = 0.9 * self.atlas.regions <= scan.shape[1] < self.atlas.regions
            usual = self.turned > max(self.upright, 1)
            return scan.smoothness < -_CLEAR or (scan.smoothness <= _CLEAR and (usual or not nearly_upright))
        if bool(self.turned) != bool(self.upright):
            return bool(self.turned)
        if self.turned and abs(scan.smoothness) > _CLEAR:
            return scan.smoothness < 0
        if self.turned or self.smoothness < -_CLEAR:
            raise ParcelleError(
                f"It is square and has no labels, so time can't be told from regions. {_CURE}"
            )
        return False


class WrongSize(ParcelleError):
    """No scan has as many regions as the atlas's name says."""


def agree_on_layout(name: str, scans: Sequence[Survey], stored: Atlas | None) -> Layout:
    """`stored` is the atlas of this name in the corpus that the scans are added to."""
    # Scans that fit the name outvote any number that don't.
    sizes = () if stored else known_sizes(name)
    fitting = [scan for scan in scans if any(any(_fits(scan, size)[: 2 - scan.settled]) for size in sizes)]
    if sizes and not fitting and not any(scan.settled for scan in scans):
        raise _wrong_size(name, sizes)
    scans = fitting or scans
    labelled = [scan.columns for scan in scans if scan.columns]
    named = [scan.columns for scan in scans if scan.settled and scan.columns and not scan.columns.positional]
    labels = common_labels(name, named, [each for each in labelled if each.positional]) if named else None
    if stored is not None:
        # Scans are put in one order by their labels even where the corpus has none.
        usable = stored.labels is None and labels is not None and len(labels) == stored.regions
        atlas = Atlas(name, stored.regions, labels) if usable else stored
    else:
        atlas = Atlas(name, len(labels) if labels else _count_regions(name, scans), labels)
    if sizes and atlas.regions not in sizes:
        raise _wrong_size(name, sizes)
    if atlas.regions > MAX_REGIONS:
        raise ParcelleError(
            f"Atlas {name} would have {atlas.regions:,} regions, and the limit is {MAX_REGIONS:,}.",
            "Use a coarser atlas; if these are volumes, give --layout.",
        )
    fits = [(_fits(scan, atlas.regions), scan) for scan in scans if not scan.settled]
    ways = Counter(fit for fit, _ in fits)
    squares = [scan.smoothness for fit, scan in fits if all(fit)]
    return Layout(atlas, ways[False, True], ways[True, False], float(np.median(squares or [0])))


def _wrong_size(name: str, sizes: tuple[int, ...]) -> WrongSize:
    return WrongSize(
        f"atlas {name} has {' or '.join(map(str, sizes))} regions. If it is on another atlas, name that with "
        "--atlas; if it holds several, take one with --columns FIRST-LAST."
    )


def _fits(scan: Survey, regions: int) -> tuple[bool, bool]:
    """Whether the scan's columns could be the regions, and whether its rows could."""
    (rows, columns), (blank_rows, blank_columns) = scan.shape, scan.blank
    return columns <= regions <= columns + blank_columns, rows <= regions <= rows + blank_rows


def _count_regions(name: str, scans: Sequence[Survey]) -> int:
    usual = usual_sizes(name)
    if settled := [scan for scan in scans if scan.settled]:
        known = (size for size in usual if any(_fits(scan, size)[0] for scan in settled))
        sizes = Counter(scan.shape[1] for scan in settled)
        return next(known, max(sizes, key=lambda size: (sizes[size], size)))
    for size in usual:
        fitting = [scan for scan in scans if any(_fits(scan, size))]
        if len(fitting) >= len(scans) / 2 and _evidence(fitting, size) >= -_CLEAR:
            return size

    sides = Counter(side for scan in scans for side in set(scan.shape)).most_common(2)
    rows, columns = max(
        (shapes := Counter(scan.shape for scan in scans)), key=lambda s: (shapes[s], s[0] > s[1], s[1])
    )
    shared, count = sides[0]
    lengths = Counter(sum(scan.shape) - shared for scan in scans if shared in scan.shape)
    # Scans that differ in one side by a little, or seldom, may as well be lacking regions.
    if count > sides[-1][1] and max(lengths) > 1.1 * min(lengths):
        evidence = _evidence(scans, shared)
        varied = max(lengths.values()) <= count / 2
        if evidence > _CLEAR or (evidence >= -_CLEAR and (varied or shared == columns)):
            return shared
    evidence = _evidence(scans, columns)
    customary = all(scan.entry.time_first for scan in scans)
    if evidence > _CLEAR or (evidence >= -_CLEAR and (customary or rows >= columns)):
        if not customary:
            logger.info(
                "Atlas %s is read as %s regions, in columns, with a row for each volume.", name, columns
            )
        return columns
    raise ParcelleError(
        f"The series on atlas {name}, such as {scans[0].entry.name}, are {rows} × {columns}, and neither labels, "
        f"the atlas's name nor the other scans tell time from regions. {_CURE}"
    )


def _evidence(scans: Sequence[Survey], regions: int) -> float:
    """The typical smoothness along what would be time, if there were so many regions."""
    fitting = (scan for scan in scans if regions in scan.shape)
    signed = [scan.smoothness * ((scan.shape[1] == regions) - (scan.shape[0] == regions)) for scan in fitting]
    return float(np.median(signed or [0]))
