"""The results of a pass's finished blocks, kept beside its output so that the same command can go on from them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.core.parallel import LARGE_PASS, digest
from parcelle.core.storage import Location, alone
from parcelle.corpus.selection import Selection
from parcelle.corpus.shards import WRITE_OPTIONS, from_column, open_parquet, to_column

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kept:
    """A Parquet file for each block, with a row of numbers for each scan. Any process may write one."""

    folder: Location

    def depending_on(self, *things: object) -> "Kept":
        """A place of their own for results that are of no use once one of `things` has changed."""
        return Kept(self.folder / digest(things))

    def has(self, block: Selection) -> bool:
        return self._file(block).exists()

    def write(self, block: Selection, rows: np.ndarray) -> None:
        with self._file(block).create() as stream:
            pq.write_table(pa.table({rows.dtype.name: to_column(rows)}), stream, **WRITE_OPTIONS)

    def read(self, block: Selection) -> np.ndarray:
        with open_parquet(self._file(block), "Delete it and repeat the command.") as parquet:
            table = parquet.read()
            return from_column(table[0], table.column_names[0])

    def _file(self, block: Selection) -> Location:
        return self.folder / f"{block.scans.index[0]}.parquet"


@contextmanager
def keeping(out: Location | None, scans: Selection) -> Iterator[Kept | None]:
    """Where a large job keeps its blocks until the file `out` is written."""
    if out is None or len(scans) < LARGE_PASS:
        yield None
        return
    folder = out.parent / f"{out.name}.parcelle-blocks"
    with alone(str(folder)):
        try:
            yield Kept(folder)
        except BaseException:
            with suppress(OSError):
                if folder.exists():
                    logger.info("The same command goes on from the finished blocks in %s.", folder)
            raise
        folder.remove()
