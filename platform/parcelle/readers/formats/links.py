"""Files that DataLad, git-annex or Git LFS lists and has not fetched."""

from pathlib import Path

from parcelle.core.errors import ParcelleError

_POINTERS = (b"/annex/objects/", b"version https://git-lfs")
_LONGEST_POINTER = 1024


def require_content(path: Path) -> int:
    """The file's size, unless it is missing, or is only a link or a pointer to its content."""
    size = path.stat().st_size if path.is_file() else None
    if size is None and not path.is_symlink():
        raise ParcelleError("There is no such file.", "Check its path.")
    if size is None or (size < _LONGEST_POINTER and path.read_bytes().startswith(_POINTERS)):
        raise ParcelleError(
            "It is only a link to content that has not been fetched.",
            "Fetch it with `datalad get`, `git annex get` or `git lfs pull`, or restore the file that it links to.",
        )
    return size
