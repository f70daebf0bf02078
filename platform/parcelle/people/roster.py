"""A roster: what recognises a set of people in other scans, under any ID and on any atlas with geometry.

A model with heads carries the roster of its labelled people, with hashes in place of their IDs. The fingerprints of a
pretraining run's people, who may be very many, stay in the run's folder. Either identifies people, and is patient data.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from parcelle.atlases.atlas import Atlas
from parcelle.core.storage import Location
from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import rulings
from parcelle.people.families import families_by_person
from parcelle.people.fingerprints import (
    Fingerprints,
    atlases_for_anchors,
    carried_reference,
    fingerprints_by_atlas,
    reference_of,
    take_fingerprints,
    unit,
)
from parcelle.people.matching import find_pairs
from parcelle.people.shared_ids import (
    MOST_COMPARED,
    RELATIVE,
    SELF,
    Evidence,
    Verdict,
    evidence_of_traits,
    log_ratio,
    rank_of,
    traits_of,
)

# Its number rises with any change to how fingerprints are taken, since saved ones could then not be compared.
_LISTING = "fingerprints/method-2.json"
_FEWEST_FOR_REFERENCE = 20
_MOST_RANKED = 500
_PROBABLE = 1.0
"""The log odds at which a shared ID counts as the same person, where a command must not refuse."""
_UNRELATED = {True: -3.0, False: -1.0}
"""Families with the same IDs are unrelated if their scans' log odds are below this, by whether the cohorts' names are
the same."""
_ENDS = ["person", "member"]
_COHORTS = ["cohort", "their_cohort", "same_name"]


def salted(salt: str, value: str) -> str:
    """The hash that stands for an ID in a model. Without a salt, the ID stays as it is."""
    return hashlib.sha256(f"{salt}{value}".encode()).hexdigest()[:20] if salt else value


@dataclass(frozen=True)
class Found:
    """A roster's people among some scans. Each table has a `person` of the scans and a `member` of the roster."""

    same: pd.DataFrame
    doubtful: pd.DataFrame
    """They share an ID, and nothing tells whether they are one person. It is `probable` if the evidence leans so."""
    relatives: pd.DataFrame
    namesakes: set[str]
    """The people who share an ID with a member, whatever was made of it."""
    compared: set[str]
    """The people whose fingerprints were compared with every member's."""


