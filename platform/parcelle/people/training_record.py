"""The record of whom a model learned from, and the search for those people in other scans.

The record holds salted hashes and no IDs. A digest finds a copy of a scan, and a roster finds the rest.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from parcelle.core.storage import Location, run_storage
from parcelle.corpus.selection import Selection
from parcelle.people.families import families_by_person
from parcelle.people.roster import Found, Roster, read_roster, salted
from parcelle.people.shared_ids import traits_of

Label = Mapping[str, Any]
"""What was predicted, as `Target.to_json` gives it."""
Use = Literal["head", "encoder", "selection"]
"""What labels did: they fitted a head, trained the encoder, or chose among a sweep's settings."""

_SUBJECT = "subject:"
_STEPS = 8
_CONNECTIONS, _TRIES = 32, 3


@dataclass(frozen=True)
class TrainingSet:
    """The people from whom a model learned one thing: their scans alone, or a label."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    hashes: frozenset[str] = frozenset()
    label: Label | None = None
    """In a set of labels, None means that the label is unknown, and the set then counts for every label."""
    use: Use = "head"
    rosters: tuple[str, ...] = ()
    """The names of the rosters that have these people: in the record, or else folders in the home."""

    def __contains__(self, value: str) -> bool:
        return salted(self.salt, value) in self.hashes

    def including(self, scans: pd.DataFrame, more: Iterable[str] = ()) -> "TrainingSet":
        values = [*scans["person"].unique(), *scans["_digest"].unique(), *more]
        return replace(self, hashes=self.hashes | {salted(self.salt, value) for value in values})

    def among(self, scans: pd.DataFrame) -> set[str]:
        """The people of `scans` who are in the set by their cohort and ID, or by an exact copy of a scan."""
        return {person for person in scans["person"].unique() if person in self} | self.copied_in(scans)

    def copied_in(self, scans: pd.DataFrame) -> set[str]:
        pairs = zip(scans["person"].tolist(), scans["_digest"].tolist(), strict=True)
        return {person for person, digest in pairs if digest in self}

    def has_member(self, member: str) -> bool:
        """A roster in the record shares the set's salt, and one in a folder has plain IDs."""
        return member in self.hashes or member in self


