"""Scans that the user lists: in a table of files, in a list of subjects, or as arrays in Python."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import local_path
from parcelle.core.text import read_text
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_column
from parcelle.readers.delimited import MISSING
from parcelle.readers.entries import Entry, Problems
from parcelle.readers.names import remainder, split_suffix
from parcelle.readers.phenotypes import KEYS, own_columns
from parcelle.readers.pipelines import name_of
from parcelle.readers.sheet import MAX_FILE_BYTES, Labels
from parcelle.readers.sidecars import read_sidecars
from parcelle.readers.tables import as_text, cell_text, read_table


def read_listing(path: Path, problems: Problems, events: bool) -> list[Entry]:
    """The rows of a scans table, whose paths are relative to it. With `events`, so are those in that column."""
    table = read_table(path, "path")
    if find_column(table, "subject") is None:
        raise ParcelleError(f"{path} has no subject column. A scans table has path, subject and atlas.")
    paths = table[find_column(table, "path")]
    table = table[table.notna().sum(axis=1).gt(1) | paths.str.contains(r"\.\w+$", na=False)]
    entries, has_atlas = [], find_column(table, "atlas")
    for line, row, values in _rows(table, ("path", "atlas", *["events"] * events)):
        if lacking := [role for role in ("path", "subject") if role not in row]:
            problems.add(
                f"{path.name}, row {line}", f"It has no {lacking[0]}. Fill it in, or remove the row."
            )
            continue
        relative = row["path"].replace("\\", "/")
        file, name = path.parent / local_path(relative), name_of(PurePosixPath(".", relative))
        entries.append(
            Entry(
                file,
                row["path"],
                row["subject"],
                row.get("atlas") or (None if has_atlas else name.fields.get("atlas")),
                row.get("cohort"),
                row.get("visit"),
                row.get("task"),
                row.get("run"),
                kind=None if name.kind == "other" else name.kind,
                fisher_z=name.fisher_z,
                time_first=name.time_first,
                sidecar=read_sidecars(file, []),
                events=path.parent / row["events"] if "events" in row else None,
                phenotypes=values,
            )
        )
    if not entries and not problems.reasons:
        raise ParcelleError(f"{path} lists no scans.", "Add a row for each file.")
    _tell_apart(entries)
    return entries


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


def name_people(entries: Sequence[Entry], table: pd.DataFrame, origin: str) -> list[Entry]:
    """Give each entry the IDs and phenotypes of the row at its `place`."""
    rows, places = list(_rows(table)), [entry.place for entry in entries if entry.place is not None]
    if len(places) < len(entries):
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
            f"{origin} has several rows for {examples(twice)}. Tell them apart by a column visit or run."
        )
    return [
        replace(entry, **rows[place][1], phenotypes=entry.phenotypes | rows[place][2])  # type: ignore[arg-type]
        for entry, place in zip(entries, places, strict=True)
    ]


def _tell_apart(entries: list[Entry]) -> None:
    """Where a person has several files on an atlas and no run, name each by what differs in their paths."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.key[:-1]].append(entry)
    for group in groups.values():
        if len({entry.atlas for entry in group}) < len(group):
            words = [_words(entry) for entry in group]
            common = set(words[0]).intersection(*words)
            for entry, own in zip(group, words, strict=True):
                entry.recording = "_".join(word for word in own if word not in common)
                entry.variant = str(entry.source.with_name(split_suffix(entry.source.name)[0]))


def _words(entry: Entry) -> list[str]:
    words = re.split(r"[/\\_ ]+", split_suffix(entry.name)[0])
    return [word for word in words if remainder(word) and word.casefold() != (entry.atlas or "").casefold()]


def list_arrays(
    arrays: Sequence[Any], subjects: Sequence[Any] | None, labels: Sequence[Any] | None
) -> list[Entry]:
    """A subject who is named again gets runs 1, 2, and so on."""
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
        Entry(
            array,
            f"array {at}",
            subject,
            run=str(run) if totals[subject] > 1 else None,
            time_first=True,
            labels=regions,
        )
        for at, (array, subject, run) in enumerate(zip(arrays, ids, runs, strict=True))
    ]
