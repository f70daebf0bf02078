"""The records that pass through an ingest: the user's options, each scan that was found, and the bad files."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from parcelle.atlases.geometry import Geometry
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.storage import Location
from parcelle.core.wording import counted, examples
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.formats.connections import TRIANGLES
from parcelle.readers.formats.files import read_file
from parcelle.readers.formats.grid import Grid

logger = logging.getLogger(__name__)

File: TypeAlias = str | os.PathLike[str]
LAYOUTS = ("time-by-region", "region-by-time", *TRIANGLES)


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants files read. `workflows.ingest` describes each option."""

    layout: str | None = None
    fisher_z: bool = False
    variable: str | None = None
    delay: float = 0.0
    tr: float | None = None
    columns: str | None = None
    matrix_kind: str | None = None
    """In lower case, and None for Pearson's r."""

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
        """The places, from 0, of the range in `columns`."""
        found = re.fullmatch(r"(\d{1,5})[-:](\d{1,5})", str(self.columns))
        return np.arange(int(found[1]) - 1, int(found[2])) if found else np.arange(0)


@dataclass(frozen=True, slots=True)
class ScanIds:
    """Whose recording a scan is, and which of theirs."""

    subject: str
    cohort: str | None = None
    visit: str | None = None
    task: str | None = None
    run: str | None = None
    recording: str = ""
    """Anything else that tells this recording from the person's others, such as `dir-AP`."""

    @property
    def acquisition(self) -> str:
        """The IDs within the cohort, as one name."""
        entities = (("ses", self.visit), ("task", self.task), ("run", self.run))
        parts = [f"{key}-{value.removeprefix(f'{key}-')}" for key, value in entities if value]
        return "_".join(filter(None, [self.subject, *parts, self.recording]))


@dataclass(frozen=True, slots=True)
class Hints:
    """What a file's name says about its contents."""

    kind: str | None = None
    """`series` or `matrix`."""
    fisher_z: bool | None = None
    time_first: bool = False
    """Whether its pipeline always writes time × region."""
    variant: str = ""
    """How it was processed. Files of one recording and one variant are copies in other formats."""
    number: int | None = None
    """Its row in --subjects, from 0, where the source numbers its people in place of naming them."""


@dataclass(frozen=True, slots=True, eq=False)
class RunFacts:
    """What the files beside a scan say about its run."""

    tr: float | None = None
    motion: float | None = None
    """The mean framewise displacement."""
    pipeline: str | None = None
    dropped: float = 0
    """How many volumes the pipeline removed at the start."""
    scrubbed: float = 0
    """How many it removed elsewhere."""
    censored: np.ndarray | None = None
    """A flag for each volume that was acquired."""
    censored_by: str = ""
    """The name of the file that has these flags."""
    censoring: str | None = None
    """The thresholds at which volumes are censored, in words."""
    non_steady: np.ndarray | None = None
    """Flags as in `censored`, for the volumes from before the signal had settled."""
    events: Path | None = None


class Source(Protocol):
    """Where a scan's values come from."""

    @property
    def file(self) -> Path | Location | None:
        """The file that `read` opens, or None if the values are in this process's memory."""

    def read(self, variable: str | None, atlas: str | None) -> Grid: ...


@dataclass(frozen=True, slots=True)
class FileSource:
    file: Path

    def read(self, variable: str | None, atlas: str | None) -> Grid:
        return read_file(self.file, variable, atlas)


@dataclass(frozen=True, slots=True)
class MemorySource:
    """An array from Python, or one person's part of a file of several."""

    load: Callable[[], Grid]
    file: None = None

    def read(self, variable: str | None, atlas: str | None) -> Grid:
        return self.load()


@dataclass(frozen=True, slots=True, eq=False)
class FoundScan:
    """A scan whose values have not been read yet."""

    name: str
    """How messages call it: its path within the source."""
    source: Source
    ids: ScanIds
    atlas: str | None = None
    hints: Hints = Hints()
    facts: RunFacts = RunFacts()
    phenotypes: Mapping[str, Any] = field(default_factory=dict)
    """Those that the source itself gives, as a scans table does."""


@dataclass(frozen=True)
class Found:
    """All that a source holds."""

    scans: Sequence[FoundScan]
    tables: Sequence[Path] = ()
    """The folder's own tables of phenotypes."""
    geometries: Mapping[str | None, Geometry] = field(default_factory=dict)


def detached(error: ParcelleError) -> ParcelleError:
    """A copy to keep for later. The error's own traceback would keep a file's values in memory."""
    return type(error)(error.problem, error.cure)


class Problems:
    """The files that can't be ingested, gathered so that the user hears of them all at once."""

    def __init__(self, skip_invalid: bool) -> None:
        self.skip_invalid = skip_invalid
        self.reasons: dict[str, str] = {}
        self.absent: dict[str, str] = {}
        """People in the source who have no scan, and why. They are reported, and do not stop the ingest."""

    @property
    def fatal(self) -> bool:
        """Whether the ingest is bound to fail."""
        return bool(self.reasons) and not self.skip_invalid

    def add(self, name: str, error: Exception) -> None:
        self.reasons.setdefault(name, str(error))

    def check(self, scans_left: int) -> None:
        """Stop the ingest, unless the bad files are to be skipped and some scans are left."""
        if self.fatal or (self.reasons and not scans_left):
            raise ParcelleError(
                f"Nothing was written, because of {self._listed()}",
                "Correct them, or leave them out with --skip-invalid if others remain.",
            )

    def warn(self) -> None:
        if self.reasons:
            logger.warning("Left out %s", self._listed())
        if self.absent:
            people = counted(len(self.absent), "person", "people")
            logger.warning("The folder has no scan for %s: %s.", people, examples(self.absent, 20))

    def _listed(self) -> str:
        """Their count, and then each reason once, under the files that share it."""
        files: dict[str, list[str]] = {}
        for name, reason in sorted(self.reasons.items()):
            files.setdefault(reason, []).append(name)
        lines = ("\n  ".join(names) + f": {reason}" for reason, names in files.items())
        return "\n  ".join([f"{counted(len(self.reasons), 'file')}:", *lines])