@dataclass(frozen=True)
class Roster:
    salt: str
    members: pd.DataFrame
    """A row for each person: their `cohort` and `subject`, and perhaps `families`, `age`, `sex` and `label`."""
    fingerprints: tuple[Fingerprints, ...]

    @classmethod
    def of(cls, scans: Selection, salt: str = "") -> "Roster":
        """With a `salt`, it has hashes in place of IDs, and no labels."""

        def hashed(values: Any) -> list[str]:
            return [salted(salt, each) for each in values]

        members = traits_of(scans.scans).drop(columns=["label"] if salt else [])
        families = families_by_person(scans.scans)
        members = members.assign(
            cohort=hashed(members["cohort"]),
            subject=hashed(members["subject"]),
            families=families.map(hashed),
        )
        taken = (Fingerprints.join(list(parts)) for parts in fingerprints_by_atlas(scans))
        fingerprints = tuple(replace(each, people=np.array(hashed(each.people), object)) for each in taken)
        return cls(salt, members.set_axis(hashed(members.index)), fingerprints)

    def only(self, keep: np.ndarray) -> "Roster":
        """The members where a boolean mask is true."""
        members = self.members[keep]
        kept = (each[pd.Index(each.people, object).isin(members.index)] for each in self.fingerprints)
        return Roster(self.salt, members, tuple(each for each in kept if len(each.people)))

    def find(self, scans: Selection, everyone: pd.DataFrame, known: Collection[str]) -> Found:
        """The members among the people of `scans`, and their relatives.

        `everyone` has the traits of all people in the scans' corpora, whose IDs are evidence too. Those who are `known`
        have an exact copy of a member's scan.
        """
        people = set(scans.scans["person"])
        namesakes, kin = self._namesakes(everyone), self._kin(scans.scans, everyone)
        sought = people.difference(known)
        faint, ranks, compared = (
            self._compare(scans, pd.concat([namesakes, kin]), sought) if sought else ({}, {}, set())
        )
        related = set(kin[_ENDS].itertuples(False, None))
        matches = [pair for pair in faint if not (faint[pair] and pair in related)]
        namesakes = namesakes.assign(verdict=None, probable=False)
        verdicts: dict[Any, Verdict | None] = {}
        for cohorts, pairs in _by_cohorts(namesakes):
            evidence, same_name = self._evidence(pairs, everyone, ranks), bool(cohorts[-1])
            verdict = "same" if pairs["person"].isin(known).mean() >= 0.5 else evidence.verdict(same_name)
            if verdict is None and scans.synthetic:  # Its cohort is named after its seed.
                verdict = "same" if same_name else "different"
            verdicts[cohorts] = scans.shared_ids or verdict
            odds = evidence.log_odds(same_name)
            probable = same_name and (odds is None or odds > _PROBABLE)
            namesakes.loc[pairs.index, ["verdict", "probable"]] = verdicts[cohorts], probable
        for cohorts, pairs in _by_cohorts(kin):
            # Two studies that number their people alike also number their families alike.
            verdict, odds = scans.shared_ids or verdicts.get(cohorts), _log_ratio_of(pairs, ranks, RELATIVE)
            if verdict == "different" or (
                not verdict and odds is not None and odds < _UNRELATED[bool(cohorts[-1])]
            ):
                kin = kin.drop(pairs.index)
        namesakes = namesakes[namesakes["person"].isin(people)]
        same = self._ruled(
            [*matches, *namesakes[namesakes["verdict"] == "same"][_ENDS].itertuples(False, None)], people
        )
        doubtful = namesakes[namesakes["verdict"].isna()]
        return Found(same, doubtful, kin, set(namesakes["person"]), compared.union(known))

    def weigh_ids(self, scans: Selection) -> Evidence:
        """The evidence that the people of `scans` are the members who have their subject IDs."""
        traits = traits_of(scans.scans)
        pairs = self._namesakes(traits)
        return self._evidence(pairs, traits, self._compare(scans, pairs, set())[1])

    def _namesakes(self, traits: pd.DataFrame) -> pd.DataFrame:
        """Each pair of a person and a member with the same subject ID."""
        return self._sharing(traits["subject"], self.members["subject"], traits)

    def _kin(self, scans: pd.DataFrame, traits: pd.DataFrame) -> pd.DataFrame:
        """Each pair of a person and a member with the same family ID."""
        theirs = self.members.get("families", pd.Series(dtype=object)).explode().dropna()
        ours = families_by_person(scans).explode().dropna() if len(theirs) else theirs
        return self._sharing(ours, theirs, traits)

    def _sharing(self, ours: pd.Series, theirs: pd.Series, traits: pd.DataFrame) -> pd.DataFrame:
        holders = defaultdict[str, list[str]](list)
        for member, key in _items(theirs):
            holders[key].append(member)
        pairs = dict.fromkeys(
            (person, member) for person, key in _items(ours) for member in holders[salted(self.salt, key)]
        )
        cohorts, their_cohorts = (dict(_items(each["cohort"])) for each in (traits, self.members))
        rows = [(person, member, cohorts[person], their_cohorts[member]) for person, member in pairs]
        # Arrays in memory have no cohort, so their IDs may be of any.
        same_name = [name == "" or salted(self.salt, name) == other for *_, name, other in rows]
        table = pd.DataFrame(rows, columns=[*_ENDS, "cohort", "their_cohort"], dtype=object)
        return table.assign(same_name=np.array(same_name, bool))

    def _evidence(
        self, pairs: pd.DataFrame, traits: pd.DataFrame, ranks: Mapping[Any, np.ndarray]
    ) -> Evidence:
        some = pairs[:MOST_COMPARED]
        own = self.members.index.get_indexer(some["member"])
        evidence = evidence_of_traits(traits.loc[some["person"]], self.members, own)
        return replace(evidence, scans=_log_ratio_of(pairs, ranks, SELF))

    def _compare(
        self, scans: Selection, pairs: pd.DataFrame, sought: set[str]
    ) -> tuple[dict[tuple[str, str], bool], dict[Any, np.ndarray], set[str]]:
        """The `sought` people's matches and whether each is faint, the ranks of `pairs`, and who met every member."""
        if len(pairs):
            pairs = pairs[pairs["person"].isin(scans.scans["person"])].groupby(_COHORTS).head(MOST_COMPARED)
        matches, ranks, met = (
            dict[tuple[str, str], bool](),
            dict[Any, np.ndarray](),
            list[tuple[Fingerprints, set[str]]](),
        )
        for saved, theirs, people, ours in self._meetings(scans, met):
            ranks = _ranks(pairs, saved.people, theirs, people, ours) | ranks
            # The others come first, so that they still count among each person's neighbours.
            wanted = pd.Index(people, object).isin(sought)
            everyone = np.concatenate([saved.people, people[~wanted], people[wanted]])
            values = np.concatenate([theirs, ours[~wanted], ours[wanted]])
            found = find_pairs(
                values, len(everyone) - wanted.sum(), across_atlases=theirs is saved.on_anchors
            )
            found = found[found["match"] & (found["other"] < len(theirs))]
            for row, other, faint in found[["row", "other", "faint"]].itertuples(False):
                pair = everyone[row], everyone[other]
                matches[pair] = faint and matches.get(pair, True)
        return matches, ranks, self._met_all(met)

    def _meetings(
        self, scans: Selection, met: list[tuple[Fingerprints, set[str]]]
    ) -> Iterator[tuple[Fingerprints, np.ndarray, np.ndarray, np.ndarray]]:
        """Saved fingerprints and their values, with people of the scans and theirs in the same space, a part at a time.

        Those on a shared atlas come first. `met` gains the people who were compared with each saved set.
        """
        for saved in self.fingerprints:
            if own := scans.comparable_with(saved.atlas):
                met.append((saved, set(own.scans["person"])))
                for part in take_fingerprints(own, saved.atlas, saved.reference):
                    yield saved, saved.values, part.people, part.values
        anchored = [saved for saved in self.fingerprints if saved.on_anchors is not None]
        rest = scans[~scans.scans["person"].isin(self._met_all(met))]
        for atlas in atlases_for_anchors(rest) if anchored and len(rest) else ():
            own = rest.comparable_with(atlas)
            people = set(own.scans["person"])
            few = len(people) < _FEWEST_FOR_REFERENCE
            reference = carried_reference(anchored[0], atlas) if few else reference_of(own, atlas)
            due = [
                saved for saved in anchored if not any(saved is each and people <= done for each, done in met)
            ]
            met += [(saved, people) for saved in due]
            for part in take_fingerprints(own, atlas, reference, on_anchors=True) if due else ():
                for saved in due:
                    assert saved.on_anchors is not None and part.on_anchors is not None
                    yield saved, saved.on_anchors, part.people, part.on_anchors

    def _met_all(self, met: list[tuple[Fingerprints, set[str]]]) -> set[str]:
        """The people whose meetings, taken together, cover every member."""
        meetings: dict[str, tuple[int, ...]] = {}
        for at, (_, people) in enumerate(met):
            meetings |= {person: (*meetings.get(person, ()), at) for person in people}
        complete = {
            places
            for places in set(meetings.values())
            if set().union(*(met[at][0].people for at in places)).issuperset(self.members.index.tolist())
        }
        return {person for person, places in meetings.items() if places in complete}

    def _ruled(self, matches: list[tuple[str, str]], people: Collection[str]) -> pd.DataFrame:
        """The matches with the user's rulings on pairs applied."""
        same = dict.fromkeys(matches, True)
        for pair, ruling in rulings().items():
            for person, other in (pair, pair[::-1]):
                if person in people and (member := salted(self.salt, other)) in self.members.index:
                    same[person, member] = ruling
        return pd.DataFrame([pair for pair in same if same[pair]], columns=_ENDS, dtype=object)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        members = self.members.astype(object).where(self.members.notna(), None).to_dict("split")
        atlases = [{"atlas": each.atlas.to_json(), "people": list(each.people)} for each in self.fingerprints]
        arrays = {
            f"{at}/{name}": array
            for at, each in enumerate(self.fingerprints)
            for name in ("reference", "values", "on_anchors")
            if (array := getattr(each, name)) is not None
        }
        return {"salt": self.salt, "members": members, "atlases": atlases}, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Roster":
        fingerprints = tuple(
            Fingerprints(
                Atlas.from_json(each["atlas"]),
                arrays[f"{at}/reference"],
                np.array(each["people"], object),
                arrays[f"{at}/values"],
                arrays.get(f"{at}/on_anchors"),
            )
            for at, each in enumerate(settings["atlases"])
        )
        return cls(settings["salt"], pd.DataFrame(**settings["members"]), fingerprints)


