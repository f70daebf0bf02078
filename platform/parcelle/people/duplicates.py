"""One person under two IDs. They are found and reported, and never merged."""

import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import chain

import numpy as np
import safetensors.numpy
from filelock import FileLock

from parcelle.atlases.atlas import Atlas
from parcelle.core.cache import Cache
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LOCAL, Executor
from parcelle.core.storage import Location, home, writing
from parcelle.corpus.columns import people_of, sites_of
from parcelle.corpus.selection import Selection, require_alike, select
from parcelle.corpus.store import Corpus
from parcelle.people.fingerprints import find_matches, reference_of, take_fingerprints
from parcelle.people.row_file import RowFile

logger = logging.getLogger(__name__)

# Raise it with any change to how fingerprints are taken or matched: saved results are then not reused.
_METHOD = 2
PEOPLE_PER_FILE = 4_000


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
    found = duplicates_in([Corpus(source.location) for source in scans.sources], scans.executor)
    same = dict.fromkeys(((pair.first, pair.second) for pair in found), True) | _rulings()
    return sorted(pair for pair in same if same[pair] and people.issuperset(pair))


def duplicates_in(corpora: Sequence[Corpus], executor: Executor = LOCAL) -> list[Duplicate]:
    """Every pair within and across the corpora, on any of their atlases, with the user's rulings."""
    corpora = sorted(corpora, key=lambda corpus: corpus.fingerprint)
    entry = Cache.of("duplicates").entry([corpus.fingerprint for corpus in corpora])
    pairs = entry.get(lambda: [astuple(pair)[:4] for pair in _search(corpora, executor)])
    found = {(first, second): evidence for first, second, *evidence in pairs}
    people = {person for corpus in corpora for person in people_of(corpus.index)}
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
    for number, (name, atlas) in enumerate(scans.atlases.items()):
        theirs, parts = scans.on(name), []
        reference = reference_of(theirs, atlas)
        _save_array(folder / f"fingerprints/{number}-reference.safetensors", reference)
        for part, (people, values) in enumerate(_in_parts(theirs, atlas, reference)):
            _save_array(folder / f"fingerprints/{number}-{part}.safetensors", values)
            parts.append(people)
        listing.append({"atlas": atlas.to_json(), "people": parts})
    (folder / f"fingerprints/method-{_METHOD}.json").write_json(listing)


@dataclass(frozen=True)
class Recognised:
    pairs: frozenset[tuple[str, str]] = frozenset()
    """People among some scans, each with the saved person whom they match."""
    whole: bool = False
    """Whether everyone could be sought: fingerprints were saved, on an atlas that each has a scan on."""

    @property
    def people(self) -> set[str]:
        return {person for person, _ in self.pairs}


def seen_in(folder: Location, scans: Selection, known: Collection[str] = ()) -> Recognised:
    """The people of `scans` who match a fingerprint saved in `folder`. Those already `known` are not sought."""
    listing = folder / f"fingerprints/method-{_METHOD}.json"
    if not listing.exists():
        return Recognised()
    people, rulings = set(scans.scans["person"]), _rulings()
    corpora = [Corpus(source.location) for source in scans.sources]
    checked: set[str] = set()
    seen: set[tuple[str, str]] = set()
    for number, entry in enumerate(listing.read_json()):
        atlas, named = Atlas.from_json(entry["atlas"]), list(chain(*entry["people"]))
        # Their scans on atlases that the selection leaves out are evidence too.
        theirs = _on_atlas(corpora, atlas, scans.executor)
        if theirs is None or not len(theirs := theirs[theirs.scans["person"].isin(people)]):
            continue
        checked.update(theirs.scans["person"])
        if not (sought := set(theirs.scans["person"]).difference(known)):
            continue
        files = ["reference", *range(len(entry["people"]))]
        reference, *saved = (
            _load_array(folder / f"fingerprints/{number}-{part}.safetensors") for part in files
        )
        # A part at a time, so that memory does not grow with the scans. Parts go by site, as rivals do.
        for new, values in _in_parts(theirs, atlas, reference):
            # The known people come first, so that they still count among each person's neighbours.
            order = np.argsort([person in sought for person in new], kind="stable")
            everyone = named + [new[row] for row in order]
            start = len(everyone) - len(sought.intersection(new))
            for row, other, _ in find_matches(np.concatenate([*saved, values[order]]), start):
                if other < len(named) and rulings.get(_pair(everyone[row], everyone[other]), True):
                    seen.add((everyone[row], everyone[other]))
        for pair, same in rulings.items():
            seen.update(
                (one, other) for one, other in (pair, pair[::-1]) if same and one in people and other in named
            )
    return Recognised(frozenset(seen), checked == people)