@dataclass(frozen=True)
class TrainingRecord:
    scans: TrainingSet | None = field(default_factory=TrainingSet)
    """The people whose scans the model learned from or was validated on. None is unknown, as after an export."""
    labels: tuple[TrainingSet, ...] = ()
    labels_known: bool = True
    """Whether `labels` lists every label that the model has seen."""
    rosters: Mapping[str, Roster] = field(default_factory=dict)

    def with_scans(self, scans: Selection) -> "TrainingRecord":
        return replace(self, scans=self.scans and self.scans.including(scans.measured().scans))

    def with_labels(self, labelled: Sequence[tuple[Label, Selection]], use: Use = "head") -> "TrainingRecord":
        """The record after each label was learned from its scans. They are parts of one selection."""
        labelled = [(label, scans.measured()) for label, scans in labelled]
        table = pd.concat(scans.scans for _, scans in labelled)
        everyone = replace(labelled[0][1], scans=table[~table.index.duplicated()].sort_index())
        salt, name, digests = secrets.token_hex(16), secrets.token_hex(8), list(_rough_digests(everyone))
        sets = []
        for label, scans in labelled:
            people = set(scans.scans["person"])
            more = [
                *(_SUBJECT + scans.scans["subject"].unique()),
                *(key for who, key in digests if who in people),
            ]
            sets.append(TrainingSet(salt, label=label, use=use, rosters=(name,)).including(scans.scans, more))
        rosters = {**self.rosters, name: Roster.of(everyone, salt)}
        return replace(self.with_scans(everyone), labels=(*self.labels, *sets), rosters=rosters)

    def keeping(self, labels: Iterable[TrainingSet]) -> "TrainingRecord":
        """The record of these sets of labels alone. Its rosters forget everyone else."""
        labels, rosters = tuple(labels), {}
        for name, roster in self.rosters.items():
            if sets := [each for each in labels if name in each.rosters]:
                rosters[name] = roster.only(
                    roster.members.index.isin(frozenset().union(*(s.hashes for s in sets)))
                )
        return replace(self, labels=labels, rosters=rosters)

    def without_heads(self) -> "TrainingRecord":
        return self.keeping(each for each in self.labels if each.use != "head")

    def inheriting(self, other: "TrainingRecord") -> "TrainingRecord":
        """The record with another's labels too."""
        labels = (*self.labels, *(each for each in other.labels if each not in self.labels))
        return replace(self, labels=labels, rosters={**self.rosters, **other.rosters})

    def for_export(self) -> "TrainingRecord":
        """Without the names of folders on this machine, and without ages and sexes, which anyone could read."""
        labels = (
            replace(each, rosters=tuple(name for name in each.rosters if name in self.rosters))
            for each in self.labels
        )
        rosters = {
            name: replace(each, members=each.members.drop(columns=["age", "sex"], errors="ignore"))
            for name, each in self.rosters.items()
        }
        return replace(self, labels=tuple(labels), rosters=rosters)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON, and the arrays of its rosters."""

        def stored(people: TrainingSet) -> dict[str, Any]:
            return vars(people) | {"hashes": sorted(people.hashes)}

        rosters = {name: each.to_stored() for name, each in self.rosters.items()}
        settings = {
            "scans": self.scans and stored(self.scans),
            "labels": list(map(stored, self.labels)),
            "labels_known": self.labels_known,
            "rosters": {name: described for name, (described, _) in rosters.items()},
        }
        return settings, {
            f"{name}/{key}": each for name, (_, own) in rosters.items() for key, each in own.items()
        }

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "TrainingRecord":
        def people(stored: Mapping[str, Any]) -> TrainingSet:
            return TrainingSet(
                **{**stored, "hashes": frozenset(stored["hashes"]), "rosters": tuple(stored["rosters"])}
            )

        rosters = {
            name: Roster.from_stored(each, {key.removeprefix(f"{name}/"): arrays[key] for key in arrays})
            for name, each in settings["rosters"].items()
        }
        scans = settings["scans"] and people(settings["scans"])
        return cls(scans, tuple(map(people, settings["labels"])), settings["labels_known"], rosters)


@dataclass(frozen=True)
class Met:
    """The people of some scans who have to do with a model's training people."""

    seen: set[str] = field(default_factory=set)
    """They are training people, or probably are."""
    doubtful: set[str] = field(default_factory=set)
    """They share a training person's ID, and nothing tells for sure whether they are that person."""
    relatives: set[str] = field(default_factory=set)
    checked: bool = True
    """Whether everyone was also sought under other IDs. If not, more of them may have been seen."""

    def __or__(self, other: "Met") -> "Met":
        both = (self.seen | other.seen, self.doubtful | other.doubtful, self.relatives | other.relatives)
        return Met(*both, self.checked and other.checked)


