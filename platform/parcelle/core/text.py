"""Turn a user's file into text."""

import io
import logging
import re
from functools import lru_cache
from pathlib import Path

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples, printable

logger = logging.getLogger(__name__)

_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1252",
    "cp1250",
    "gb18030",
)
# A table has few words. With no lead for Windows-1252, up to a quarter of short Western ones pass for Windows-1250.
_WEIGHTS = {"cp1252": 2}


def read_text(path: Path) -> str:
    """The text, with no byte-order mark and with \\n for every line ending. The caller's error names the file."""
    import chardet

    data = path.read_bytes()
    options = chardet.detect_all(
        data, True, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, compat_names=False
    )
    found = max(options, key=lambda each: each["confidence"] * _WEIGHTS.get(str(each["encoding"]), 1))
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding := str(found["encoding"])).read()
    except (LookupError, UnicodeError) as error:
        raise ParcelleError(
            "It is not text in UTF-8, UTF-16, Windows-1252, Windows-1250 or GBK.",
            "Save it as UTF-8; in Excel, as CSV UTF-8.",
        ) from error
    if not (text.isascii() or encoding.startswith("utf")):
        words = (printable(word[:30]) for word in re.split("[ \t\n,;|]", text) if not word.isascii())
        _show_guess(encoding, examples(sorted(set(words))))
    return text


@lru_cache(maxsize=64)  # A study's files often share a header.
def _show_guess(encoding: str, words: str) -> None:
    """The same bytes are good text in several of these encodings, so only the user can tell which was meant."""
    logger.warning(
        "A file is not UTF-8. Read as %s, it has %s. If that is garbled, save it as UTF-8.", encoding, words
    )
