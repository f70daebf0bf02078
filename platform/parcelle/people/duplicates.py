"""One person under two IDs, within and across corpora. They are found and reported, and never merged."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from parcelle.core.cache import Cache
from parcelle.core.storage import Location, home, writing
from parcelle.corpus.selection import Selection
from parcelle.people.fingerprints import (
    PEOPLE_PER_PART,
    atlases_for_anchors,
    finest_first,
    reference_of,
    take_fingerprints,
)
from parcelle.people.matching import RowFile, find_pairs
from parcelle.people.shared_ids import MOST_COMPARED, evidence_of_traits, traits_of

logger = logging.getLogger(__name__)

Pair = tuple[str, str]

_PARTS_IN_MEMORY = 4
_COLUMNS = {
    "first": object,
    "second": object,
    "atlas": object,
    "similarity": float,
    "score": float,
    "match": bool,
}


def similar_people(scans: Selection) -> pd.DataFrame:
    """Pairs of the selection's people who may be one person, the most alike first.

    Each has a `first` and a `second` person, the `atlas` on which they are most alike, and their `similarity` there.
    A pair is a `match`, or else only likely. One that the user has called two people is `overruled`. The search covers
    all scans of the corpora, on any atlas, and is kept until a corpus changes.
    """
    scans = scans.measured()
    if scans.sources:
        corpora = [(source.fingerprint, sorted(source.renamed.items())) for source in scans.sources]
        found = Cache.of("duplicates").entry(sorted(corpora)).get(lambda: _search(scans.whole()))
    else:
        found = _search(scans)
    ruled = rulings()
    declared = [[*pair, None, None, 0.0, True] for pair, same in ruled.items() if same]
    pairs = pd.DataFrame([*found, *declared], columns=list(_COLUMNS)).astype(_COLUMNS)
    pairs = pairs[pairs[["first", "second"]].isin(scans.scans["person"].unique()).all(axis=1)]
    pairs = pairs.sort_values(["match", "score", "first", "second"], ascending=False).drop_duplicates(
        ["first", "second"]
    )
    overruled = [not ruled.get(pair, True) for pair in zip(pairs["first"], pairs["second"], strict=True)]
    return pairs.drop(columns="score").assign(overruled=np.array(overruled, bool)).reset_index(drop=True)


def overrule(first: str, second: str, same: bool) -> None:
    """Record, for all later commands, that two `person` values are or are not one person."""
    with FileLock(f"{_rulings_file()}.lock"):
        ruled = rulings() | {_pair(first, second): same}
        _rulings_file().write_json([{"people": pair, "same": ruling} for pair, ruling in ruled.items()])


def rulings() -> dict[Pair, bool]:
    """For each pair on which the user has ruled, whether it is one person."""
    entries = _rulings_file().read_json() if _rulings_file().exists() else []
    return {_pair(*entry["people"]): entry["same"] for entry in entries}


def _search(scans: Selection) -> list[list[object]]:
    """A row of `_COLUMNS` for each time that a pair is found."""
    logger.info("Looking for duplicate people among %s scans.", f"{len(scans):,}")
    rows = [*_copies(scans.scans), *_by_fingerprint(scans), *_by_id(scans.scans)]
    return [[*_pair(first, second), *evidence] for first, second, *evidence in rows if first != second]


def _copies(scans: pd.DataFrame) -> Iterator[tuple]:
    """Exact copies need no statistics, so they are found among any number of people, however often copied."""
    copies = scans[["atlas", "_digest", "person"]].drop_duplicates().sort_values("person")
    for (atlas, _), people in copies[copies["_digest"].duplicated(keep=False)].groupby(["atlas", "_digest"]):
        first, *others = people["person"]
        yield from ((first, other, atlas, 1.0, 1e6, True) for other in others)


def _by_fingerprint(scans: Selection) -> Iterator[tuple]:
    """On each atlas, and then on the anchors for people who have no atlas in common."""
    atlases, anchored = finest_first(scans), atlases_for_anchors(scans)
    names = pd.Series([atlas.name for atlas, _ in atlases])
    for name in names[names.duplicated()].unique():
        logger.warning("The corpora have two versions of atlas %s, whose regions can't be compared.", name)
    on_disk = bool(scans.sources) and scans.scans["person"].nunique() > _PARTS_IN_MEMORY * PEOPLE_PER_PART
    placed = []
    for atlas, own in atlases:
        reference, on_anchors = reference_of(own, atlas), atlas in anchored
        parts = take_fingerprints(own, atlas, reference, on_anchors)
        yield from _pairs_among(((part.people, part.values) for part in parts), atlas.name, on_disk)
        if on_anchors:
            placed.append((atlas, own, reference))
    for (atlas, own, reference), (other, others, theirs) in combinations(placed, 2):
        people = own.scans["person"].unique()
        if not others.scans["person"].isin(people).all():
            parts = take_fingerprints(own, atlas, reference, True)
            rest = (
                part[~pd.Index(part.people, object).isin(people)]
                for part in take_fingerprints(others, other, theirs, True)
            )
            both = ((part.people, part.on_anchors) for side in (parts, rest) for part in side)
            yield from _pairs_among(both, f"{atlas.name} and {other.name}", on_disk, start=len(people))


def _pairs_among(
    parts: Iterable[tuple[np.ndarray, Any]], atlas: str, on_disk: bool, start: int = 0
) -> list[tuple]:
    """`parts` are people and their fingerprints. Those from row `start` on, if it is given, are from another atlas."""
    people: list[str] = []
    with ExitStack() as stack:
        gathered: RowFile | list[np.ndarray] = []
        if on_disk:
            stack.enter_context(writing(f"a temporary file in {home()}"))
            gathered = RowFile(stack.enter_context(tempfile.TemporaryFile(dir=home())))
        for some, values in parts:
            people += list(some)
            gathered.append(values)
        rows = gathered if isinstance(gathered, RowFile) else np.concatenate(gathered)
        pairs = find_pairs(rows, start, across_atlases=start > 0)
    return [
        (people[row], people[other], atlas, round(cosine, 3), score, match)
        for row, other, cosine, score, match, _ in pairs.itertuples(index=False)
    ]


def _by_id(scans: pd.DataFrame) -> Iterator[tuple]:
    """People of two cohorts with the same subject ID, if the ages under all such IDs agree beyond chance."""
    if scans["cohort"].nunique() < 2:
        return
    people = traits_of(scans)[["cohort", "subject", "age"]].dropna().reset_index()
    people = people[people["subject"].duplicated(keep=False)]
    for (_, ours), (_, theirs) in combinations(people.groupby("cohort"), 2):
        own = pd.Index(theirs["subject"]).get_indexer(ours["subject"])
        ours, own = ours[own >= 0], own[own >= 0]
        evidence = evidence_of_traits(ours[:MOST_COMPARED], theirs, own[:MOST_COMPARED])
        if evidence.verdict(same_name=False) == "same":
            pairs = zip(ours["person"], theirs["person"].iloc[own], strict=True)
            yield from ((first, second, None, None, 0.0, True) for first, second in pairs)


def _pair(first: str, second: str) -> Pair:
    return min(first, second), max(first, second)


def _rulings_file() -> Location:
    return Location.of(home() / "duplicate-rulings.json")
