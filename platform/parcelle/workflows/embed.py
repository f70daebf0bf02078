"""`parcelle embed`."""

from collections.abc import Sequence

import pandas as pd

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.core.output_table import columns_of, table_file, write_table
from parcelle.core.storage import Location
from parcelle.corpus.resumable import resumable
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.model import IDS
from parcelle.tracking.models import ModelLike, load


def embed(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place | None = None,
    atlases: Sequence[str] | None = None,
    where: str | None = None,
) -> pd.DataFrame:
    """A table of each scan's IDs, `status`, `reason` and `embedding`.

    Args:
        model: Any model.
        data: One corpus or several.
        out: A file for the table. The returned table then leaves out the embeddings, to save memory.
        atlases: The atlases to use. The default is all.
        where: A filter on the scans, such as `motion < 0.3`.
    """
    file = None if out is None else table_file(out)
    if file:
        _require_replaceable(file)
    described = []

    def describe(table: pd.DataFrame) -> pd.DataFrame:
        described.append(table.drop(columns="embedding"))
        return table

    with open_executor() as executor, resumable(select(data, where, atlases, executor), file) as scans:
        tables = load(model).embedding_tables(scans)
        if file:
            write_table(file, map(describe, tables))
        return pd.concat(described or tables, ignore_index=True)


def _require_replaceable(file: Location) -> None:
    """Earlier embeddings can be made again, so they may be replaced. Any other file may not."""
    if file.exists() and not file.is_empty():
        columns = columns_of(file)
        if columns[: len(IDS)] != IDS or not {"embedding", "embedding0"} & set(columns):
            raise ParcelleError(f"{file} exists, and is not a file of embeddings.", "Choose another --out.")
