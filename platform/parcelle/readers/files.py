"""Any file of scans, by its suffix."""

from pathlib import Path

from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text
from parcelle.readers.formats.cifti import read_cifti
from parcelle.readers.formats.matlab import matlab_variables
from parcelle.readers.formats.npy import PICKLE, npz_variables, read_npy
from parcelle.readers.formats.text import read_delimited
from parcelle.readers.formats.variables import read_variable
from parcelle.readers.names import SUFFIXES, split_suffix
from parcelle.readers.pipelines import afni, conn
from parcelle.readers.sheet import MAX_FILE_BYTES, Sheet


def read_file(
    path: Path, variable: str | None = None, atlas: str | None = None, most_bytes: int = MAX_FILE_BYTES
) -> Sheet:
    """Raises ParcelleError, whose message leaves the file's name to the caller, whatever is wrong with it."""
    if not path.is_file():
        cure = "Fetch what it links to." if path.is_symlink() else "Check its path."
        raise ParcelleError(f"There is no such file. {cure}")
    size = path.stat().st_size
    if size == 0:
        raise ParcelleError("It is empty.", "Export it again.")
    if size > most_bytes:
        raise ParcelleError(
            f"It is {size / 2**20:,.0f} MB, and the limit is {most_bytes // 2**20:,} MB. "
            "Parcellate it, or split it."
        )
    try:
        return _read(path, variable, atlas)
    except ParcelleError:
        raise
    except PermissionError as error:
        raise ParcelleError("You may not read it.", "Check its permissions.") from error
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = " ".join(str(error).split())[:120]
        raise ParcelleError(f"It is truncated or damaged ({cause}).", "Export it again.") from error


def _read(path: Path, variable: str | None, atlas: str | None) -> Sheet:
    match SUFFIXES.get(split_suffix(path.name)[1]):
        case "text" | "netcc":
            return afni.read_netcc(text) if afni.is_netcc(text := read_text(path)) else read_delimited(text)
        case "netts":
            return afni.read_netts(read_text(path), path)
        case "npy":
            return read_npy(path)
        case "npz":
            return read_variable(npz_variables(path), variable)
        case "matlab":
            variables = matlab_variables(path)
            own = conn.read(variables, atlas) if variable in (None, "Z", "data") else None
            return own or read_variable(variables, variable)
        case "cifti":
            return read_cifti(path)
        case "pickle":
            raise ParcelleError(PICKLE)
    known = ", ".join(suffix for suffix, reader in SUFFIXES.items() if reader != "pickle")
    raise ParcelleError(f"Its suffix is not one of {known}.", "Save the regions' series as one of these.")