def save_fingerprints(scans: Selection, folder: Location) -> None:
    """Write what `read_roster` reads, a part at a time."""
    listing = []
    for number, parts in enumerate(fingerprints_by_atlas(scans.measured())):
        people = []
        for at, part in enumerate(parts):
            on_anchors = {} if part.on_anchors is None else {"on_anchors": part.on_anchors}
            _file(folder, number, at).write(safetensors.numpy.save({"array": part.values, **on_anchors}))
            people.append(list(part.people))
        _file(folder, number, "reference").write(safetensors.numpy.save({"array": part.reference}))
        listing.append({"atlas": part.atlas.to_json(), "people": people})
    (folder / _LISTING).write_json(listing)


def read_roster(folder: Location) -> Roster | None:
    """The roster of the fingerprints in `folder`. It is None if they are missing or damaged."""

    def read(number: int, part: int | str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(_file(folder, number, part).read())

    fingerprints = []
    try:
        for number, entry in enumerate(json.loads((folder / _LISTING).read())):
            atlas, reference = Atlas.from_json(entry["atlas"]), read(number, "reference")["array"]
            parts = [
                Fingerprints(
                    atlas, reference, np.array(people, object), saved["array"], saved.get("on_anchors")
                )
                for at, people in enumerate(entry["people"])
                for saved in [read(number, at)]
            ]
            fingerprints.append(Fingerprints.join(parts))
    except (FileNotFoundError, SafetensorError, json.JSONDecodeError):
        return None
    people = pd.Series(np.concatenate([each.people for each in fingerprints])).drop_duplicates()
    members = people.str.partition("/")[[0, 2]].set_axis(["cohort", "subject"], axis=1).set_axis(people)
    return Roster("", members, tuple(fingerprints))


def _by_cohorts(pairs: pd.DataFrame) -> Iterable[tuple[Any, pd.DataFrame]]:
    """There are usually no pairs, and pandas takes milliseconds to group none."""
    return pairs.groupby(_COHORTS) if len(pairs) else ()


def _items(column: pd.Series) -> Iterator[tuple[Any, Any]]:
    """As `column.items()`, which is many times slower on text."""
    return zip(column.index.tolist(), column.tolist(), strict=True)


def _file(folder: Location, number: int, part: int | str) -> Location:
    return folder / f"fingerprints/{number}-{part}.safetensors"


def _ranks(
    pairs: pd.DataFrame, members: np.ndarray, theirs: np.ndarray, people: np.ndarray, ours: np.ndarray
) -> dict[Any, np.ndarray]:
    """For each pair with both fingerprints here, where its member ranks among the members by likeness to its person."""
    rows, own = pd.Index(people).get_indexer(pairs["person"]), pd.Index(members).get_indexer(pairs["member"])
    if not (here := (rows >= 0) & (own >= 0)).any():
        return {}
    columns = np.union1d(own[here], np.arange(0, len(members), -(-len(members) // _MOST_RANKED)))
    ranks = rank_of(-unit(ours[rows[here]]) @ unit(theirs[columns]).T, columns.searchsorted(own[here]))
    return dict(zip(zip(pairs["person"][here], pairs["member"][here], strict=True), ranks, strict=True))


def _log_ratio_of(pairs: pd.DataFrame, ranks: Mapping[Any, np.ndarray], power: float) -> float | None:
    known = [ranks[pair] for pair in zip(pairs["person"], pairs["member"], strict=True) if pair in ranks]
    return log_ratio(np.array(known), power) if known else None
