"""Agree on an atlas's regions from its scans: how many there are, their labels, and which way round each scan lies."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import known_sizes
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.readers.formats.grid import MAX_REGIONS, Labels
from parcelle.readers.write.outline import Outline

logger = logging.getLogger(__name__)

_CLEAR = 0.1
"""A `smoothness` beyond this, either way, is evidence."""
LAYOUT_CURE = "Say which with --layout time-by-region or --layout region-by-time."
_LEAST_OVERLAP = 0.75


@dataclass(frozen=True)
class Layout:
    """An atlas, and the habits of its unlabelled series, by which a doubtful one is turned."""

    atlas: Atlas
    turned: int
    upright: int
    """How many of the unlabelled, oblong series have their regions in rows, and how many in columns."""
    smoothness: float
    """The median smoothness of the square ones."""
    presumed: bool = False
    """Whether only the series' looks say that their columns are the regions, which the user should be told."""

    def is_turned(self, scan: Outline) -> bool | None:
        """Whether the scan's regions are its rows. None if it is square and nothing tells."""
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
        return None if self.turned or self.smoothness < -_CLEAR else False


def agree_on_layout(name: str, scans: Sequence[Outline], stored: Atlas | None) -> Layout | None:
    """The layout of the scans on an atlas. None if none of them has as many regions as the atlas's name says.

    `stored` is the atlas, if the corpus or a label image has already fixed its regions.
    """
    # Scans that fit the name outvote any number that don't.
    sizes = () if stored else known_sizes(name)
    fitting = [scan for scan in scans if any(any(_fits(scan, size)[: 2 - scan.settled]) for size in sizes)]
    if sizes and not fitting and not any(scan.settled for scan in scans):
        return None
    scans = fitting or scans
    labelled = [scan.columns for scan in scans if scan.columns]
    named = [scan.columns for scan in scans if scan.settled and scan.columns and not scan.columns.positional]
    labels = _common_labels(name, named, [each for each in labelled if each.positional]) if named else None
    presumed = False
    if stored is not None:
        # Scans are put in one order by their labels even where the corpus has none.
        usable = stored.labels is None and labels is not None and len(labels) == stored.regions
        atlas = Atlas(name, stored.regions, labels) if usable else stored
    else:
        regions, presumed = (len(labels), False) if labels else _count_regions(name, scans)
        atlas = Atlas(name, regions, labels)
    if sizes and atlas.regions not in sizes:
        return None
    if atlas.regions > MAX_REGIONS:
        raise ParcelleError(
            f"Atlas {name} would have {atlas.regions:,} regions, and the limit is {MAX_REGIONS:,}.",
            "Use a coarser atlas; if these are volumes, give --layout.",
        )
    fits = [(_fits(scan, atlas.regions), scan) for scan in scans if not scan.settled]
    ways = Counter(fit for fit, _ in fits)
    squares = [scan.smoothness for fit, scan in fits if all(fit)]
    return Layout(atlas, ways[False, True], ways[True, False], float(np.median(squares or [0])), presumed)


def wrong_size(name: str, scan: Outline) -> ParcelleError:
    """The error for a scan on an atlas for which `agree_on_layout` gave None."""
    size = f"{scan.shape[1]:,} regions" if scan.settled else "{:,} × {:,} values".format(*scan.shape)
    return ParcelleError(
        f"It has {size}, but atlas {name} has {' or '.join(map(str, known_sizes(name)))} regions.",
        "If it is on another atlas, name that with --atlas; if it holds several, take one with --columns FIRST-LAST.",
    )


def _fits(scan: Outline, regions: int) -> tuple[bool, bool]:
    """Whether the scan's columns could be the regions, and whether its rows could."""
    (rows, columns), (blank_rows, blank_columns) = scan.shape, scan.blank
    return columns <= regions <= columns + blank_columns, rows <= regions <= rows + blank_rows


def _count_regions(name: str, scans: Sequence[Outline]) -> tuple[int, bool]:
    """The number of regions of unlabelled scans, and whether it is only `presumed`.

    The evidence, in order: scans whose orientation is known, the atlas's name, the side that scans of different
    lengths share, and smoothness in time.
    """
    usual = _usual_sizes(name)
    if settled := [scan for scan in scans if scan.settled]:
        known = (size for size in usual if any(_fits(scan, size)[0] for scan in settled))
        sizes = Counter(scan.shape[1] for scan in settled)
        return next(known, max(sizes, key=lambda size: (sizes[size], size))), False
    for size in usual:
        fitting = [scan for scan in scans if any(_fits(scan, size))]
        if len(fitting) >= len(scans) / 2 and _evidence(fitting, size) >= -_CLEAR:
            return size, False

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
            return shared, False
    evidence = _evidence(scans, columns)
    customary = all(scan.time_first for scan in scans)
    if evidence > _CLEAR or (evidence >= -_CLEAR and (customary or rows >= columns)):
        return columns, not customary
    raise ParcelleError(
        f"The series on atlas {name}, such as {scans[0].name}, are {rows} × {columns}, and neither labels, "
        f"the atlas's name nor the other scans tell time from regions.",
        LAYOUT_CURE,
    )


