"""Files on a local disk or an object store, through pyarrow's file systems."""

import ctypes
import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit, urlunsplit

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from parcelle.core.errors import ParcelleError

_PARTIAL = r"\.[0-9a-f]{32}\.partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FROM_A_STORE = re.compile(r"AWS Error|google::cloud")
"""pyarrow raises a plain OSError both for an object store's answer and for a file that it cannot decode."""
_S3_ATTEMPTS = 8
"""With growing pauses between them, a request is tried for about a minute."""


class StorageError(ParcelleError, OSError):
    """A disk or an object store failed or refused. That says nothing about the files on it."""


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Report a full or read-only disk, or a store that fails, as a `StorageError` about `place`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        if error.errno in _NO_ROOM:
            problem = f"There is no room for {place} ({os.strerror(error.errno)})."
            raise StorageError(problem, "Make room, and repeat the command.") from error
        if error.errno in (errno.EROFS, errno.EACCES):
            problem = f"{place} cannot be written ({os.strerror(error.errno)})."
            raise StorageError(problem, "Choose a place that you can write in.") from error
        if _FROM_A_STORE.search(str(error)):
            raise _unavailable(place, error) from error
        raise


@contextmanager
def reading(file: object, cure: str = "", damage: type[ParcelleError] = ParcelleError) -> Iterator[None]:
    """Report a file that is missing or cannot be decoded as `damage`, and any other failure as a `StorageError`."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        failed = getattr(error, "errno", None) not in (None, errno.ENOENT) or _FROM_A_STORE.search(str(error))
        if failed:
            raise _unavailable(file, error) from error
        raise damage(f"{file} is missing or damaged ({error}).", cure) from error


def _unavailable(place: object, error: Exception) -> StorageError:
    return StorageError(
        f"The storage of {place} failed or refused ({error}).",
        "Check that it is up and that you have access, and repeat the command.",
    )


def local_path(given: str | os.PathLike[str]) -> Path:
    """With ~ expanded. A name such as ~old.csv, which is nobody's home, stays as it is."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for that name)


def home() -> Path:
    """Where runs, caches and the registry live. It holds patient data, so only its owner may enter."""
    place = Location.of(os.environ.get("PARCELLE_HOME") or "~/parcelle_runs")
    if not place.is_local:
        raise ParcelleError(
            "PARCELLE_HOME must be a local folder.", f"To keep runs in {place}, set cluster.storage."
        )
    path = Path(place.uri)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ParcelleError(f"PARCELLE_HOME must be a folder that you can write in ({error}).") from error
    return path


@contextmanager
def locked(what: str) -> Iterator[None]:
    """Keep this user's other commands from `what`, a place or a run. The lock ends with the process."""
    with ExitStack() as stack:
        name = hashlib.sha256(os.fsencode(what)).hexdigest()[:24]
        try:
            with writing(f"PARCELLE_HOME ({home()})"):
                stack.enter_context(FileLock(home() / "locks" / f"{name}.lock", timeout=0))
        except Timeout:
            raise ParcelleError(
                f"Another command is writing to {what}.", "Wait until it has finished."
            ) from None
        yield


@cache
def _remote(root: str) -> tuple[fs.FileSystem, str]:
    parts = urlsplit(root)
    endpoint = urlsplit(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or "")
    if parts.scheme == "s3" and endpoint.netloc and "endpoint_override" not in parts.query:
        # Otherwise pyarrow would ask Amazon where a bucket of this name is.
        own = urlencode({"endpoint_override": endpoint.netloc, "scheme": endpoint.scheme})
        root = urlunsplit(parts._replace(query="&".join(filter(None, (parts.query, own)))))
    try:
        system, path = fs.FileSystem.from_uri(root)
    except (pa.ArrowInvalid, OSError) as error:
        raise ParcelleError(f"Cannot reach {Location(root)}: {error}") from error
    if isinstance(system, fs.S3FileSystem):
        # A URI cannot set these. Writing in the background would hold all that is not yet sent in memory.
        own_options = {
            "retry_strategy": fs.AwsStandardS3RetryStrategy(_S3_ATTEMPTS),
            "background_writes": False,
            "allow_delayed_open": True,
        }
        system = fs.S3FileSystem(**system.__reduce__()[1][0] | own_options)
    return system, path


