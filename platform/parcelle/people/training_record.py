"""Whose scans and whose labels a model has seen, and how they are known again."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from parcelle.core.storage import Location, home, run_storage
from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import Recognised, save_fingerprints, seen_in
from parcelle.people.seen import Seen, rough_digests
from parcelle.study.target import Target

_BARE = "subject:"


@dataclass(frozen=True)
class LabelRecord:
    """The people whose labels a head was fitted on, or a model was chosen by."""

    target: Target | None
    """None if it is not known which label, and then it counts for every one."""
    seen: Seen
    fingerprints: tuple[str, ...] = ()
    """Folders in the home, which know these people under other IDs."""
    in_weights: bool = False
    """Whether the labels shaped the shared weights, and not only a head."""

    @classmethod
    def of(
        cls, target: Target, scans: Selection, in_weights: bool = False, folder: str | None = None
    ) -> "LabelRecord":
        """Fingerprints are saved on this machine, unless a `folder` has them already."""
        if folder is None:
            folder = f"finetuned/{uuid.uuid4().hex}"
            save_fingerprints(scans, Location.of(home() / folder))
        more = [
            *(_BARE + scans.scans["subject"].drop_duplicates()),
            *(digest for _, digest in rough_digests(scans)),
        ]
        return cls(target, Seen().including(scans.scans, more), (folder,), in_weights)

    def bears_on(self, target: Target) -> bool:
        """Whether a test of `target` on these people would be too good. Weights carry a column under any classes."""
        own = self.target
        return (
            own is None
            or own.same_as(target)
            or (self.in_weights and own.name.casefold() == target.name.casefold())
        )

    def to_json(self) -> dict[str, Any]:
        target = self.target and {"name": self.target.name, "classes": self.target.classes}
        return vars(self) | {"target": target, "seen": self.seen.to_json()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "LabelRecord":
        target = value["target"] and Target(value["target"]["name"], tuple(value["target"]["classes"]))
        return cls(target, Seen.from_json(value["seen"]), tuple(value["fingerprints"]), value["in_weights"])


@dataclass(frozen=True)
class Provenance:
    scans: Seen | None = field(default_factory=Seen)
    """Whose scans it learned from or was validated on. None means unknown, as after an export."""
    labels: tuple[LabelRecord, ...] = ()
    labels_known: bool = True
    """Whether `labels` has all that it has seen."""

    def including(self, scans: Selection, *records: LabelRecord) -> "Provenance":
        seen = self.scans and self.scans.including(scans.scans)
        return replace(self, scans=seen, labels=(*self.labels, *records))

    def to_json(self) -> dict[str, Any]:
        labels = [record.to_json() for record in self.labels]
        return {
            "scans": self.scans and self.scans.to_json(),
            "labels": labels,
            "labels_known": self.labels_known,
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Provenance":
        labels = tuple(map(LabelRecord.from_json, value["labels"]))
        return cls(value["scans"] and Seen.from_json(value["scans"]), labels, value["labels_known"])


class Recognition:
    """Which people of some scans a model has met: by ID, by a scan's digest, or by a fingerprint that is at hand."""

    def __init__(
        self, provenance: Provenance, scans: Selection, run: str | None, storage: str | None
    ) -> None:
        self._provenance, self._scans, self._run, self._storage = provenance, scans, run, storage
        self._matched: dict[str, tuple[Recognised, set[str]]] = {}

    def with_labels(self, records: Iterable[LabelRecord]) -> set[str]:
        table, people = self._scans.scans, set[str]()
        for record in records:
            people |= record.seen.among(table) | {person for person, key in self._keys if key in record.seen}
            for folder in record.fingerprints:
                pairs = self._matches(folder, people).pairs
                people |= {person for person, saved in pairs if saved in record.seen}
        return people

    def labelled_for(self, target: Target) -> set[str]:
        return self.with_labels(record for record in self._provenance.labels if record.bears_on(target))

    def with_scans(self) -> tuple[set[str] | None, bool]:
        """Those whose scans it has seen, or None if that is unknown, and whether all were sought under other IDs."""
        by_id = self._provenance.scans and self._provenance.scans.among(self._scans.scans)
        matched = self._matches(f"runs/{self._run}", by_id or set()) if self._run else Recognised()
        return None if by_id is None and not matched.whole else (
            by_id or set()
        ) | matched.people, matched.whole

    @cached_property
    def _keys(self) -> list[tuple[str, str]]:
        """Arrays in memory have no cohort, so their subjects go by name alone."""
        table = self._scans.scans
        named = [] if self._scans.sources else zip(table["person"], _BARE + table["subject"], strict=True)
        return [*named, *rough_digests(self._scans)]

    def _matches(self, folder: str, known: set[str]) -> Recognised:
        """Nobody is sought twice, nor while they are `known` without it."""
        everyone = set(self._scans.scans["person"])
        found, sought = self._matched.get(folder, (Recognised(), set()))
        if self._scans.sources and (folder not in self._matched or everyone - known - sought):
            root = run_storage(self._storage if folder.startswith("runs/") else None)
            more = seen_in(root / folder, self._scans, known | sought)
            found = Recognised(found.pairs | more.pairs, more.whole)
            self._matched[folder] = found, sought | (everyone - known)
        return found
