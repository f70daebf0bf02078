"""The keys that select scans, for commands that have no other settings."""

from collections.abc import Sequence

from parcelle.config.loading import Section, overridden, validate


class SelectionConfig(Section):
    atlases: tuple[str, ...] | None = None
    where: str | None = None


class _Settings(Section):
    data: SelectionConfig = SelectionConfig()


def parse_selection(overrides: Sequence[str]) -> SelectionConfig:
    return validate(_Settings, overridden({}, overrides)).data
