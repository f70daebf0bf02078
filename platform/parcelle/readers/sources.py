"""From what the user names as the source to the scans in it."""

import logging
import os
import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.storage import local_path
from parcelle.core.text import read_text
from parcelle.corpus.columns import find_column
from parcelle.readers.delimited import SEPARATORS
from parcelle.readers.entries import Entry, Problems, Reading
from parcelle.readers.folder import read_folder, tables_among, walk
from parcelle.readers.listing import list_arrays, name_people, read_listing, read_subjects
from parcelle.readers.names import SUFFIXES, Name, entities_of, split_suffix
from parcelle.readers.people import split_people
from parcelle.readers.run_files import with_run_files
from parcelle.readers.sheet import MAX_FILE_BYTES

logger = logging.getLogger(__name__)

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Found:
    entries: list[Entry]
    tables: Sequence[Path] = ()
    """The folder's own tables of phenotypes."""


def find_scans(
    source: File | Sequence[Any],
    reading: Reading,
    problems: Problems,
    *,
    atlas: str | None,
    pattern: str | None,
    include: str | Sequence[str],
    exclude: Sequence[Path],
    events: File | bool,
    subjects: File | Sequence[Any] | None,
    labels: Sequence[Any] | None,
) -> Found:
    """`source` is a folder, one file, a scans table or a list of arrays. `exclude` names files that are no scans."""
    if not isinstance(source, str | os.PathLike):
        found = Found(list_arrays(source, subjects if isinstance(subjects, Sized) else None, labels))
    elif (path := existing(source)).is_dir() or not _is_listing(path):
        if isinstance(subjects, str | os.PathLike):
            exclude = [*exclude, subjects := local_path(subjects)]
        people = None if subjects is None else read_subjects(subjects)
        folder, files = (path, list(walk(path))) if path.is_dir() else (path.parent, [path])
        timings = existing(folder if events is True else events) if events else None
        globs = [include] if isinstance(include, str) else include
        named = read_folder(folder, files, atlas, pattern, globs, exclude, timings)
        beside = files if path.is_dir() else list(folder.iterdir())
        sound = set(map(id, with_run_files([entry for entry, _ in named], beside, problems)))
        named = [each for each in named if id(each[0]) in sound]
        found = Found(_by_person(named, reading, atlas, people, problems), tables_among(files))
    elif pattern or include or subjects is not None:
        raise ParcelleError(
            f"--pattern, --include and --subjects are not for a scans table, and {path} is one."
        )
    else:
        entries = read_listing(path, problems, bool(events))
        beside = [
            file for folder in {entry.source.parent for entry in entries} for file in folder.glob("sub-*")
        ]
        found = Found(with_run_files(entries, beside, problems))
    if events:
        require_events(found.entries)
    return found


def require_events(entries: Sequence[Entry]) -> None:
    if not any(entry.events for entry in entries):
        raise ParcelleError(
            "No scan has an events file.",
            "Give --events the BIDS folder that holds the *_events.tsv, or give a scans table an events "
            "column.",
        )


def _by_person(
    named: list[tuple[Entry, Name]],
    reading: Reading,
    atlas: str | None,
    people: pd.DataFrame | None,
    problems: Problems,
) -> list[Entry]:
    """A file may hold several people if it is the only one, or its pipeline says so."""
    entries = []
    for entry, name in named:
        try:
            several = name.several or (len(named) == 1 and not name.pipeline)
            count = None if people is None else len(people)
            entries += split_people(entry, reading, atlas or entry.atlas, count) if several else [entry]
        except ParcelleError as error:
            problems.add(entry.name, error)
    if people is not None and entries:
        return name_people(entries, people, "--subjects")
    if any(name.pipeline and (name.several or name.place is not None) for _, name in named):
        logger.warning(
            "The files only number their people. To give them their IDs, list these in --subjects."
        )
    for entry in entries:
        if not entry.subject:
            problems.add(entry.name, "Its path names no subject. Say where the subject is with --pattern.")
    return [entry for entry in entries if entry.subject]


def _is_listing(path: Path) -> bool:
    """Whether a file that the user names is a table of scans: it is a workbook, or text with a column of paths."""
    stem, suffix = split_suffix(path.name)
    if SUFFIXES.get(suffix) != "text":
        return suffix not in SUFFIXES
    if suffix == ".1d" or "sub" in entities_of(stem) or path.stat().st_size > MAX_FILE_BYTES:
        return False
    with concerning(path):
        cells = re.split(f"[{SEPARATORS}\n]", read_text(path)[: 2**15])
    return find_column(cells, "path") is not None


def existing(place: File) -> Path:
    path = Path(os.path.abspath(local_path(place)))  # noqa: PTH100 (a link's own name may be the subject's)
    if not path.exists():
        raise ParcelleError(f"There is no {place}.", "Give a folder or a scans table on this machine.")
    return path


def one_atlas(atlas: str | Sequence[str] | None) -> str | None:
    names = [atlas] if isinstance(atlas, str) else list(atlas or ())
    if len(names) > 1:
        raise ParcelleError(
            "Several --atlas names are for fMRIPrep's images. For series, give one, or none to read all."
        )
    return names[0] if names else None
