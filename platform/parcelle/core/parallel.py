"""Work on all the cores that this process may use, or on a cluster's."""

import hashlib
import io
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from parcelle import __version__

if TYPE_CHECKING:
    from parcelle.core.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGE_PASS = 2_000
"""Scans. A pass over fewer is done before a worker has started, and is not worth resuming."""


@cache
def cores() -> int:
    """Cores allowed by the affinity mask (Slurm, taskset) and the container's quota."""
    import joblib

    return joblib.cpu_count()


def read_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1) -> Iterator[Result]:
    """`map`, in order, with threads at work on the next `ahead` items while one result is in use."""
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Matrices of a few hundred rows are too small to share out: the threads would only wait for each other."""
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(1)
def _thread_pools(imported: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` for NumPy work, with an item on each core."""
    with one_blas_thread():
        yield from read_ahead(partial(on_one_core, function), items, cores())


_has_one_core = ContextVar("has_one_core", default=False)


def on_one_core(function: Callable[[Item], Result], item: Item) -> Result:
    """`function(item)`, for a caller whose other cores are in use already."""
    before = _has_one_core.set(True)
    try:
        return function(item)
    finally:
        _has_one_core.reset(before)


def by_rows(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, where each row is treated alone. The rows are shared among the cores, if those are free."""
    parts = 1 if _has_one_core.get() else min(cores(), len(arrays[0]))
    if parts < 2:
        return function(*arrays)
    pieces = zip(*(np.array_split(each, parts) for each in arrays), strict=True)
    return np.concatenate(list(threaded_map(lambda piece: function(*piece), pieces)))


@dataclass(frozen=True)
class Work:
    """What an executor must know about a `map`: either a pass over scans, or fits such as folds."""

    name: str
    """For the log."""
    scans: int | None = None
    """How many scans a pass reads, which says whether it is worth sending to a cluster.

    None is for fits. Each is long enough to send, and on one machine they run in turn, each on all the cores.
    """
    reads: Callable[[Any], Iterable["Location | Path"]] = lambda item: ()
    """The files that a node must be able to open to work on an item."""
    writes: Sequence["Location"] = ()
    """Folders that every node must share."""
    gpu: bool = False
    """Whether each fit gets a GPU, if the cluster has any."""


class Executor:
    """Maps a function over items on this machine. `cluster.executor.open_executor` gives one that uses a cluster."""

    def map(
        self,
        function: Callable[[Item], Any],
        items: Sequence[Item],
        work: Work,
        then: Callable[[Any], Any] = lambda result: result,
    ) -> Iterator[Any]:
        """`then(function(item))` for each item, in order.

        On a cluster both are pickled, and may run twice for one item, so they should hold only what all items share.
        In a pass on this machine, `function` runs in threads, and `then` in the caller's thread, as torch needs.
        """
        if work.scans is None:
            yield from map(then, map(function, items))
            return
        in_threads = len(items) > 1  # A lone item can share out its own rows.
        with one_blas_thread():
            yield from map(then, (threaded_map if in_threads else map)(function, items))


LOCAL = Executor()


@dataclass(frozen=True)
class Pass:
    """What a cluster must know of a pass over scans."""

    name: str
    """For the log."""
    scans: int
    """How many it reads, which says whether it is worth sending."""
    reads: Callable[[Any], Iterable["Location | Path"]]
    """The files that a node must be able to open to work on an item."""
    writes: Sequence["Location"] = ()
    """Folders that every node must share."""


executor = ContextVar[Callable[[Pass, Callable[[Any], Any], Sequence[Any]], Iterator[Any]] | None](
    "executor", default=None
)
"""Gives the results of a pass's first items: all, some or none. Other threads and processes do not inherit it."""


def run_pass(
    work: Pass | None,
    function: Callable[[Item], Any],
    items: Sequence[Item],
    then: Callable[[Any], Any] = lambda result: result,
) -> Iterator[Any]:
    """`then(function(item))` for each item, in order: on the cluster where it can, and else on this machine.

    Both may be pickled, and may run twice for one item. They should hold what all items share and no more.
    On this machine `function` runs in threads, and `then` in the caller's, as torch needs. Without `work`, stay here.
    """
    done = 0
    if work and (elsewhere := executor.get()):
        for result in elsewhere(work, partial(on_one_core, lambda item: then(function(item))), items):
            done += 1
            yield result
    in_threads = len(items) - done > 1  # A lone item can share out its own rows.
    with one_blas_thread():
        yield from map(then, (threaded_map if in_threads else map)(function, items[done:]))


def digest(things: object) -> str:
    """A name for finished work that depends on plain values and arrays. It changes with any, and with the release."""
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.fast = True  # Otherwise the digest would depend on which equal values are the same object.
    pickler.dump((__version__, things))
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:32]
