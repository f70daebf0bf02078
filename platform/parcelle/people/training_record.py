"""The record of whom a model learned from, and how those people are recognised in other scans.

The record holds salted hashes and no IDs. A person is recognised by their ID, by a digest of one of their scans,
or by their fingerprint.
"""

import hashlib
import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelle.core.storage import Location, home, run_storage
from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import Recognised, save_fingerprints, seen_in

Label = Mapping[str, Any]
"""What was predicted, as `Target.to_json` gives it."""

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
    in_weights: bool = False
    """Whether the labels shaped or chose the encoder, and not only a head."""
    fingerprints: tuple[str, ...] = ()
    """The folders in the home that hold these people's fingerprints."""

    def __contains__(self, value: str) -> bool:
        return self._hash(value) in self.hashes

    def including(self, scans: pd.DataFrame, more: Iterable[str] = ()) -> "TrainingSet":
        values = [*scans["person"].unique(), *scans["_digest"].unique(), *more]
        return replace(self, hashes=self.hashes | set(map(self._hash, values)))

    def among(self, scans: pd.DataFrame) -> set[str]:
        """The people of `scans` who are in the set by their ID, or by an exact copy of a scan."""
        pairs = zip(scans["person"], scans["_digest"], strict=True)
        return {person for person, digest in pairs if person in self or digest in self}

    def _hash(self, value: str) -> str:
        return hashlib.sha256(f"{self.salt}{value}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class TrainingRecord:
    scans: TrainingSet | None = field(default_factory=TrainingSet)
    """The people whose scans the model learned from or was validated on. None is unknown, as after an export."""
    labels: tuple[TrainingSet, ...] = ()
    labels_known: bool = True
    """Whether `labels` lists every label that the model has seen."""

    def with_scans(self, scans: Selection) -> "TrainingRecord":
        return replace(self, scans=self.scans and self.scans.including(scans.scans))

    def with_labels(
        self, labelled: Sequence[tuple[Label, Selection]], in_weights: bool = False, folder: str | None = None
    ) -> "TrainingRecord":
        """The record after learning each label from its scans. Fingerprints are saved, unless `folder` has them."""
        record = self
        for label, scans in labelled:
            saved = folder or f"finetuned/{uuid.uuid4().hex}"
            if not folder:
                save_fingerprints(scans, Location.of(home() / saved))
            more = [*(_SUBJECT + scans.scans["subject"].unique()), *(key for _, key in _rough_digests(scans))]
            learned = TrainingSet(label=label, in_weights=in_weights, fingerprints=(saved,))
            labels = (*record.labels, learned.including(scans.scans, more))
            record = replace(record.with_scans(scans), labels=labels)
        return record

    def without_heads(self) -> "TrainingRecord":
        """What is left when the heads are dropped: only the labels that are in the encoder."""
        return replace(self, labels=tuple(each for each in self.labels if each.in_weights))

    def to_json(self) -> dict[str, Any]:
        def hashed(people: TrainingSet) -> dict[str, Any]:
            return {"salt": people.salt, "hashes": sorted(people.hashes)}

        labels = [
            {
                "target": each.label,
                "seen": hashed(each),
                "fingerprints": each.fingerprints,
                "in_weights": each.in_weights,
            }
            for each in self.labels
        ]
        return {
            "scans": self.scans and hashed(self.scans),
            "labels": labels,
            "labels_known": self.labels_known,
        }

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> "TrainingRecord":
        def people(hashed: Mapping[str, Any], *details: Any) -> TrainingSet:
            return TrainingSet(hashed["salt"], frozenset(hashed["hashes"]), *details)

        labels = tuple(
            people(each["seen"], each["target"], each["in_weights"], tuple(each["fingerprints"]))
            for each in value["labels"]
        )
        return cls(value["scans"] and people(value["scans"]), labels, value["labels_known"])


class Recognition:
    """The search for a record's people among some scans. `run` is the folder of the model's pretraining."""

    def __init__(
        self, record: TrainingRecord, scans: Selection, run: str | None, storage: str | None
    ) -> None:
        self._record, self._scans, self._run, self._storage = record, scans, run, storage
        self._matched: dict[str, tuple[Recognised, set[str]]] = {}

    def labelled(self, sets: Iterable[TrainingSet]) -> set[str]:
        """The people of the scans who are in any of these sets of labels."""
        table, people = self._scans.scans, set[str]()
        for each in sets:
            people |= each.among(table) | {person for person, key in self._keys if key in each}
            for folder in each.fingerprints:
                people |= {person for person, saved in self._matches(folder, people).pairs if saved in each}
        return people

    def scanned(self) -> tuple[set[str] | None, bool]:
        """The people whose scans the model has seen, or None if unknown, and whether fingerprints checked all."""
        by_id = self._record.scans.among(self._scans.scans) if self._record.scans else set()
        matched = self._matches(f"runs/{self._run}", by_id) if self._run else Recognised()
        return by_id | matched.people if self._record.scans or matched.whole else None, matched.whole

    @cached_property
    def _keys(self) -> list[tuple[str, str]]:
        """Arrays in memory have no cohort, so their subjects are compared without one."""
        table = self._scans.scans
        named = [] if self._scans.sources else zip(table["person"], _SUBJECT + table["subject"], strict=True)
        return [*named, *_rough_digests(self._scans)]

    def _matches(self, folder: str, known: set[str]) -> Recognised:
        """Match fingerprints, skipping people who were already searched or who are `known` in another way."""
        everyone = set(self._scans.scans["person"])
        found, sought = self._matched.get(folder, (Recognised(), set()))
        if self._scans.sources and (folder not in self._matched or everyone - known - sought):
            root = run_storage(self._storage if folder.startswith("runs/") else None)
            more = seen_in(root / folder, self._scans, known | sought)
            found = Recognised(found.pairs | more.pairs, more.whole)
            self._matched[folder] = found, sought | (everyone - known)
        return found


def _rough_digests(scans: Selection) -> Iterator[tuple[str, str]]:
    """Each scan's person, with each of three digests that survive the rounding of its series, as `_digest` does not.

    A digest is 32 connections in steps of 1/8. Rounding spoils one in a hundred, and hardly ever all three.
    """

    def digest(block: Selection) -> list[tuple[str, str]]:
        found = []
        for person, triangle in zip(block.scans["person"], block.read().triangles, strict=True):
            if len(live := triangle[triangle != 0]) >= _CONNECTIONS:
                picked = live[np.linspace(0, len(live) - 1, _CONNECTIONS * _TRIES).astype(int)]
                steps = np.floor(picked * _STEPS).astype(np.int8)
                found += [(person, steps[start::_TRIES].tobytes().hex()) for start in range(_TRIES)]
        return found

    return (pair for _, pairs in scans.map("Digests", digest) for pair in pairs)
