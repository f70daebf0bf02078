"""One person under two IDs. They are found and reported, and never merged."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import safetensors.numpy
from filelock import FileLock

from parcelle.data.atlas import Atlas
from parcelle.data.corpus import Corpus
from parcelle.data.fingerprints import Fingerprints, find_matches, take_fingerprints
from parcelle.data.selection import Selection, select
from parcelle.errors import ParcelleError
from parcelle.storage import Location, home

logger = logging.getLogger(__name__)

# Raise it with any change to how fingerprints are taken or matched: it retires what was saved.
_METHOD = 1


@dataclass(frozen=True)
class Duplicate:
    first: str
    second: str
    atlas: str | None
    """Where they match best; None if only the user says that they are one person."""
    similarity: float | None
    overruled: bool = False


def find_duplicates(scans: Selection) -> list[tuple[str, str]]:
    """Pairs of the selection's `person` values who are one person."""
    people = set(scans.scans["person"])
    return [
        (pair.first, pair.second)
        for pair in duplicates_in([Corpus(source.location) for source in scans.sources])
        if not pair.overruled and pair.first in people and pair.second in people
    ]


def duplicates_in(corpora: Sequence[Corpus]) -> list[Duplicate]:
    """Every pair within and across the corpora, on any of their atlases, with the user's rulings."""
    corpora = sorted(corpora, key=lambda corpus: corpus.fingerprint)
    key = hashlib.sha256(repr([_METHOD, *(corpus.fingerprint for corpus in corpora)]).encode()).hexdigest()
    cached = Location.of(home() / "cache" / "duplicates" / f"{key[:24]}.json")
    if not cached.exists():
        cached.write_json([astuple(pair)[:4] for pair in _search(corpora)])
    found = {(first, second): evidence for first, second, *evidence in cached.read_json()}
    people = {
        person for corpus in corpora for person in corpus.index["cohort"] + "/" + corpus.index["subject"]
    }
    rulings = _rulings()
    declared = {pair: [None, None] for pair, same in rulings.items() if same and people.issuperset(pair)}
    return [
        Duplicate(first, second, atlas, similarity, overruled=not rulings.get((first, second), True))
        for (first, second), (atlas, similarity) in sorted((declared | found).items())
    ]


def overrule(first: str, second: str, same: bool) -> None:
    """Record, for all later commands, that two `person` values are or are not one person."""
    with FileLock(f"{_rulings_file()}.lock"):
        rulings = _rulings() | {_pair(first, second): same}
        _rulings_file().write_json([{"people": pair, "same": ruling} for pair, ruling in rulings.items()])


def save_fingerprints(scans: Selection, folder: Location) -> None:
    """Keep in `folder` what `seen_in` needs to know these people again. It identifies them: never share it."""
    listing = []
    for number, name in enumerate(scans.atlases):
        prints = take_fingerprints(scans.on(name))
        arrays = {"reference": prints.reference, "values": prints.values}
        (folder / f"fingerprints/{number}.safetensors").write(safetensors.numpy.save(arrays))
        listing.append({"atlas": prints.atlas.to_json(), "people": prints.people})
    (folder / f"fingerprints/method-{_METHOD}.json").write_json(listing)


def seen_in(folder: Location, scans: Selection) -> set[str] | None:
    """The people of `scans` who match a fingerprint saved in `folder`.

    None if that can't be told: nothing was saved, or someone has no scan on an atlas that was.
    """
    listing = folder / f"fingerprints/method-{_METHOD}.json"
    if not listing.exists():
        return None
    people, rulings = set(scans.scans["person"]), _rulings()
    corpora = [Corpus(source.location) for source in scans.sources]
    checked: set[str] = set()
    seen: set[str] = set()
    for number, entry in enumerate(listing.read_json()):
        atlas, known = Atlas.from_json(entry["atlas"]), set(entry["people"])
        # Their scans on atlases that the selection leaves out are evidence too.
        theirs = _on_atlas(corpora, atlas)
        if theirs is None or not len(theirs := theirs[theirs.scans["person"].isin(people)]):
            continue
        arrays = safetensors.numpy.load((folder / f"fingerprints/{number}.safetensors").read())
        saved = Fingerprints(atlas, arrays["reference"], entry["people"], arrays["values"])
        new = take_fingerprints(theirs, like=saved)
        everyone, start = saved.people + new.people, len(saved.people)
        for row, other, _ in find_matches(np.concatenate([saved.values, new.values]), start):
            if other < start and rulings.get(_pair(everyone[row], everyone[other]), True):
                seen.add(everyone[row])
        for pair, same in rulings.items():
            seen.update(one for one, other in (pair, pair[::-1]) if same and one in people and other in known)
        checked.update(new.people)
    return seen if checked == people else None


def _search(corpora: Sequence[Corpus]) -> list[Duplicate]:
    logger.info("Looking for duplicate people among %s scans.", f"{sum(len(c.index) for c in corpora):,}")
    best: dict[tuple[str, str], Duplicate] = {}
    for atlas in dict.fromkeys(atlas for corpus in corpora for atlas in corpus.atlases.values()):
        versions = [corpus.atlases.get(atlas.name) for corpus in corpora]
        if atlas.labels is None and any(v and v.labels and v.regions == atlas.regions for v in versions):
            continue  # These scans are searched with the labelled ones.
        if scans := _on_atlas(corpora, atlas):
            for first, second, similarity in _matches(scans):
                pair = _pair(first, second)
                if pair not in best or similarity > (best[pair].similarity or 0):
                    best[pair] = Duplicate(*pair, atlas.name, round(similarity, 3))
    return list(best.values())


def _matches(scans: Selection) -> Iterator[tuple[str, str, float]]:
    # Exact copies need no statistics, so they are found among any number of people, however often copied.
    copies = scans.scans[["_digest", "person"]].drop_duplicates().sort_values("person")
    for _, people in copies[copies["_digest"].duplicated(keep=False)].groupby("_digest")["person"]:
        yield from ((people.iloc[0], other, 1.0) for other in people.iloc[1:])
    prints = take_fingerprints(scans)
    for row, other, similarity in find_matches(prints.values):
        yield prints.people[row], prints.people[other], similarity


def _on_atlas(corpora: Sequence[Corpus], atlas: Atlas) -> Selection | None:
    """The scans on this atlas, without those on another one that only has its name."""
    places = []
    for corpus in corpora:
        if atlas.name in corpus.atlases:
            try:
                atlas.order_of(corpus.atlases[atlas.name])
            except ParcelleError:
                logger.warning(
                    "Atlas %s has other regions in %s, so duplicates across the two versions can't be found.",
                    *(atlas.name, corpus.location),
                )
            else:
                places.append(corpus.location)
    return select(places, atlases=[atlas.name]) if places else None


def _pair(first: str, second: str) -> tuple[str, str]:
    return min(first, second), max(first, second)


def _rulings_file() -> Location:
    return Location.of(home() / "duplicate-rulings.json")


def _rulings() -> dict[tuple[str, str], bool]:
    entries = _rulings_file().read_json() if _rulings_file().exists() else []
    return {_pair(*entry["people"]): entry["same"] for entry in entries}
