"""Let a command that writes a table of many scans go on from its finished blocks, if it is stopped."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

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


def resumed_blocks(
    scans: Selection, inputs: Callable[[], object], compute: Callable[[list[Selection]], Iterator[Any]]
) -> Iterator[tuple[Selection, Any]]:
    """Each block with its result. `compute` yields those of the blocks that `scans.finished` does not have.

    `inputs` gives all that the results depend on, apart from the scans.
    """
    blocks = list(scans.blocks())
    if scans.finished is None:
        return zip(blocks, compute(blocks), strict=True)
    atlases = [each.to_json() for source in scans.sources for each in source.atlases.values()]
    cache = scans.finished.within(inputs(), atlases, scans.fingerprint, scans.scans["tr"].tolist())
    results = cache.get_each(range(len(blocks)), lambda positions: compute([blocks[at] for at in positions]))
    return zip(blocks, results, strict=True)
