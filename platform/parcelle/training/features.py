"""The features that a run trains on: one atlas's preprocessed scans, cached as Parquet files.

All of a scan's features are one *record* of bytes, so that a batch is gathered, and sent to a GPU, in one copy.
The processes that read for a cluster import this module, so it imports no torch.
"""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.core.cache import Cache
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import read_ahead
from parcelle.core.storage import Location, reading
from parcelle.corpus.shards import WRITE_OPTIONS, from_column, scans_per_block, to_column

if TYPE_CHECKING:
    from parcelle.corpus.selection import Selection
    from parcelle.models.preprocessor import Preprocessor

Records = np.ndarray
"""[scans, bytes] uint8."""
Gather = Callable[[np.ndarray], Records]
"""Gives the records of any rows, in their order."""

_SCANS_PER_FILE = 512
"""The least that a file holds. Larger files mean fewer requests to an object store."""
_BLOCKS_PER_WINDOW, _FEWEST_FILES_PER_WINDOW = 32, 2
_ONE_PAGE = 2**31 - 1


class DamagedFeatures(ParcelleError):
    """A file of features is missing or cannot be decoded. `cache_features` with `verify` makes it again."""


@dataclass(frozen=True)
class Layout:
    """Which file holds each row. The corpus's blocks are dealt out in turn, so a file's come from far apart."""

    rows: int
    block: int

    @classmethod
    def of(cls, scans: int, regions: int) -> Self:
        return cls(scans, scans_per_block(regions))

    @property
    def _blocks_per_file(self) -> int:
        return math.ceil(_SCANS_PER_FILE / self.block)

    @property
    def files(self) -> int:
        return math.ceil(self.rows / (self.block * self._blocks_per_file))

    @property
    def windows(self) -> int:
        """Into how many parts to divide the files, so that each part fits in memory."""
        files = max(round(_BLOCKS_PER_WINDOW / self._blocks_per_file), _FEWEST_FILES_PER_WINDOW)
        return math.ceil(self.files / files)

    @property
    def file(self) -> np.ndarray:
        """Each row's file. In a file, rows ascend."""
        return np.arange(self.rows) // self.block % self.files

    def rows_in(self, file: int) -> np.ndarray:
        starts = np.arange(file * self.block, self.rows, self.files * self.block)
        rows = (starts[:, None] + np.arange(self.block)).ravel()
        return rows[rows < self.rows]


def record_type(features: Mapping[str, np.ndarray]) -> np.dtype:
    """The type of a record with these features, with float32 stored as float16."""
    fields = [
        (name, "<f2" if each.dtype == np.float32 else each.dtype, each.shape[1:])
        for name, each in features.items()
    ]
    return np.dtype(fields, align=True)


