"""Parallel work: the executor that maps a function over items, and the threads that it uses on one machine."""

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from parcelle.core.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGE_PASS = 2_000
"""The fewest scans for which a pass goes to a cluster, or can resume. A smaller one ends before a worker starts."""
_SCANS_PER_HELPER, _MOST_HELPERS = 800, 15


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


def in_background(
    items: Iterable[Item], ahead: int, while_waiting: Callable[[], None] = lambda: None
) -> Generator[Item, None, None]:
    """The items, which a thread makes up to `ahead` of the one in use. `while_waiting` is called each idle second."""
    made, room = queue.SimpleQueue[tuple[Any, BaseException | None]](), threading.Semaphore(ahead)
    closed = threading.Event()

    def make() -> None:
        try:
            remaining = iter(items)
            while room.acquire() and not closed.is_set():
                made.put((next(remaining), None))
            if isinstance(remaining, Generator):
                remaining.close()
        except BaseException as error:
            made.put((None, error))

    (thread := threading.Thread(target=make, daemon=True)).start()
    try:
        while True:
            try:
                item, error = made.get(timeout=1)
            except queue.Empty:
                while_waiting()
                continue
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            room.release()
            yield item
    finally:
        closed.set()
        room.release()
        thread.join(5)  # It may be waiting for a node that is gone.


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread. On matrices of a few hundred rows, its threads would only wait for each other.

    They also spin for a while after any product, on the cores that ours need. So whole commands may hold this.
    """
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(1)
def _thread_pools(imported: int) -> ThreadpoolController:
    """Cached by the number of imported modules: finding the pools takes milliseconds, and only an import adds one."""
    return ThreadpoolController()


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` for NumPy work, with an item on each core."""
    with one_blas_thread():
        yield from read_ahead(partial(on_one_core, function), items, cores())


class _Thread(threading.local):
    has_one_core = False


_thread = _Thread()


def on_one_core(function: Callable[[Item], Result], item: Item) -> Result:
    """`function(item)`, for a caller whose other cores are in use already."""
    before, _thread.has_one_core = _thread.has_one_core, True
    try:
        return function(item)
    finally:
        _thread.has_one_core = before


def free_cores() -> int:
    """How many cores the calling thread may use."""
    return 1 if _thread.has_one_core else cores()


def by_rows(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, where each row is treated alone. The rows are shared among the cores, if those are free."""
    parts = min(free_cores(), len(arrays[0]))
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
    in_python: bool = False
    """Whether a pass runs mostly in the interpreter, where threads wait in turn. A large one gets processes."""
    gpu: bool = False
    """Whether each fit gets a GPU, if the cluster has any. With more fits than GPUs, they share them."""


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

        For a cluster or for work `in_python`, both are pickled, and may run twice for one item. They should hold only
        what all items share. In other passes, `function` runs in threads, and `then` in the caller's, as torch needs.
        """
        if work.scans is None:
            yield from map(then, map(function, items))
            return
        helpers = min(free_cores() - 1, len(items) - 1, work.scans // _SCANS_PER_HELPER, _MOST_HELPERS)
        with one_blas_thread():
            if work.in_python and helpers > 0:
                from parcelle.core.helpers import shared_map

                yield from shared_map(partial(on_one_core, lambda item: then(function(item))), items, helpers)
            else:  # A lone item can share out its own rows.
                yield from map(then, (threaded_map if len(items) > 1 else map)(function, items))

    def on_gpu(self, name: str, fit: Callable[[], Result]) -> Result:
        """`fit()`, on one of a cluster's GPUs if there is any, and otherwise here."""
        return fit()


LOCAL = Executor()
