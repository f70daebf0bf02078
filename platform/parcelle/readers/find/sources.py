"""From the source that the user names to its scans, each with its atlas and cohort."""

import logging
import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import local_path
from parcelle.core.wording import examples
from parcelle.corpus.additions import Addition
from parcelle.corpus.columns import matrix_kinds
from parcelle.readers.find.copies import with_one_spelling
from parcelle.readers.find.folder import Folder, name_scan_files, note_absent_people, scans_in
from parcelle.readers.find.listing import (
    is_scans_table,
    list_arrays,
    name_people,
    read_scans_table,
    read_subjects,
)
from parcelle.readers.find.names import Name
from parcelle.readers.find.several_people import split_people
from parcelle.readers.records import File, Found, FoundScan, Problems, ReadOptions

logger = logging.getLogger(__name__)


def find_scans(
    source: Folder | Sequence[Any],
    options: ReadOptions,
    problems: Problems,
    *,
    atlases: Sequence[str],
    pattern: str | None,
    include: Sequence[str],
    exclude: Sequence[Path],
    events: bool,
    subjects: File | Sequence[Any] | None,
    labels: Sequence[Any] | None,
) -> Found:
    """`source` is a folder, one file, a scans table or a list of arrays. `exclude` names files that are no scans."""
    if len(atlases) > 1:
        raise ParcelleError(
            "Several --atlas names are for fMRIPrep's images.", "For series, give one, or none to read all."
        )
    atlas, tables = next(iter(atlases), None), []
    if not isinstance(source, Folder):
        scans = list_arrays(source, subjects if isinstance(subjects, Sized) else None, labels)
    elif source.given.is_dir() or not is_scans_table(source.given):
        if isinstance(subjects, str | os.PathLike):
            exclude = [*exclude, subjects := local_path(subjects)]
        people = None if subjects is None else read_subjects(subjects)
        named = scans_in(
            source, name_scan_files(source, atlas, options.matrix_kind, pattern, include, exclude), problems
        )
        scans, tables = _by_person(source, named, options, atlas, people, problems), source.tables
        if not (pattern or include or people is not None):
            note_absent_people(source, scans, problems, "It has no file of regional series or correlations.")
    elif pattern or include or subjects is not None:
        raise ParcelleError(
            f"--pattern, --include and --subjects are not for a scans table, and {source.given} is one.",
            "Leave them out.",
        )
    else:
        scans = read_scans_table(source.given, problems, events)
    scans = with_one_spelling(_choose_atlas(scans, atlas, problems), options)
    if options.matrix_kind:
        scans = [
            replace(each, phenotypes={**each.phenotypes, "matrix_kind": options.matrix_kind})
            for each in scans
        ]
    return Found(scans, tables)


def _by_person(
    folder: Folder,
    named: Mapping[FoundScan, Name],
    options: ReadOptions,
    atlas: str | None,
    people: pd.DataFrame | None,
    problems: Problems,
) -> list[FoundScan]:
    """One scan for each person. A file may hold several if it is the only one, or if its pipeline says so."""
    scans, count = [], None if people is None else len(people)
    for scan, name in named.items():
        try:
            if name.several or (len(named) == 1 and not name.pipeline):
                scans += split_people(scan, folder.path / scan.name, options, atlas or scan.atlas, count)
            else:
                scans.append(scan)
        except ParcelleError as error:
            problems.add(scan.name, error)
    if people is not None and scans:
        return name_people(scans, people, "--subjects")
    if any(name.pipeline and (name.several or name.number is not None) for name in named.values()):
        logger.warning(
            "The files only number their people. To give them their IDs, list these in --subjects."
        )
    for scan in scans:
        if not scan.ids.subject:
            problems.add(
                scan.name,
                ParcelleError("Its path names no subject.", "Say where the subject is with --pattern."),
            )
    return [scan for scan in scans if scan.ids.subject]


def _choose_atlas(scans: Sequence[FoundScan], atlas: str | None, problems: Problems) -> list[FoundScan]:
    """`atlas` chooses among several atlases, or else names the only one. Letter case makes no new atlas."""
    found = {scan.atlas.casefold(): scan.atlas for scan in reversed(scans) if scan.atlas}
    if atlas and len(found) > 1:
        if atlas.casefold() not in found:
            raise ParcelleError(
                f"The scans are on several atlases ({examples(sorted(found.values()), 20)}), so --atlas "
                "must be one of them.",
                "To rename one, choose its files with --include.",
            )
        scans = [scan for scan in scans if (scan.atlas or atlas).casefold() == atlas.casefold()]
    if atlas:
        return [replace(scan, atlas=atlas) for scan in scans]
    if scans and not found:
        raise ParcelleError(
            f"Nothing names the atlas of scans such as {scans[0].name}.", "Name it with --atlas."
        )
    for scan in scans:
        if not scan.atlas:
            problems.add(
                scan.name, ParcelleError("Nothing names its atlas.", "Ingest it by itself, with --atlas.")
            )
    return [replace(scan, atlas=found[scan.atlas.casefold()]) for scan in scans if scan.atlas]


def require_events(scans: Sequence[FoundScan]) -> None:
    if not any(scan.facts.events for scan in scans):
        raise ParcelleError(
            "No scan has an events file.",
            "Give --events the BIDS folder that holds the *_events.tsv, or give a scans table an events column.",
        )


def name_in_corpus(scans: Sequence[FoundScan], cohort: str | None, addition: Addition) -> list[FoundScan]:
    """The scans with their cohorts, and with each atlas spelled as the corpus spells it.

    A scan's own cohort comes first, then `cohort`, then the corpus's only one, or else the corpus's name.
    """
    stored = [addition.location.name] if addition.before is None else addition.before.index["cohort"].unique()
    if len(stored) > 1 and not cohort and not all(scan.ids.cohort for scan in scans):
        raise ParcelleError(
            f"{addition.location} has several cohorts ({', '.join(stored)}).",
            "Give --cohort, to say which one these scans belong to.",
        )
    spellings = {name.casefold(): name for name in addition.atlases}
    return [
        replace(
            scan,
            ids=replace(scan.ids, cohort=scan.ids.cohort or cohort or stored[0]),
            atlas=spellings.get(str(scan.atlas).casefold(), scan.atlas),
        )
        for scan in scans
    ]


def require_one_kind(kind: str | None, addition: Addition) -> None:
    """A model learns from all of a corpus's matrices alike, so they must hold one measure."""
    if addition.before and (stored := matrix_kinds(addition.before.index).iloc[0]) != (kind or "pearson"):
        raise ParcelleError(
            f"{addition.location} holds matrices of the kind {stored}, and these are {kind or 'pearson'}.",
            f"Ingest them into a corpus of their own, or if they are the same, give --matrix-kind {stored}.",
        )
