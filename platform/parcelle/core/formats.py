"""Versions of what users store. An earlier version is migrated as it is read, and its files are left as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from parcelle.core.errors import ParcelleError

Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Format(Generic[Stored]):
    name: str
    migrations: Sequence[Callable[[Stored], Stored]] = ()
    """From version 1 to 2, from 2 to 3, and so on. Appending one raises the version that is written."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def require_readable(self, version: Any, place: object) -> None:
        """Call this before anything else is read, since a later release may have changed all the rest."""
        if version not in range(1, self.version + 1):
            raise ParcelleError(
                f"{place} has {self.name} format {version}, and this parcelle reads up to {self.version}.",
                "Upgrade parcelle.",
            )

    def migrate(self, stored: Stored, version: int) -> Stored:
        for migration in self.migrations[version - 1 :]:
            stored = migration(stored)
        return stored
