"""Tell the user how far long work has come, and how long the rest will take."""

import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_PER_LINE = 10

logger = logging.getLogger(__name__)


def time_left(seconds: float, done: int, total: int) -> timedelta:
    """How long the rest will take, if `done` of `total` took `seconds`."""
    return timedelta(seconds=round(seconds * max(total - done, 0) / done))


def with_progress(
    results: Iterable[Item], what: str, total: int, units: str, size: Callable[[Item], int] = lambda item: 1
) -> Iterator[Item]:
    """Pass `results` on, and now and then log `WHAT: 3 of 15 UNITS, 0:00:40 left.` Quick work logs nothing."""
    started = logged = monotonic()
    done = 0
    for result in results:
        done, now = done + size(result), monotonic()
        if 0 < done < total and now - logged >= _SECONDS_PER_LINE:
            left = time_left(now - started, done, total)
            logger.info("%s: %s of %s %s, %s left.", what, f"{done:,}", f"{total:,}", units, left)
            logged = now
        yield result
