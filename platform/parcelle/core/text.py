"""Turn a user's file into text."""

import io
from pathlib import Path

from parcelle.core.errors import ParcelleError

# Among all the encodings there are, a short Western table is taken for another half of the time.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path) -> str:
    """The text, with no byte-order mark and with \\n for every line ending. The caller's error names the file."""
    import chardet

    data = path.read_bytes()
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    try:
        return io.TextIOWrapper(io.BytesIO(data), str(found["encoding"])).read()
    except (LookupError, UnicodeError) as error:
        raise ParcelleError(
            "It is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8; in Excel, as CSV UTF-8."
        ) from error