def _evidence(scans: Sequence[Outline], regions: int) -> float:
    """The typical smoothness along what would be time, if there were so many regions."""
    fitting = (scan for scan in scans if regions in scan.shape)
    signed = [scan.smoothness * ((scan.shape[1] == regions) - (scan.shape[0] == regions)) for scan in fitting]
    return float(np.median(signed or [0]))


def _usual_sizes(atlas: str) -> tuple[int, ...]:
    """The sizes of a known atlas, or else the numbers in its name, which are only a hint."""
    numbers = re.findall(r"(\d+)_?(?:parcels|rois|regions)", atlas.lower()) or re.findall(r"\d+", atlas)
    return known_sizes(atlas) or tuple(int(number) for number in numbers if int(number) >= 10)


def _common_labels(atlas: str, named: Sequence[Labels], positional: Sequence[Labels]) -> tuple[str, ...]:
    """Every region that the scans name, in the order that most of them have.

    A scan whose labels are mostly other ones adds none, and is refused later.
    """
    counts = Counter(labels.names for labels in named)
    usual = set(counts.most_common(1)[0][0])
    # If one scan has the header 1 2 4, then 1 2 3 4 in another are labels too, not just counts.
    counts.update(
        labels.names
        for labels in positional
        if _overlap(labels.names, usual) and len(labels.names) <= len(usual) / _LEAST_OVERLAP
    )
    base = max(counts, key=lambda names: (counts[names], len(names)))
    fullest = max((names for names in counts if set(names) >= set(base)), key=len)
    if len(set(fullest)) < len(fullest):
        return fullest
    merged = list(fullest)
    numeric = all(name.isdecimal() for name in merged)
    for names in counts:
        renamed = len(names) == len(merged) and counts[fullest] > 1 and not numeric
        if not renamed and _overlap(names, known := set(merged)):
            for at, name in enumerate(names):
                if name not in known:
                    merged.insert(merged.index(names[at - 1]) + 1 if at else 0, name)
    if not all(name.isdecimal() for name in merged):
        return tuple(merged)
    ordered = sorted(merged, key=int)
    last, size = int(ordered[-1]), next(iter(_usual_sizes(atlas)), 0)
    if int(ordered[0]) >= 1 and size * _LEAST_OVERLAP <= len(ordered) < last <= size:
        return tuple(map(str, range(1, size + 1)))  # The gaps are regions that no scan has.
    consecutive = last - int(ordered[0]) + 1 == len(ordered)
    return tuple(ordered if consecutive or list(base) == sorted(base, key=int) else merged)


def places_in(atlas: Atlas, labels: Labels | None, regions: int) -> np.ndarray | None:
    """Where each of a scan's regions belongs in the atlas; None if they are the atlas's, in order."""
    if labels and "" in labels.names:
        raise ParcelleError(f"Its region {labels.names.index('') + 1} has no label.", "Give each region one.")
    if labels is None or labels.positional or atlas.labels is None:
        if regions != atlas.regions:
            raise ParcelleError(
                f"It has {regions:,} regions, but atlas {atlas.name} has {atlas.regions:,}, and without labels "
                "for both, the ones that differ can't be told.",
                "Export it with region labels"
                + (", or take a range with --columns." if regions > atlas.regions else "."),
            )
        if labels is None or atlas.labels is None or set(labels.names) != set(atlas.labels):
            return None
    if labels.names == atlas.labels:
        return None
    for names in (labels.names, atlas.labels):
        if len(set(names)) < len(names):
            raise ParcelleError(
                f"Its labels differ from those of atlas {atlas.name}, and with several regions labelled "
                f"{Counter(names).most_common(1)[0][0]} they can't be matched.",
                "Give each region a label of its own.",
            )
    places = {name: place for place, name in enumerate(atlas.labels)}
    if others := [name for name in labels.names if name not in places]:
        lacking = [name for name in atlas.labels if name not in set(labels.names)]
        raise ParcelleError(
            f"It has regions that atlas {atlas.name} lacks ({examples(others)})"
            + (f", in place of {examples(lacking)}" if lacking else "")
            + ".",
            "Give it the same labels, or ingest it under another name with --atlas.",
        )
    return np.array([places[name] for name in labels.names])


def _overlap(names: Sequence[str], known: set[str]) -> bool:
    return len(known.intersection(names)) >= _LEAST_OVERLAP * min(len(names), len(known))
