"""Scans that the user lists: in a table of files, in a list of subjects, or as arrays in Python."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.storage import local_path
from parcelle.core.text import read_text
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_column
from parcelle.readers.find.names import entities_of, remainder
from parcelle.readers.find.pipelines import name_of
from parcelle.readers.find.sidecars import RunTables, read_json_sidecars
from parcelle.readers.formats.delimited import MISSING, find_separator
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.formats.grid import MAX_FILE_BYTES, Grid, Labels, real_values
from parcelle.readers.formats.tables import as_text, cell_text, read_table
from parcelle.readers.phenotypes.join import KEYS, own_columns
from parcelle.readers.records import FileSource, FoundScan, Hints, MemorySource, Problems, RunFacts, ScanIds


def is_scans_table(path: Path) -> bool:
    """Whether a file that the user names lists scans: it is a workbook, or text with a column of paths."""
    stem, suffix = split_suffix(path.name)
    if SUFFIXES.get(suffix) != "text":
        return suffix not in SUFFIXES
    if suffix == ".1d" or "sub" in entities_of(stem) or path.stat().st_size > MAX_FILE_BYTES:
        return False
    with concerning(path):
        lines = read_text(path)[: 2**15].split("\n")
        return bool(
            find_separator(lines, lambda cells: find_column(cells, "path")) or find_column(lines, "path")
        )


def read_scans_table(path: Path, problems: Problems, events: bool) -> list[FoundScan]:
    """The rows of a scans table, whose paths are relative to it. With `events`, so are those in that column."""
    table = read_table(path, "path")
    if find_column(table, "subject") is None:
        raise ParcelleError(f"{path} has no subject column.", "Give a scans table path, subject and atlas.")
    paths = table[find_column(table, "path")]
    table = table[table.notna().sum(axis=1).gt(1) | paths.str.contains(r"\.\w+$", na=False)]
    rows = []
    for line, row, phenotypes in _rows(table, ("path", "atlas", *["events"] * events)):
        if lacking := [role for role in ("path", "subject") if role not in row]:
            problems.add(
                f"{path.name}, row {line}",
                ParcelleError(f"It has no {lacking[0]}.", "Fill it in, or remove the row."),
            )
        else:
            rows.append((path.parent / local_path(row["path"].replace("\\", "/")), row, phenotypes))
    if not rows and not problems.reasons:
        raise ParcelleError(f"{path} lists no scans.", "Add a row for each file.")
    tables = RunTables(
        each for folder in {file.parent for file, _, _ in rows} for each in folder.glob("sub-*")
    )
    scans, has_atlas = [], find_column(table, "atlas")
    for file, row, phenotypes in rows:
        try:
            facts = tables.facts_of(file) | read_json_sidecars(file, [])
        except ParcelleError as error:
            problems.add(row["path"], error)
            continue
        name = name_of(PurePosixPath(".", row["path"].replace("\\", "/")))
        scans.append(
            FoundScan(
                row["path"],
                FileSource(file),
                _with_ids(ScanIds(""), row),
                row.get("atlas") or (None if has_atlas else name.fields.get("atlas")),
                name.hints(),
                RunFacts(**facts, events=path.parent / row["events"] if "events" in row else None),
                phenotypes,
            )
        )
    return _tell_apart(scans)


def _with_ids(ids: ScanIds, row: Mapping[str, str]) -> ScanIds:
    return replace(ids, **{role: row[role] for role in ("subject", "cohort", *KEYS) if role in row})


def _rows(
    table: pd.DataFrame, roles: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str], dict[str, Any]]]:
    """Each row's line, its IDs and other `roles` where they are filled in, and its phenotypes."""
    columns = {
        role: name for role in ("subject", "cohort", *KEYS, *roles) if (name := find_column(table, role))
    }
    phenotypes = own_columns(table.drop(columns=list(columns.values()))).to_dict("index").values()
    for (line, *cells), values in zip(
        table[list(columns.values())].itertuples(name=None), phenotypes, strict=True
    ):
        filled = ((role, cell) for role, cell in zip(columns, cells, strict=True) if isinstance(cell, str))
        yield line, {role: cell for role, cell in filled if cell.lower() not in MISSING}, values


