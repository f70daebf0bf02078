"""Find and read an ingest's tables of phenotypes: those that the user gives, and the folder's own."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import local_path
from parcelle.corpus.columns import find_column
from parcelle.readers.find.folder import PHENOTYPES, walk
from parcelle.readers.find.names import entities_of
from parcelle.readers.formats.tables import as_text, read_sheets, stacked
from parcelle.readers.phenotypes.join import Table

logger = logging.getLogger(__name__)

Given: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Phenotypes: TypeAlias = Given | Sequence[Given] | None
_SESSIONS = "sessions.tsv"


def phenotype_files(phenotypes: Phenotypes) -> list[Path]:
    return [local_path(each) for each in _listed(phenotypes) if not isinstance(each, pd.DataFrame)]


def read_phenotypes(
    phenotypes: Phenotypes, own: Sequence[Path], id_column: str | None, window: int | None = None
) -> list[Table]:
    """The tables to join. `own` are those that lie among the scans.

    Given tables take the place of the folder's participants.tsv, but not of its tables of sessions.
    """
    if window is not None and window < 0:
        raise ParcelleError(f"--nearest-visit is a number of days, 0 or more, but it is {window}.")
    tables, sessions = [], []
    for given in _listed(phenotypes):
        if isinstance(given, pd.DataFrame):
            tables.append(Table("The table of phenotypes", as_text(given), id_column, window))
            continue
        for file in _files_in(local_path(given)):
            if _subject_of(file):
                sessions.append(file)
            else:
                for at, cells in enumerate(read_sheets(file, id_column or "subject")):
                    tables.append(Table(str(file), cells, id_column, window, required=not at))
    if sessions:
        tables.append(Table(_SESSIONS, stacked(list(map(_read_bids_table, sessions))), None, window))
    own = [file for file in own if not (sessions if _subject_of(file) else tables)]
    return tables + _found_tables(own, window)


def _listed(phenotypes: Phenotypes) -> list[Given]:
    if isinstance(phenotypes, str | os.PathLike | pd.DataFrame):
        return [phenotypes]
    return list(phenotypes or ())


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := [file for file in walk(path) if PHENOTYPES.fullmatch(file.name)]):
        raise ParcelleError(
            f"{path} has no participants.tsv or sub-*_sessions.tsv.", "Name the table itself."
        )
    return files


def _subject_of(file: Path) -> str | None:
    """The subject of a `sub-*_sessions.tsv`, which has the ID in its name only. None for any other table."""
    subject = entities_of(file.stem).get("sub")
    return f"sub-{subject}" if subject and file.stem.casefold().endswith("_sessions") else None


def _read_bids_table(file: Path) -> pd.DataFrame:
    if subject := _subject_of(file):
        cells = stacked(read_sheets(file, "visit"))
        return cells.rename(columns={find_column(cells, "visit"): "session_id"}).assign(
            participant_id=subject
        )
    return stacked(read_sheets(file, "subject"))


def _found_tables(files: Sequence[Path], window: int | None) -> list[Table]:
    """The folder's own tables. All the subjects' tables of sessions become one."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for file in files:
        try:
            cells = _read_bids_table(file)
        except ParcelleError as error:
            if _subject_of(file):  # Without it, this person's visits would get the values of the first.
                raise
            logger.warning("No phenotypes are taken from %s", error)
        else:
            parts.setdefault(f"sub-*_{_SESSIONS}" if _subject_of(file) else file.name, []).append(cells)
    for name in parts:
        logger.info("Phenotypes are from the folder's own %s.", name)
    return [
        Table(name, stacked(parts[name]), None, window, asked_for=False, required=False) for name in parts
    ]
