"""Let a command that writes a table of many scans go on from its finished blocks, if it is stopped."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from parcelle.core.cache import Cache
from parcelle.core.parallel import LARGE_PASS
from parcelle.core.storage import Location, locked
from parcelle.corpus.selection import Selection

logger = logging.getLogger(__name__)


@contextmanager
def resumable(scans: Selection, out: Location | None) -> Iterator[Selection]:
    """The scans with a cache of `finished` blocks beside the file `out`. It is removed if the command ends well."""
    if out is None or len(scans) < LARGE_PASS:
        yield scans
        return
    folder = out.parent / f"{out.name}.parcelle-blocks"
    with locked(str(folder)):
        try:
            yield replace(scans, finished=Cache(folder))
        except BaseException:
            with suppress(OSError):
                if folder.exists():
                    logger.info("The same command goes on from the finished blocks in %s.", folder)
            raise
        folder.remove()