class Recognition:
    """The search for a record's people among some scans. Each roster is searched once, when it is first needed.

    `run` is the name of the model's pretraining run, whose folder is in `storage`.
    """

    def __init__(
        self, record: TrainingRecord, scans: Selection, run: str | None, storage: str | None
    ) -> None:
        self._record, self._scans, self._storage = record, scans.measured(), storage
        self._run = run and f"runs/{run}"
        self._people = set(scans.scans["person"])
        self._found: dict[str, Found | None] = {}

    def labelled(self, sets: Iterable[TrainingSet]) -> set[str]:
        """The people who are in any of these sets of labels."""
        return self.met(sets).seen

    def met(self, sets: Iterable[TrainingSet]) -> Met:
        found = Met()
        for each in sets:
            met = self._met(each)
            if met.seen != self._people:
                met |= Met({person for person, digest in self._digests if digest in each})
            found |= met
        return found

    def scanned(self) -> tuple[set[str] | None, bool]:
        """The people whose scans the model has seen, or None if that is unknown, and whether that count is exact."""
        everyone, labelled = self._record.scans, self.met(self._record.labels)
        if everyone is None:
            return None, False
        pretrained = self._met(replace(everyone, rosters=(self._run,) if self._run else ()))
        # A parent's people are in no roster of this run, so their IDs must do.
        weighed = set().union(*(found.namesakes for found in self._found.values() if found))
        inherited = {person for person in self._people - weighed - pretrained.seen if person in everyone}
        return pretrained.seen | labelled.seen | inherited, pretrained.checked and labelled.checked

    def _met(self, people: TrainingSet) -> Met:
        met = Met(people.copied_in(self._whole.scans) & self._people)
        if met.seen == self._people:
            return met
        for found in map(self._search, people.rosters) if people.rosters else [None]:
            if found is None:
                met |= self._by_id(people)
                continue
            same, doubtful, relatives = (
                pairs[pairs["member"].map(people.has_member).astype(bool)] if len(pairs) else pairs
                for pairs in (found.same, found.doubtful, found.relatives)
            )
            seen = {*same["person"], *doubtful["person"][doubtful["probable"]]}
            met |= Met(
                seen, set(doubtful["person"]), set(relatives["person"]), found.compared >= self._people
            )
        return met

    def _by_id(self, people: TrainingSet) -> Met:
        """Without a roster, only the cohort's name is evidence for what a shared ID means."""
        table = self._scans.scans.drop_duplicates("person")
        if self._scans.shared_ids == "different":
            return Met(checked=False)
        seen = people.among(table)
        shared = {
            person for person, subject in table[["person", "subject"]].values if _SUBJECT + subject in people
        }
        if self._scans.shared_ids == "same" or not self._scans.sources:  # Arrays in memory have no cohort.
            return Met(seen | shared, checked=False)
        # A synthetic cohort is named after its seed.
        return Met(seen, set() if self._scans.synthetic else shared - seen, checked=False)

    def _search(self, name: str) -> Found | None:
        if name not in self._found:
            roster = self._record.rosters.get(name) or read_roster(self._folder(name))
            sets = [each for each in self._record.labels if name in each.rosters]
            sets += [self._record.scans] if name == self._run and self._record.scans else []
            known = set().union(*(each.copied_in(self._whole.scans) for each in sets))
            self._found[name] = roster.find(self._evidence, self._traits, known) if roster else None
        return self._found[name]

    def _folder(self, name: str) -> Location:
        return run_storage(self._storage if name.startswith("runs/") else None) / name

    @cached_property
    def _whole(self) -> Selection:
        return self._scans.whole()

    @cached_property
    def _evidence(self) -> Selection:
        """The people's scans, with those that the selection leaves out."""
        theirs = self._whole[self._whole.scans["person"].isin(self._people)]
        return theirs.assign(_families=theirs.scans["person"].map(families_by_person(self._scans.scans)))

    @cached_property
    def _traits(self) -> pd.DataFrame:
        return traits_of(self._whole.scans)

    @cached_property
    def _digests(self) -> list[tuple[str, str]]:
        return list(_rough_digests(self._scans))


def _rough_digests(scans: Selection) -> Iterator[tuple[str, str]]:
    """Each scan's person, with each of three digests that survive the rounding of its series, as `_digest` does not.

    A digest is 32 connections in steps of 1/8. Rounding spoils one in a hundred, and hardly ever all three.
    """

    def digest(block: Selection) -> list[tuple[str, str]]:
        found = []
        for person, triangle in zip(block.scans["person"].tolist(), block.read().triangles, strict=True):
            if len(live := triangle if triangle.all() else triangle[triangle != 0]) >= _CONNECTIONS:
                steps = np.floor(live[_spaced(len(live))] * _STEPS).astype(np.int8)
                found += [(person, steps[start::_TRIES].tobytes().hex()) for start in range(_TRIES)]
        return found

    return (pair for _, pairs in scans.map("Digests", digest) for pair in pairs)


@cache
def _spaced(connections: int) -> np.ndarray:
    return np.linspace(0, connections - 1, _CONNECTIONS * _TRIES).astype(int)
