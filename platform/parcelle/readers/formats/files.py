"""Read any file of scans, by its suffix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text
from parcelle.readers.formats.binary import (
    matlab_variables,
    pickle_error,
    read_cifti,
    read_numpy,
    read_variable,
)
from parcelle.readers.formats.grid import MAX_FILE_BYTES, Grid
from parcelle.readers.formats.links import require_content
from parcelle.readers.formats.text import read_numbers
from parcelle.readers.formats.toolboxes import is_netcc, read_conn, read_netcc, read_netts

# Of two files that hold one scan, the one whose suffix comes first is read.
SUFFIXES = {
    **dict.fromkeys((".ptseries.nii", ".pconn.nii"), "cifti"),
    ".mat": "matlab",
    **dict.fromkeys((".tsv", ".csv", ".1d", ".txt"), "text"),
    ".netts": "netts",
    ".netcc": "netcc",
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
}


def split_suffix(name: str) -> tuple[str, str]:
    """A file's stem and suffix. A suffix such as .ptseries.nii stays whole."""
    lower = name.lower()
    suffix = next((each for each in SUFFIXES if lower.endswith(each)), None) or PurePosixPath(name).suffix
    return name[: len(name) - len(suffix)], suffix


def read_file(
    path: Path, variable: str | None = None, atlas: str | None = None, most_bytes: int = MAX_FILE_BYTES
) -> Grid:
    """Whatever is wrong with the file raises a ParcelleError, which leaves naming it to the caller.

    `variable` chooses among the arrays of a .mat or .npz file, and `atlas` among those of a CONN project.
    """
    with reading_file():
        size = require_content(path)
        if size == 0:
            raise ParcelleError("It is empty.", "Export it again.")
        if size > most_bytes:
            raise ParcelleError(
                f"It is {size / 2**20:,.0f} MB, and the limit is {most_bytes // 2**20:,} MB.",
                "Parcellate it, or split it.",
            )
        return _read(path, variable, atlas)


@contextmanager
def reading_file() -> Iterator[None]:
    """Turn whatever a library raises for a bad file into a ParcelleError."""
    try:
        yield
    except ParcelleError:
        raise
    except PermissionError as error:
        raise ParcelleError("You may not read it.", "Check its permissions.") from error
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = " ".join(str(error).split())[:120]
        raise ParcelleError(f"It is truncated or damaged ({cause}).", "Export it again.") from error


def _read(path: Path, variable: str | None, atlas: str | None) -> Grid:
    match SUFFIXES.get(split_suffix(path.name)[1]):
        case "text" | "netcc":
            return read_netcc(text) if is_netcc(text := read_text(path)) else read_numbers(text)
        case "netts":
            return read_netts(read_text(path), path)
        case "numpy":
            return read_numpy(path, variable)
        case "matlab":
            variables = matlab_variables(path)
            own = read_conn(variables, atlas) if variable in (None, "Z", "data") else None
            return own or read_variable(variables, variable)
        case "cifti":
            return read_cifti(path)
        case "pickle":
            raise pickle_error()
    known = ", ".join(suffix for suffix, reader in SUFFIXES.items() if reader != "pickle")
    raise ParcelleError(f"Its suffix is not one of {known}.", "Save the regions' series as one of these.")