@dataclass(frozen=True)
class Location:
    """A file or folder: an absolute path, or a URI such as s3://bucket/folder."""

    uri: str

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        if not text:
            raise ParcelleError(
                "A path is empty.", "If it comes from a shell variable, check that it is set."
            )
        try:
            uri = text if "://" in text else str(Path(text).expanduser().resolve())
            urlsplit(uri).path.encode()  # pyarrow takes only a well-formed URI, in UTF-8.
        except (RuntimeError, ValueError) as error:
            raise ParcelleError(f"{text!r} cannot be used as a path or URI: {error}") from error
        return cls(uri)

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        if self.is_local:
            return Location(str(Path(self.uri).parent))
        parts = urlsplit(self.uri)
        return Location(urlunsplit(parts._replace(path=parts.path.rstrip("/").rpartition("/")[0])))

    def __str__(self) -> str:
        """The place without any credentials that the URI holds."""
        if self.is_local:
            return self.uri
        parts = urlsplit(self.uri)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __truediv__(self, child: str) -> "Location":
        if self.is_local:
            return Location(f"{self.uri.rstrip('/')}/{child}")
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

    def is_file(self) -> bool:
        system, path = self.resolve()
        return system.get_file_info(path).type == fs.FileType.File

    def is_empty(self) -> bool:
        with self.open() as stream:
            return not stream.size()

    def files(self) -> list[str]:
        """The paths, from this folder, of all the files under it."""
        system, path = self.resolve()
        found = system.get_file_info(fs.FileSelector(path, recursive=True))
        return sorted(info.path.removeprefix(f"{path}/") for info in found if info.is_file)

    def children(self) -> list["Location"]:
        system, path = self.resolve()
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found)]

    def require_empty(self) -> None:
        """Refuse to write where something already is. What a killed write left does not count."""
        if self.is_file() or not all(re.fullmatch(f".*{_PARTIAL}", each.name) for each in self.children()):
            raise ParcelleError(f"{self} already exists.", "Choose another place, or remove it.")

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

    def move_to(self, other: "Location") -> None:
        with writing(other):
            other._make_parent()
            system, path = self.resolve()
            try:
                system.move(path, other.resolve()[1])
            except OSError:
                if not isinstance(system, fs.S3FileSystem):
                    raise
                # A move is a copy there, and Amazon refuses to copy more than 5 GiB.
                with self.open() as source, other.create() as target:
                    shutil.copyfileobj(source, target, 2**25)
                self.remove()

    def partial(self) -> "Location":
        """A new name beside this one, for what is not yet whole."""
        return self.parent / f"{self.name}.{uuid.uuid4().hex}.partial"

    def remove_partial(self) -> None:
        """Remove what killed writers left under such names. Call this while `locked`."""
        with suppress(OSError):
            for each in self.parent.children():
                if re.fullmatch(re.escape(self.name) + _PARTIAL, each.name):
                    each.remove()

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """A stream to write the file with. A reader sees the whole file or none of it."""
        on_s3 = isinstance(self.resolve()[0], fs.S3FileSystem)
        with writing(self), self._upload() if on_s3 else self._write_aside() as stream:
            yield stream

    @contextmanager
    def _write_aside(self) -> Iterator[pa.NativeFile]:
        self._make_parent()
        aside = self.partial()
        system, path = aside.resolve()
        try:
            with system.open_output_stream(path, compression=None) as stream:
                yield stream
            aside.move_to(self)
        except BaseException:
            with suppress(OSError):
                aside.remove()
            raise

    @contextmanager
    def _upload(self) -> Iterator[pa.NativeFile]:
        """S3 shows an object only once its upload is completed, whatever its size."""
        system, path = self.resolve()
        stream = system.open_output_stream(path, compression=None)
        try:
            yield stream
            stream.close()
        except BaseException:
            # pyarrow cannot abort an upload, and completes it when the stream is freed. So it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            raise

    def _make_parent(self) -> None:
        if self.is_local:
            Path(self.uri).parent.mkdir(parents=True, exist_ok=True)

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
            raise ParcelleError(f"{self} is damaged ({error}).", "Restore it from a copy.") from error

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1).encode())


def run_storage(configured: str | None) -> Location:
    """The root of runs and caches: `cluster.storage` if it is set, or else the home."""
    return Location.of(configured or home())
