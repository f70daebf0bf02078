"""A command's output folder, which is written aside and then swapped in.

A hidden record in the folder lists the files that the command wrote. A later run replaces those, and no others.
"""

import ctypes
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, StorageError, locked

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LISTINGS = (".html", ".json")


@contextmanager
def output_folder(
    out: str | os.PathLike[str] | Location, command: str, overwrite: bool | None = None, shared: bool = False
) -> Iterator[Location]:
    """Gives an empty folder to write in, whose files become `out`'s if the block ends well.

    Enter it before any work: it refuses a place that is taken, in use or not writable. With `overwrite`, what
    the same `command` wrote there is replaced; None is for a command that has no such option. A `shared`
    output may also go into a folder that holds other things, such as a corpus.
    """
    folder = Location.of(out)
    with locked(str(folder)):
        beside, inside = (parent / f".{folder.name[:50]}" for parent in (folder.parent, folder))
        for place in (beside, inside):
            place.remove_partial()
        earlier = _replaceable(folder, None, command, overwrite, shared)
        # A shared folder may be large, or in use, so it is not swapped.
        ours = {name.partition("/")[0] for name in earlier}
        movable = _is_movable(folder) and not (shared and {each.name for each in folder.children()} - ours)
        aside = (beside if movable else inside).partial()
        record, keep_aside = aside / _record_name(command), False
        try:
            _prepare(aside, folder, record)
            yield aside
            if not record.exists():  # The lock is the user's own, so another user may have been writing too.
                raise ParcelleError(f"Something else wrote to {folder} meanwhile.", "Choose another --out.")
            earlier, files = _replaceable(folder, aside, command, overwrite, shared), aside.files()
            record.write_json({"files": files, "whole": True})
            _spare_namesakes(folder, set(files) - earlier)
            if not (movable and _swap(Path(aside.uri), Path(folder.uri), earlier)):
                try:
                    _move_each(aside, folder, earlier, files, record.name)
                except OSError as error:
                    keep_aside = True
                    raise StorageError(
                        f"The finished results could not be moved into {folder}, and are in {aside}. {error}",
                        "Move them yourself, or repeat the command.",
                    ) from error
        finally:
            with suppress(OSError):
                if not keep_aside:
                    aside.remove()


def _record_name(command: str) -> str:
    return f".parcelle-{command}.json"


def _is_movable(folder: Location) -> bool:
    path = Path(folder.uri)
    if not folder.is_local or not path.exists():
        return folder.is_local
    return os.access(path.parent, os.W_OK) and not path.is_mount() and not Path.cwd().is_relative_to(path)


def _prepare(aside: Location, folder: Location, record: Location) -> None:
    try:
        # The new folder gets the permissions of the one that it replaces.
        if folder.is_local and folder.exists():
            Path(aside.uri).mkdir(mode=0o700)
            with suppress(OSError):
                os.chown(aside.uri, -1, Path(folder.uri).stat().st_gid)
                shutil.copystat(folder.uri, aside.uri)
        record.write(b"")
    except OSError as error:
        raise ParcelleError(f"{folder} cannot be written ({error}).", "Choose another --out.") from error


def _replaceable(
    folder: Location, aside: Location | None, command: str, overwrite: bool | None, shared: bool
) -> set[str]:
    """The files that an earlier run wrote. Raises if this run may not write here."""
    record = folder / _record_name(command)
    found: Any = record.read_json() if record.exists() else {"files": [], "whole": True}
    if not isinstance(found, dict) or found.keys() != {"files", "whole"}:
        raise ParcelleError(
            f"{record} is damaged, so parcelle cannot tell which files are its own.", "Choose another --out."
        )
    earlier = {name for name in found["files"] if not name.startswith("/") and ".." not in name.split("/")}
    if not earlier and (folder.is_file() or (not shared and set(folder.children()) - {aside})):
        raise ParcelleError(
            f"{folder} already exists, and `parcelle {command}` did not write it.", "Choose another --out."
        )
    remains = any((folder / name).exists() for name in earlier - {record.name})
    if remains and found["whole"] and not overwrite:
        cure = "remove it" if overwrite is None else "add --overwrite"
        raise ParcelleError(
            f"{folder} already exists, with earlier results.", f"Choose another --out, or {cure}."
        )
    return earlier


def _spare_namesakes(folder: Location, names: set[str]) -> None:
    """Rename any of the user's files that has the name of a new one."""
    for name in names:
        if (folder / name).exists():
            (folder / name).move_to(folder / f"{name}.{uuid.uuid4().hex[:6]}.yours")


def _swap(aside: Path, folder: Path, earlier: set[str]) -> bool:
    """Exchange the folders in one step, with the user's files linked into the new one, if the system can."""
    if not folder.exists():
        aside.rename(folder)
        return True
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange is None:
        return False
    try:
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink() or not path.is_dir():
                if name not in earlier:
                    (aside / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(path, aside / name, follow_symlinks=False)
            elif not os.access(path, os.R_OK | os.X_OK):
                return False
            elif not any(each.startswith(f"{name}/") for each in earlier):
                (aside / name).mkdir(path.stat().st_mode & 0o7777, parents=True, exist_ok=True)
    except OSError:
        return False
    return exchange(_AT_FDCWD, bytes(aside), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0


def _move_each(aside: Location, folder: Location, earlier: set[str], files: list[str], record: str) -> None:
    """Remove the old files, then move the new ones in: all of them or, if one fails, none.

    Until the last is there, the record says `whole: false`.
    """
    (aside / "unfinished").write_json({"files": sorted({*earlier, *files}), "whole": False})
    (aside / "unfinished").move_to(folder / record)
    # Pages and manifests list other files, so they are the first to go and the last to come.
    for name in sorted(earlier - {record}, key=lambda name: (not name.endswith(_LISTINGS), name.count("/"))):
        if (folder / name).is_file():
            (folder / name).remove()
    with ExitStack() as undo:
        for name in sorted(files, key=lambda name: (name == record, name.endswith(_LISTINGS))):
            (aside / name).move_to(folder / name)
            undo.callback((folder / name).move_to, aside / name)
        undo.pop_all()
