"""The keys that select scans, for commands that have no other settings."""

from collections.abc import Sequence
from typing import Literal

from parcelle.core.config import Section, overridden, validate


class SelectionConfig(Section):
    atlases: tuple[str, ...] | None = None
    """The atlases to use, such as `[cc200, ho]`. Unset, all are used."""
    where: str | None = None
    """A filter that chooses scans, such as `motion < 0.3`."""
    shared_ids: Literal["same", "different"] | None = None
    """Whether people who share their IDs with another corpus's, or with a model's training people, are the same
    people. Unset, their scans and phenotypes decide."""


class _Settings(Section):
    data: SelectionConfig = SelectionConfig()


def parse_selection(overrides: Sequence[str]) -> SelectionConfig:
    return validate(_Settings, overridden({}, overrides)).data
