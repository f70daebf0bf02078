"""The Parquet files that hold a corpus's arrays: one atlas to a file, one scan to a row."""

import math
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.atlases.atlas import Atlas
from parcelle.core.storage import Location, reading
from parcelle.corpus.connectomes import Connectomes

_CURE = (
    "Restore it from a copy, or repeat the ingest that added its scans, which mends it. "
    "A synthetic corpus is removed and made again."
)
ROWS_PER_GROUP = 8
# Floats neither repeat nor compress, and trying makes them many times slower to read.
WRITE_OPTIONS: dict[str, Any] = {
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": False,
    "write_page_checksum": True,
}


def scans_per_block(regions: int) -> int:
    """How many scans to handle, or to put in one file, at a time: about 16 MB of matrices."""
    return int(np.clip(8_000_000 // regions**2, ROWS_PER_GROUP, 256))


def to_column(array: np.ndarray) -> pa.Array:
    """[B, ...] as B binary values of one size, which decode a hundred times faster than lists."""
    raw = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(raw.shape[1]), len(raw), [None, pa.py_buffer(raw)])


def from_column(column: pa.ChunkedArray, dtype: np.dtype | type | str) -> np.ndarray:
    """The inverse of `to_column`, flat and read-only: -> [B, ·]."""
    values = column.combine_chunks()
    width = values.type.byte_width
    raw = np.frombuffer(values.buffers()[1], np.uint8, len(values) * width, values.offset * width)
    return raw.reshape(len(values), width).view(dtype)


def parse_parquet(content: bytes) -> pd.DataFrame:
    """The table in a Parquet file's bytes, decoded on this thread alone.

    Arrow's threads let go of their input a moment after a read returns. If it is a Python object they need the GIL
    for that, and the process aborts if Python has begun to exit. `pandas.read_parquet` gives them one even for a path.
    """
    table = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(use_threads=False)
    return table.to_pandas(use_threads=False)


def write_shard(corpus: Location, parts: Iterable[Connectomes]) -> pd.DataFrame:
    """Write scans of one atlas to a new file in `corpus`. Any process may call this.

    Returns a row for each scan, in order, with the columns that the corpus's index needs from it.
    """
    scans = Connectomes.concatenate(list(parts))
    name = f"shards/{uuid.uuid4().hex}.parquet"
    series = [None if scan is None else np.ascontiguousarray(scan, "<f2").tobytes() for scan in scans.series]
    table = pa.table(
        {
            "triangle": to_column(scans.triangles.astype("<f4", copy=False)),
            "present": to_column(scans.present),
            "series": pa.array(series, pa.large_binary()),
        }
    )
    with (corpus / name).create() as stream:
        pq.write_table(table, stream, row_group_size=ROWS_PER_GROUP, **WRITE_OPTIONS)
    return pd.DataFrame(
        {
            "atlas": scans.atlas.name,
            "volumes": [np.nan if scan is None else float(len(scan)) for scan in scans.series],
            "tr": scans.tr,
            "dead_regions": (~scans.present).sum(axis=1),
            "_digest": scans.digests(),
            "_shard": name,
            "_row": np.arange(len(scans)),
        }
    )


def read_shard(
    file: Location, atlas: Atlas, rows: Sequence[int] | np.ndarray, tr: np.ndarray, series: bool
) -> Connectomes:
    groups, within = np.divmod(rows, ROWS_PER_GROUP)
    needed, slot = np.unique(groups, return_inverse=True)
    with reading(file, _CURE), file.open() as stream:
        # Arrow's threads and its reading ahead repay their start only on a remote store.
        remote, columns = not file.is_local, ["triangle", "present"] + ["series"] * series
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=remote)
        table = parquet.read_row_groups(needed.tolist(), columns, use_threads=remote)
        places = slot * ROWS_PER_GROUP + within
        in_a_row = len(places) and (np.diff(places) == 1).all() and places[-1] < len(table)
        table = (
            table.slice(places[0], len(places)) if in_a_row else table.take(places)
        )  # A slice copies nothing.
        stored = table["series"].to_pylist() if series else [None] * len(table)
        # Checksums cover the values, but not the widths that the file gives for them.
        return Connectomes(
            atlas,
            from_column(table["triangle"], "<f4").reshape(len(table), math.comb(atlas.regions, 2)),
            from_column(table["present"], bool).reshape(len(table), atlas.regions),
            [None if raw is None else np.frombuffer(raw, "<f2").reshape(-1, atlas.regions) for raw in stored],
            tr,
        )
