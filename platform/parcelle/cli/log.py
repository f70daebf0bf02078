"""A command's messages: on standard error, and in a file in PARCELLE_HOME that also takes any traceback."""

import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from parcelle import __version__
from parcelle.core.errors import ParcelleError

_KEPT = 200
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")

logger = logging.getLogger("parcelle")


class _StandardError(logging.Handler):
    """Looks sys.stderr up each time, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


class _File(logging.Handler):
    """A log that cannot be written, as on a full disk, stops no command."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self._file.open("a", encoding="utf-8", errors="replace") as stream:
            print(_PASSWORD.sub("", self.format(record)), file=stream)


@contextmanager
def command_log(words: Sequence[str]) -> Iterator[Path | None]:
    """Gives the log's file, or None if the home cannot be written."""
    file = _new_file(words[0])
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = (
        [_StandardError(logging.INFO), *([_File(file)] if file else [])],
        False,
    )
    logger.setLevel(logging.DEBUG)
    logger.debug("parcelle %s, Python %s: %s", __version__, sys.version.split()[0], shlex.join(words))
    try:
        yield file
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


def _new_file(command: str) -> Path | None:
    from parcelle.core.storage import home  # It imports pyarrow, which `--help` should not wait for.

    try:
        folder = home() / "logs"
        folder.mkdir(mode=0o700, exist_ok=True)
        for old in sorted(folder.glob("????????-??????-*.log"))[:-_KEPT]:
            old.unlink(missing_ok=True)
        file = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-{os.getpid()}.log"
        file.touch()
    except (OSError, ParcelleError):
        return None
    return file