def _search(corpora: Sequence[Corpus], executor: Executor) -> list[Duplicate]:
    logger.info("Looking for duplicate people among %s scans.", f"{sum(len(c.index) for c in corpora):,}")
    best: dict[tuple[str, str], Duplicate] = {}
    searched: list[Atlas] = []
    versions = (atlas for corpus in corpora for atlas in corpus.atlases.values())
    for atlas in sorted(versions, key=lambda atlas: -len(atlas.labels or ())):
        if any(_covers(fuller, atlas) for fuller in searched):
            continue
        if any(other.name == atlas.name for other in searched):
            logger.warning("The corpora have two versions of atlas %s, which can't be compared.", atlas.name)
        searched.append(atlas)
        if scans := _on_atlas(corpora, atlas, executor):
            for first, second, similarity in _matches(scans, atlas):
                pair = _pair(first, second)
                if pair not in best or similarity > (best[pair].similarity or 0):
                    best[pair] = Duplicate(*pair, atlas.name, round(similarity, 3))
    return list(best.values())


def _matches(scans: Selection, atlas: Atlas) -> Iterator[tuple[str, str, float]]:
    # Exact copies need no statistics, so they are found among any number of people, however often copied.
    copies = scans.scans[["_digest", "person"]].drop_duplicates().sort_values("person")
    for _, people in copies[copies["_digest"].duplicated(keep=False)].groupby("_digest")["person"]:
        yield from ((people.iloc[0], other, 1.0) for other in people.iloc[1:])
    with writing(f"a temporary file in {home()}"), tempfile.TemporaryFile(dir=home()) as file:
        everyone, values = list[str](), RowFile(file)
        for people, part in _in_parts(scans, atlas, reference_of(scans, atlas)):
            everyone += people
            values.append(part)
        for row, other, similarity in find_matches(values):
            yield everyone[row], everyone[other], similarity


def _in_parts(
    scans: Selection, atlas: Atlas, reference: np.ndarray
) -> Iterator[tuple[list[str], np.ndarray]]:
    """People and their fingerprints. They are cached, since the search and every model's record take the same."""
    sites = sites_of(scans.scans)
    # In order of site, so that few sites are centred in two parts.
    everyone = scans.scans["person"][sites.sort_values(list(sites), kind="stable").index].unique()
    for start in range(0, len(everyone), PEOPLE_PER_FILE):
        chosen = scans[scans.scans["person"].isin(everyone[start : start + PEOPLE_PER_FILE])]
        inputs = chosen.fingerprint, atlas.to_json(), sites_of(chosen.scans).values.tolist(), reference
        if (values := (entry := Cache.of("fingerprints").entry(inputs)).read()) is None:
            values = entry.write(take_fingerprints(chosen, atlas, reference)[1])
        yield chosen.scans["person"].unique().tolist(), values


def _on_atlas(corpora: Sequence[Corpus], atlas: Atlas, executor: Executor) -> Selection | None:
    """The scans on this atlas, without those on another one that only has its name."""
    places = [each.location for each in corpora if any(_covers(atlas, own) for own in each.atlases.values())]
    return select(places, atlases=[atlas.name], executor=executor) if places else None


def _covers(atlas: Atlas, other: Atlas) -> bool:
    try:
        require_alike(atlas, other)
    except ParcelleError:
        return False
    return atlas.name == other.name


def _save_array(file: Location, array: np.ndarray) -> None:
    file.write(safetensors.numpy.save({"array": array}))


def _load_array(file: Location) -> np.ndarray:
    return safetensors.numpy.load(file.read())["array"]


def _pair(first: str, second: str) -> tuple[str, str]:
    return min(first, second), max(first, second)


def _rulings_file() -> Location:
    return Location.of(home() / "duplicate-rulings.json")


def _rulings() -> dict[tuple[str, str], bool]:
    entries = _rulings_file().read_json() if _rulings_file().exists() else []
    return {_pair(*entry["people"]): entry["same"] for entry in entries}
