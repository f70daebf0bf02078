"""One list of regions for the scans of an atlas, from labels that may differ in order or lack some."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import known_sizes
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.readers.sheet import SUMMARY, Labels

_LEAST_OVERLAP = 0.75


def usual_sizes(atlas: str) -> tuple[int, ...]:
    """The sizes of a known atlas, or else the numbers in its name, which are only a hint."""
    numbers = re.findall(r"(\d+)_?(?:parcels|rois|regions)", atlas.lower()) or re.findall(r"\d+", atlas)
    return known_sizes(atlas) or tuple(int(number) for number in numbers if int(number) >= 10)


def common_labels(atlas: str, named: Sequence[Labels], positional: Sequence[Labels]) -> tuple[str, ...]:
    """Every region that the scans name, in the order of most of them. A scan of other regions adds none."""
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
    last, size = int(ordered[-1]), next(iter(usual_sizes(atlas)), 0)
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
                "for both, the ones that differ can't be told. Export it with region labels"
                + (", or take a range with --columns." if regions > atlas.regions else ".")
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
            + ". Give it the same labels, or ingest it under another name with --atlas."
        )
    return np.array([places[name] for name in labels.names])


def refuse_copies(labels: Labels | None, values: np.ndarray) -> None:
    """Refuse a column that was made from the others. Regions may share a label, but not their values too."""
    if labels and SUMMARY.fullmatch(labels.names[-1]):
        raise ParcelleError(
            f"Its {labels.names[-1]} is no region.", "Remove it, or leave it out with --columns."
        )
    first: dict[str, int] = {}
    for place, name in enumerate(labels.names if labels else ()):
        own = values[:, place]
        if first.setdefault(name, place) != place and (own == values[:, first[name]]).all() and np.ptp(own):
            raise ParcelleError(f"It has region {name} twice.", "Remove the copy.")


def _overlap(names: Sequence[str], known: set[str]) -> bool:
    return len(known.intersection(names)) >= _LEAST_OVERLAP * min(len(names), len(known))
