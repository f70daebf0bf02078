"""Results that are kept so that they need not be computed again.

An entry is named by all that its result depends on, and by the version of the code. So an entry is never out of
date, and results of two versions never stand side by side. An entry that is missing or damaged is made again.
"""

import hashlib
import io
import json
import logging
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from parcelle import __version__
from parcelle.core.storage import Location, run_storage

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = 4


@cache
def code_version() -> str:
    """The release and a hash of its source, since a checkout changes under one version number."""
    source = hashlib.sha256()
    for file in sorted(Path(__file__).resolve().parents[1].rglob("*.py")):
        source.update(file.read_bytes())
    return f"{__version__} source {source.hexdigest()[:12]}"


def cache_key(*inputs: object) -> str:
    """A name that changes with the code and with any of the inputs: plain values, dataclasses and arrays.

    Give a table as text, and a set in sorted order: two equal ones may otherwise get different keys.
    """
    pickler = pickle.Pickler(stream := io.BytesIO(), protocol=4)
    pickler.fast = True  # Otherwise the key would depend on which equal values are the same object.
    pickler.dump((code_version(), inputs))
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:32]


@dataclass(frozen=True)
class Entry:
    """One result: anything that JSON holds, with arrays and bytes anywhere in it. Tuples come back as lists."""

    file: Location

    def get(self, make: Callable[[], Any]) -> Any:
        """The stored result. If there is no sound one, `make` gives it and it is stored."""
        found = self.read()
        return self.write(make()) if found is None else found

    def read(self) -> Any:
        """The stored result, or None if it is missing or damaged."""
        try:
            stored = self.file.read()
        except FileNotFoundError:
            return None
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(content):
            logger.debug("%s is damaged, and will be made again.", self.file)
            return None
        return _decode(content)

    def write(self, result: Any) -> Any:
        """Store a result, and return it as `read` will, so that a first run and a later one see the same."""
        content = _encode(result)
        self.file.write(_checksum(content) + content)
        return _decode(content)


@dataclass(frozen=True)
class Cache:
    """A folder of entries. Any process that can reach it may read and write them."""

    folder: Location

    @classmethod
    def of(cls, kind: str, storage: str | None = None) -> "Cache":
        """The entries of one kind, under `storage` or else in PARCELLE_HOME."""
        return cls(run_storage(storage) / "cache" / kind)

    def entry(self, *inputs: object) -> Entry:
        return Entry(self.folder / f"{cache_key(*inputs)}.entry")

    def within(self, *inputs: object) -> "Cache":
        """A folder for the entries or files that share these inputs."""
        return Cache(self.folder / cache_key(*inputs))

    def get_each(self, keys: Sequence[object], make: Callable[[list[int]], Iterator[Any]]) -> Iterator[Any]:
        """The result for each key, in order. `make` yields those at the positions that it is given."""
        entries, stored = [self.entry(key) for key in keys], set(self.folder.children())
        made = make([at for at, entry in enumerate(entries) if entry.file not in stored])
        for at, entry in enumerate(entries):
            if entry.file not in stored:
                yield entry.write(next(made))
            elif (found := entry.read()) is not None:
                yield found
            else:
                (again,) = make([at])
                yield entry.write(again)
        next(made, None)  # Let it finish.


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _encode(result: Any) -> bytes:
    """As safetensors, not as a pickle: others may be able to write to shared storage."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name, is_bytes = str(len(arrays)), isinstance(value, bytes)
        arrays[name] = np.frombuffer(value, np.uint8) if is_bytes else np.asarray(value, order="C")
        return {"$bytes" if is_bytes else "$array": name}

    outline = json.dumps(result, default=set_aside).encode()
    return safetensors.numpy.save(arrays | {"outline": np.frombuffer(outline, np.uint8)})


def _decode(content: bytes) -> Any:
    arrays = safetensors.numpy.load(content)

    def put_back(value: dict[str, Any]) -> Any:
        if "$bytes" in value:
            return arrays[value["$bytes"]].tobytes()
        return arrays[value["$array"]] if "$array" in value else value

    return json.loads(arrays["outline"].tobytes(), object_hook=put_back)
