"""Who a model has seen, without their IDs."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from parcelle.corpus.selection import Selection

_STEPS = 8
_CONNECTIONS, _TRIES = 32, 3


@dataclass(frozen=True)
class Seen:
    """Salted hashes of people, and of their scans, so that a copy under another ID is known too."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    hashes: frozenset[str] = frozenset()

    def including(self, scans: pd.DataFrame, more: Iterable[str] = ()) -> "Seen":
        """This record, with the people of a selection's `scans` added."""
        values = [*scans["person"].unique(), *scans["_digest"].unique(), *more]
        return replace(self, hashes=self.hashes | set(map(self._hash, values)))

    def __contains__(self, value: str) -> bool:
        return self._hash(value) in self.hashes

    def among(self, scans: pd.DataFrame) -> set[str]:
        """The people in a selection's `scans` who were seen."""
        pairs = zip(scans["person"], scans["_digest"], strict=True)
        return {person for person, digest in pairs if person in self or digest in self}

    def to_json(self) -> dict[str, Any]:
        return {"salt": self.salt, "hashes": sorted(self.hashes)}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Seen":
        return cls(value["salt"], frozenset(value["hashes"]))

    def _hash(self, value: str) -> str:
        return hashlib.sha256(f"{self.salt}{value}".encode()).hexdigest()[:20]


def rough_digests(scans: Selection) -> Iterable[tuple[str, str]]:
    """People, each with a few digests of a scan that survive the rounding of its series, as `_digest` does not.

    Each is 32 connections in steps of 1/8. Rounding spoils one in a hundred, and hardly ever all three.
    """
    return (pair for _, pairs in scans.map("Digests", lambda block: list(_rough(block))) for pair in pairs)


def _rough(block: Selection) -> Iterable[tuple[str, str]]:
    for person, triangle in zip(block.scans["person"], block.read().triangles, strict=True):
        live = triangle[triangle != 0]
        picked = live[np.linspace(0, len(live) - 1, _CONNECTIONS * _TRIES).astype(int)] if len(live) else live
        for start in range(_TRIES if len(live) >= _CONNECTIONS else 0):
            yield person, np.floor(picked[start::_TRIES] * _STEPS).astype(np.int8).tobytes().hex()
