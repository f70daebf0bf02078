"""The features that a run trains on: one atlas's preprocessed scans, cached as Parquet files."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.core.cache import Cache
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import read_ahead
from parcelle.core.storage import Location
from parcelle.corpus.selection import Selection
from parcelle.corpus.shards import WRITE_OPTIONS, from_column, scans_per_block, to_column
from parcelle.models.preprocessor import Preprocessor

_SCANS_PER_FILE = 512
"""The least that a file holds. Larger files mean fewer requests to an object store."""
_BLOCKS_PER_WINDOW, _FEWEST_FILES_PER_WINDOW = 32, 2
_FILES_AT_ONCE = 3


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


def _to_table(features: Mapping[str, np.ndarray]) -> pa.Table:
    """Arrays with a row per scan, as a table that remembers their types and shapes."""
    arrays = {
        name: each.astype("<f2") if each.dtype == np.float32 else each for name, each in features.items()
    }
    columns = {name: to_column(array) for name, array in arrays.items()}
    described = {name: " ".join([each.dtype.str, *map(str, each.shape[1:])]) for name, each in arrays.items()}
    return pa.table(columns, metadata=described)


def _from_table(table: pa.Table) -> dict[str, np.ndarray]:
    arrays = {}
    for name in table.column_names:
        dtype, *shape = table.schema.metadata[name.encode()].decode().split()
        arrays[name] = from_column(table[name], dtype).reshape(len(table), *map(int, shape))
    return arrays


@dataclass(frozen=True)
class FeatureCache:
    folder: Location
    layout: Layout

    def file(self, number: int) -> Location:
        return self.folder / f"part{number:05d}.parquet"

    def missing(self) -> list[int]:
        there = set(self.folder.children())
        return [number for number in range(self.layout.files) if self.file(number) not in there]

    def write(self, number: int, blocks: Iterable[Mapping[str, np.ndarray]]) -> None:
        """A row group for each block."""
        first = next(tables := map(_to_table, blocks))
        with (
            self.file(number).create() as stream,
            pq.ParquetWriter(stream, first.schema, **WRITE_OPTIONS) as writer,
        ):
            for table in chain([first], tables):
                writer.write_table(table)

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The given rows, in the given order."""
        files, found = self.layout.file, dict[str, np.ndarray]()
        numbers = np.unique(files[rows]).tolist()
        for number, content in zip(numbers, read_ahead(self._fetch, numbers, _FILES_AT_ONCE), strict=True):
            places = np.flatnonzero(files[rows] == number)
            within = np.searchsorted(np.flatnonzero(files == number), rows[places])
            for block in self._blocks(number, content):
                for name, array in block.items():
                    if name not in found:
                        found[name] = np.empty((len(rows), *array.shape[1:]), array.dtype)
                    here = (within >= 0) & (within < len(array))
                    found[name][places[here]] = array[within[here]]
                within -= len(array)
            if within.max() >= 0:
                raise DamagedFeatures(f"{self.file(number)} has too few scans.")
        return found

    def is_sound(self, number: int) -> bool:
        try:
            self.read(np.flatnonzero(self.layout.file == number))
        except DamagedFeatures:
            return False
        return True

    @contextmanager
    def _decoding(self, number: int) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, pa.ArrowException) as error:
            raise DamagedFeatures(f"{self.file(number)} is missing or damaged ({error}).") from error

    def _fetch(self, number: int) -> bytes:
        with self._decoding(number):
            return self.file(number).read()

    def _blocks(self, number: int, content: bytes) -> Iterator[dict[str, np.ndarray]]:
        with self._decoding(number):
            parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            for group in range(parquet.num_row_groups):
                yield _from_table(parquet.read_row_group(group, use_threads=False))


def cache_features(
    preprocessor: Preprocessor, scans: Selection, cache: Cache, verify: bool = False
) -> FeatureCache:
    """The features of one atlas's scans, in their order. Files that are there are trusted, unless `verify` is set."""
    layout = Layout.of(len(scans), preprocessor.atlas.regions)
    inputs = (layout, scans.fingerprint, repr(preprocessor.atlas), repr(preprocessor.settings))
    features = FeatureCache(cache.within(inputs, sorted(preprocessor.arrays.items())).folder, layout)

    def write(part: Selection) -> None:
        number = part.scans["_file"].iloc[0]
        if not (verify and features.is_sound(number)):
            features.write(number, map(preprocessor.read, part.blocks()))

    numbered = scans.assign(_file=layout.file)
    numbers = range(layout.files) if verify else features.missing()
    parts = (numbered[numbered.scans["_file"] == number] for number in numbers)
    for _ in numbered.map("Features", write, parts, writes=[features.folder]):
        pass
    return features
