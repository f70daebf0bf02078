"""Files on a local disk or an object store, through pyarrow's file systems."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit, urlunsplit

import pyarrow as pa
from pyarrow import fs

from parcelle.errors import ParcelleError


def home() -> Path:
    """Where runs, caches and the registry live. It holds patient data, so only its owner may enter."""
    path = Path(os.environ.get("PARCELLE_HOME") or "~/parcelle_runs").expanduser().resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@cache
def _remote(root: str) -> tuple[fs.FileSystem, str]:
    parts = urlsplit(root)
    endpoint = urlsplit(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or "")
    if parts.scheme == "s3" and endpoint.netloc and "endpoint_override" not in parts.query:
        # Otherwise pyarrow would ask Amazon where a bucket of this name is.
        own = urlencode({"endpoint_override": endpoint.netloc, "scheme": endpoint.scheme})
        root = urlunsplit(parts._replace(query="&".join(filter(None, (parts.query, own)))))
    try:
        return fs.FileSystem.from_uri(root)
    except (pa.ArrowInvalid, OSError) as error:
        raise ParcelleError(f"Cannot reach {Location(root)}: {error}") from error


@dataclass(frozen=True)
class Location:
    """A file or folder: an absolute path, or a URI such as s3://bucket/folder."""

    uri: str

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        return cls(text if "://" in text else str(Path(text).expanduser().resolve()))

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

    def __str__(self) -> str:
        """The place without any credentials that the URI holds."""
        if self.is_local:
            return self.uri
        parts = urlsplit(self.uri)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __truediv__(self, child: str) -> "Location":
        if self.is_local:
            return Location(f"{self.uri}/{child}")
        parts = urlsplit(self.uri)
        return Location(urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{child}")))

    def resolve(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.uri
        parts = urlsplit(self.uri)
        system, root = _remote(urlunsplit(parts._replace(path="")))
        return system, root + parts.path.rstrip("/")

    def exists(self) -> bool:
        system, path = self.resolve()
        return system.get_file_info(path).type != fs.FileType.NotFound

    def children(self) -> list["Location"]:
        system, path = self.resolve()
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found)]

    def require_empty(self) -> None:
        """Refuse to write where something already is."""
        system, path = self.resolve()
        if system.get_file_info(path).type == fs.FileType.File or self.children():
            raise ParcelleError(f"{self} already exists. Choose another place, or remove it.")

    def remove(self) -> None:
        system, path = self.resolve()
        kind = system.get_file_info(path).type
        if kind == fs.FileType.Directory:
            system.delete_dir(path)
        elif kind == fs.FileType.File:
            system.delete_file(path)

    def open(self) -> pa.NativeFile:
        system, path = self.resolve()
        return system.open_input_file(path)

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Write aside and swap in: a reader sees the whole file or none of it."""
        system, path = self.resolve()
        if self.is_local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        aside = f"{path}.{uuid.uuid4().hex}.partial"
        try:
            with system.open_output_stream(aside, compression=None) as stream:
                yield stream
            system.move(aside, path)
        except BaseException:
            with suppress(OSError):
                system.delete_file(aside)
            raise

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise ParcelleError(f"{self} is damaged ({error}). Restore it from a copy.") from error

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1).encode())


def run_storage(configured: str | None) -> Location:
    """The root of runs and caches: `cluster.storage` if it is set, or else the home."""
    return Location.of(configured or home())