def read_subjects(subjects: Path | Sequence[Any]) -> pd.DataFrame:
    """A list of IDs, a file with one on each line, or a table with a column of them."""
    if isinstance(subjects, Path):
        try:
            return read_table(subjects, "subject")
        except ParcelleError:
            if not subjects.is_file() or subjects.stat().st_size > MAX_FILE_BYTES:
                raise
            subjects = re.findall(r"[^\s,;\"]+", read_text(subjects))
    return as_text(pd.DataFrame({"subject": list(subjects)}))


def name_people(scans: Sequence[FoundScan], table: pd.DataFrame, origin: str) -> list[FoundScan]:
    """Give each scan the IDs and phenotypes of the row at its number."""
    rows, places = list(_rows(table)), [scan.hints.number for scan in scans if scan.hints.number is not None]
    if len(places) < len(scans):
        raise ParcelleError(
            f"{origin} is only for a source that numbers its people, but these files have IDs.",
            "Leave it out.",
        )
    if len(rows) != max(places) + 1:
        raise ParcelleError(f"{origin} lists {len(rows):,} people, but the source has {max(places) + 1:,}.")
    if unnamed := [at + 1 for at, (_, row, _) in enumerate(rows) if "subject" not in row]:
        raise ParcelleError(f"{origin} has no ID for person {examples(unnamed)}.", "Fill it in.")
    if twice := [
        ids[0] for ids, count in Counter(tuple(row.values()) for _, row, _ in rows).items() if count > 1
    ]:
        raise ParcelleError(
            f"{origin} has several rows for {examples(twice)}.", "Tell them apart by a column visit or run."
        )
    return [
        replace(
            scan, ids=_with_ids(scan.ids, rows[place][1]), phenotypes={**scan.phenotypes, **rows[place][2]}
        )
        for scan, place in zip(scans, places, strict=True)
    ]


def _tell_apart(scans: list[FoundScan]) -> list[FoundScan]:
    """Where a person has several files on an atlas and no run, name each by what differs in their paths."""
    groups, renamed = defaultdict(list), {}
    for scan in scans:
        groups[scan.ids].append(scan)
    for group in groups.values():
        if len({scan.atlas for scan in group}) < len(group):
            words = [_words(scan) for scan in group]
            common = set(words[0]).intersection(*words)
            for scan, own in zip(group, words, strict=True):
                ids = replace(scan.ids, recording="_".join(word for word in own if word not in common))
                renamed[scan] = replace(
                    scan, ids=ids, hints=replace(scan.hints, variant=split_suffix(scan.name)[0])
                )
    return [renamed.get(scan, scan) for scan in scans]


def _words(scan: FoundScan) -> list[str]:
    words = re.split(r"[/\\_ ]+", split_suffix(scan.name)[0])
    return [word for word in words if remainder(word) and word.casefold() != (scan.atlas or "").casefold()]


def list_arrays(
    arrays: Sequence[Any], subjects: Sequence[Any] | None, labels: Sequence[Any] | None
) -> list[FoundScan]:
    """A scan for each time × region array. A subject who is named again gets runs 1, 2, and so on."""
    if subjects is None or len(subjects) != len(arrays) or not len(arrays):
        raise ParcelleError(
            f"Give a list of arrays, and `subjects` with an ID for each of the {len(arrays)}."
        )
    ids = [cell_text(subject) for subject in subjects]
    if "" in ids:
        raise ParcelleError(f"subjects[{ids.index('')}] is empty.", "Give each array an ID.")
    # nilearn's lists of labels start with one that its maskers return no column for.
    names = () if labels is None or not len(labels) else Labels.of(labels).names
    regions = Labels.named(names[names[0] == "Background" :]) if names else None
    totals, runs = Counter(ids), pd.Series(ids).groupby(ids).cumcount() + 1
    return [
        FoundScan(
            f"array {at}",
            MemorySource(partial(_array_grid, array, regions)),
            ScanIds(subject, run=str(run) if totals[subject] > 1 else None),
            hints=Hints(time_first=True),
        )
        for at, (array, subject, run) in enumerate(zip(arrays, ids, runs, strict=True))
    ]


def _array_grid(array: Any, labels: Labels | None) -> Grid:
    try:
        values = real_values(np.asarray(array))
    except ValueError as error:
        raise ParcelleError("Its rows differ in length.", "Give a time × region array.") from error
    labels = labels or (Labels.of(array.columns) if hasattr(array, "columns") else None)
    return Grid(values) if labels is None else Grid(values).labelled(labels)
