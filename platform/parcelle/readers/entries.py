"""A scan that is yet to be read: where it is, whose it is, and how the user wants it read."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.wording import counted
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.edges import TRIANGLES
from parcelle.readers.files import read_file
from parcelle.readers.sheet import Labels, Sheet, numbers

logger = logging.getLogger(__name__)


LAYOUTS = ("time-by-region", "region-by-time", *TRIANGLES)


@dataclass(frozen=True)
class Reading:
    """How the user wants files read."""

    layout: str | None = None
    fisher_z: bool = False
    variable: str | None = None
    delay: float = 0.0
    tr: float | None = None
    columns: str | None = None
    """FIRST-LAST, from 1."""

    def __post_init__(self) -> None:
        if self.layout is not None and self.layout not in LAYOUTS:
            raise ParcelleError(f"There is no layout {self.layout}.", suggest(self.layout, LAYOUTS))
        if self.tr is not None and not 0.01 <= self.tr <= 30:
            raise ParcelleError(f"--tr is in seconds, from 0.01 to 30, but it is {self.tr:g}.")
        if not 0 <= self.delay <= 30:
            raise ParcelleError(f"--delay is in seconds, from 0 to 30, but it is {self.delay:g}.")
        if self.columns is not None and not (self.regions.size >= MIN_REGIONS and self.regions[0] >= 0):
            raise ParcelleError(
                f"--columns is a range that counts from 1, such as 1-116, but it is {self.columns}."
            )

    @property
    def regions(self) -> np.ndarray:
        """The places of `columns`."""
        found = re.fullmatch(r"(\d{1,5})[-:](\d{1,5})", str(self.columns))
        return np.arange(int(found[1]) - 1, int(found[2])) if found else np.arange(0)


@dataclass(slots=True)
class Entry:
    source: Path | Any
    """A file, an array, a DataFrame, or a function that gives a `Sheet`."""
    name: str
    """How messages call it."""
    subject: str
    atlas: str | None = None
    cohort: str | None = None
    visit: str | None = None
    task: str | None = None
    run: str | None = None
    recording: str = ""
    """Anything else that tells this recording from the person's others."""
    variant: str = ""
    """How it was processed. Files of one recording and one variant are copies in other formats."""
    kind: str | None = None
    """`series` or `matrix`, if its name says."""
    fisher_z: bool | None = None
    time_first: bool = False
    labels: Labels | None = None
    tr: float | None = None
    sidecar: dict[str, Any] = field(default_factory=dict)
    events: Path | None = None
    phenotypes: dict[str, Any] = field(default_factory=dict)
    place: int | None = None
    """Its row in --subjects, where the source only numbers its people."""

    @property
    def acquisition(self) -> str:
        entities = (("ses", self.visit), ("task", self.task), ("run", self.run))
        parts = [f"{key}-{value.removeprefix(f'{key}-')}" for key, value in entities if value]
        return "_".join(filter(None, [self.subject, *parts, self.recording]))

    @property
    def key(self) -> tuple[str | None, ...]:
        return self.cohort, self.subject, self.visit, self.task, self.run, self.recording, self.atlas

    def read(self, variable: str | None = None) -> Sheet:
        if isinstance(self.source, Path):
            return read_file(self.source, variable, self.atlas)
        if callable(self.source):
            return self.source()
        try:
            values = numbers(np.asarray(self.source))
        except ValueError as error:
            raise ParcelleError("Its rows differ in length.", "Give a time × region array.") from error
        labels = self.labels or (Labels.of(self.source.columns) if hasattr(self.source, "columns") else None)
        return Sheet(values) if labels is None else Sheet(values).labelled(labels)


class Problems:
    """The files that can't be ingested, gathered so that the user hears of them all at once."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def add(self, name: str, reason: object) -> None:
        self.reasons.setdefault(name, str(reason))

    def settle(self, go_on: bool) -> None:
        count = counted(len(self.reasons), "file")
        if self.reasons and go_on:
            logger.warning("Left out %s:\n%s", count, self.describe())
        elif self.reasons:
            raise ParcelleError(
                f"Nothing was written, because of {count}:\n{self.describe()}\n"
                "Correct them, or leave them out with --skip-invalid if others remain."
            )

    def describe(self) -> str:
        """Each reason once, under the files that share it."""
        files: dict[str, list[str]] = {}
        for name, reason in sorted(self.reasons.items()):
            files.setdefault(reason, []).append(name)
        return "\n".join("  " + "\n  ".join(names) + f": {reason}" for reason, names in files.items())