@dataclass(frozen=True)
class FeatureCache:
    folder: Location
    layout: Layout
    record: np.dtype

    @property
    def size(self) -> int:
        """In bytes."""
        return self.layout.rows * self.record.itemsize

    def file(self, number: int) -> Location:
        return self.folder / f"part{number:05d}.parquet"

    def missing(self) -> list[int]:
        there = set(self.folder.children())
        return [number for number in range(self.layout.files) if self.file(number) not in there]

    def write(self, number: int, blocks: Iterable[Mapping[str, np.ndarray]]) -> None:
        """A row group of one page for each block."""
        schema = pa.schema([("record", pa.binary(self.record.itemsize))])
        with (
            self.file(number).create() as stream,
            pq.ParquetWriter(stream, schema, data_page_size=_ONE_PAGE, **WRITE_OPTIONS) as writer,
        ):
            for features in blocks:
                records = np.zeros(len(next(iter(features.values()))), self.record)
                for name, array in features.items():
                    records[name] = array
                writer.write_table(pa.table([to_column(records)], schema=schema))

    def read(self, number: int, rows: np.ndarray | None = None) -> Records:
        """The records of a file: all, or those of `rows`, which must ascend."""
        held = self.layout.rows_in(number)
        wanted = np.arange(len(held)) if rows is None else np.searchsorted(held, rows)
        found, start = np.empty((len(wanted), self.record.itemsize), np.uint8), 0
        with self._open(number) as parquet:
            for group in range(parquet.num_row_groups):
                count = parquet.metadata.row_group(group).num_rows
                first, last = np.searchsorted(wanted, [start, start + count])
                if first < last:
                    records = from_column(parquet.read_row_group(group, use_threads=False)[0], np.uint8)
                    take_into(found[first:last], records, wanted[first:last] - start)
                start += count
        return found

    def batches(self, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Some ascending rows, at most `size` at a time, each time with their features by name."""
        files = self.layout.file[rows]
        for number in np.unique(files).tolist():
            own = rows[files == number]
            records = self.read(number, own).view(self.record)[:, 0]
            for part in (slice(start, start + size) for start in range(0, len(own), size)):
                yield own[part], {name: records[name][part].copy() for name in self.record.names or ()}

    def is_sound(self, number: int) -> bool:
        try:
            self.read(number)
        except DamagedFeatures:
            return False
        return True

    def offsets(self, number: int) -> np.ndarray:
        """Where each record is in a file, which this checks. Nothing is encoded, so they end their row group's page."""
        size, offsets = self.record.itemsize, []
        with self._open(number) as parquet, self.file(number).open() as stream:
            for group in range(parquet.num_row_groups):
                records = from_column(parquet.read_row_group(group, use_threads=False)[0], np.uint8)
                page = parquet.metadata.row_group(group).column(0)
                first = page.data_page_offset + page.total_compressed_size - records.size
                if stream.read_at(size, first) != records[0].tobytes():
                    raise ValueError("its records are not in one page")
                offsets.append(first + size * np.arange(len(records)))
        return np.concatenate(offsets)

    @contextmanager
    def _open(self, number: int) -> Iterator[pq.ParquetFile]:
        file = self.file(number)
        # An object store is asked for the whole file at once, and not for each row group.
        with (
            reading(file, damage=DamagedFeatures),
            file.open() if file.is_local else pa.BufferReader(file.read()) as stream,
        ):
            parquet = pq.ParquetFile(stream, page_checksum_verification=True)
            if parquet.metadata.num_rows != len(self.layout.rows_in(number)):
                raise ValueError(f"it has {parquet.metadata.num_rows} scans")
            yield parquet


def take_into(out: Records, records: Records, rows: np.ndarray) -> None:
    np.take(records, rows, axis=0, out=out, mode="clip")  # In the default mode, NumPy copies twice.


def cache_features(
    preprocessor: Preprocessor, scans: Selection, cache: Cache, verify: bool = False
) -> FeatureCache:
    """The features of one atlas's scans, in their order. Files that are there are trusted, unless `verify` is set."""
    layout = Layout.of(len(scans), preprocessor.atlas.regions)
    added = scans.scans.filter(regex="^_for_").to_csv(index=False)
    inputs = (layout.block, scans.fingerprint, added, repr(preprocessor.atlas), repr(preprocessor.settings))
    folder = cache.within(inputs, sorted(preprocessor.arrays.items())).folder
    first = preprocessor.examples(scans[np.arange(len(scans)) == 0])
    features = FeatureCache(folder, layout, record_type(first))

    def write(part: Selection) -> None:
        number = part.scans["_file"].iloc[0]
        if not (verify and features.is_sound(number)):
            features.write(number, map(preprocessor.examples, part.blocks()))

    numbered = scans.assign(_file=layout.file)
    numbers = range(layout.files) if verify else features.missing()
    parts = (numbered[numbered.scans["_file"] == number] for number in numbers)
    for _ in numbered.map("Features", write, parts, writes=[features.folder]):
        pass
    return features


@dataclass(frozen=True)
class Read:
    """One file, which is read once for all workers."""

    atlas: str
    file: int
    rows: Sequence[np.ndarray]
    """The rows that each worker needs, in ascending order."""


class Reader:
    """Gets records for a worker. This one is a lone worker's, and opens the files itself."""

    rank, workers = 0, 1

    def __init__(self, caches: Mapping[str, FeatureCache]) -> None:
        self.caches = caches

    def room(self) -> float:
        """How many bytes of records can be `resident` on the host."""
        caches, most_open = self.caches.values(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        local = all(each.folder.is_local for each in caches)
        in_place = local and sum(each.layout.files for each in caches) < most_open * 0.75
        return psutil.virtual_memory().total / 2 if in_place else 0

    def files(self, atlas: str) -> Iterator[Records]:
        """All the records of an atlas, file by file."""
        cache = self.caches[atlas]
        return read_ahead(cache.read, range(cache.layout.files))

    def shares(self, reads: Iterator[Read]) -> Iterator[Records]:
        """This worker's records from each of `reads`."""
        return read_ahead(lambda read: self.caches[read.atlas].read(read.file, read.rows[0]), reads)

    def resident(self, atlas: str, opened: ExitStack) -> Gather:
        """Access to any row, for as long as `opened` lasts.

        A large atlas is read in place, so it stays in the system's file cache, which all processes share.
        """
        cache = self.caches[atlas]
        layout = cache.layout
        if layout.windows == 1:
            return self.in_memory(atlas)
        files, descriptors, offsets = layout.file, [], np.empty(layout.rows, np.int64)
        for number, found in enumerate(read_ahead(cache.offsets, range(layout.files))):
            offsets[layout.rows_in(number)] = found
            descriptors.append(os.open(cache.file(number).uri, os.O_RDONLY))
            opened.callback(os.close, descriptors[-1])

        def gather(rows: np.ndarray) -> Records:
            found = np.empty((len(rows), cache.record.itemsize), np.uint8)
            for record, file, offset in zip(found, files[rows].tolist(), offsets[rows].tolist(), strict=True):
                if os.preadv(descriptors[file], [record.data], offset) < len(record):
                    raise DamagedFeatures(f"{cache.file(file)} was cut short while it was in use.")
            return found

        return gather

    def in_memory(self, atlas: str) -> Gather:
        """Access to any row of the atlas's `files`, which are held as they come, with no copy."""
        layout, by_row = self.caches[atlas].layout, dict[int, np.ndarray]()
        for number, records in enumerate(self.files(atlas)):
            by_row.update(zip(layout.rows_in(number).tolist(), records, strict=True))
        return lambda rows: np.array([by_row[row] for row in rows.tolist()])
