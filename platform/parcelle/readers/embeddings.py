"""A table of another model's embeddings, joined to scans by their IDs."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.core.errors import ParcelleError, concerning
from parcelle.corpus.columns import find_column, find_columns
from parcelle.readers.formats.tables import as_text, read_table, typed
from parcelle.readers.phenotypes.join import KEYS, join_table

_NUMBERED = re.compile(r"(.*?)\d+")


def read_embeddings(path: Path, scans: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The [rows, E] vectors, and each scan's row among them, or -1."""
    text = path.suffix.lower() != ".parquet"
    table = read_table(path, "subject") if text else _read_parquet(path)
    with concerning(path):
        vectors = _vectors(table, text)
        return vectors, _rows(table, scans)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pq.read_table(path).to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise ParcelleError(f"{path} cannot be read as Parquet ({error}).", "Check its path.") from error
    return table.reset_index(drop=not any(table.index.names)).rename(columns=str)


def _vectors(table: pd.DataFrame, text: bool) -> np.ndarray:
    """Only a numbered family of columns counts, so that an age or a diagnosis beside it is never a feature."""
    if not text and (packed := find_column(table, "embedding")):
        if table[packed].map(np.shape).nunique() > 1:
            raise ParcelleError("Its embeddings differ in length.", "Keep those of one atlas.")
        values = pd.DataFrame(table[packed].tolist())
    else:
        stems = {name: found[1].casefold() for name in table if (found := _NUMBERED.fullmatch(name))}
        stem, count = max(Counter(stems.values()).items(), key=lambda each: each[1], default=("", 0))
        if count < 2:
            raise ParcelleError(
                "It has no embeddings.",
                "Give numbered columns, such as e0, e1 and so on, or in Parquet a column of lists named "
                "embedding.",
            )
        values = table[
            sorted(
                (name for name in stems if stems[name] == stem), key=lambda name: (len(name), name.casefold())
            )
        ]
        values = typed(values) if text else values
    vectors = values.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    if len(unusable := np.argwhere(~np.isfinite(vectors))):
        row, column = unusable[0]
        line = table.index[row] if text else row + 1
        raise ParcelleError(
            f"Column {values.columns[column]} must hold a number in every row, but in row {line} it does not."
        )
    return vectors


def _rows(table: pd.DataFrame, scans: pd.DataFrame) -> np.ndarray:
    roles = ("scan", "subject", "cohort", *KEYS)
    ids = as_text(table[[name for role in roles for name in find_columns(table, role)]])
    scan = find_column(ids, "scan")
    if scan and ids[scan].is_unique and scans["scan"].is_unique and ids[scan].isin(scans["scan"]).any():
        return pd.Index(ids[scan]).get_indexer(scans["scan"])
    ids = ids.drop(columns=scan or []).assign(entry=[str(row + 1) for row in range(len(ids))])
    joined = join_table(scans.reindex(columns=["subject", "cohort", *KEYS]).reset_index(drop=True), ids, None)
    if joined is None:
        raise ParcelleError("It has no column of IDs, such as subject, that names any of these people.")
    return joined.values["entry"].fillna(0).to_numpy(int) - 1
