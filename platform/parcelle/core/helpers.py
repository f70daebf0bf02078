"""Further processes on this machine, for work in which threads would wait for the interpreter.

loky starts them afresh, so unlike forked ones they inherit no thread's lock, and unlike `multiprocessing`'s they do not
run the user's script again. They talk through pipes.
"""

import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from logging.handlers import QueueHandler
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_AHEAD = 3
"""For each process, how many results may wait for the caller."""

_unpickled = cache(pickle.loads)
_said = SimpleQueue[logging.LogRecord]()


def shared_map(function: Callable[[Item], Result], items: Sequence[Item], helpers: int) -> Iterator[Result]:
    """`map`, in order, by the calling thread and by each of the helpers once it has started.

    An item that fails, for whatever reason, is done again here in its turn. So errors are raised as they would be
    without helpers, and a helper that dies or cannot start costs only time.
    """
    waiting, window = SimpleQueue[int | None](), _AHEAD * (helpers + 1)
    outcomes = {at: Future[Any]() for at in range(len(items))}

    def here(item: Item) -> tuple[Result, list[logging.LogRecord]]:
        return function(item), []

    def feed(pool: ProcessPoolExecutor, pickled: bytes) -> None:
        def in_helper(item: Item) -> Any:
            return pool.submit(_call, pickled, item).result()

        with suppress(Exception):
            pool.submit(_import, pickled).result()
            while (at := waiting.get()) is not None:
                _settle(outcomes[at], in_helper, items[at])

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # Some containers have no semaphores.
            pool = ProcessPoolExecutor(helpers, initializer=_start, initargs=(os.getpid(),), env=_ONE_THREAD)
            stack.callback(pool.shutdown, kill_workers=True)
            for pickled in [cloudpickle.dumps(function)] * helpers:
                threading.Thread(target=feed, args=(pool, pickled), daemon=True).start()
                stack.callback(waiting.put, None)
        for at in range(len(items)):
            for later in range(at + window - 1 if at else 0, min(at + window, len(items))):
                waiting.put(later)
            with suppress(Empty):
                while not outcomes[at].done() and (own := waiting.get_nowait()) is not None:
                    _settle(outcomes[own], here, items[own])
            failed = outcomes[at].exception()
            result, records = here(items[at]) if failed else outcomes[at].result()
            del outcomes[at]
            for record in records:
                logging.getLogger(record.name).handle(record)
            yield result


def _settle(outcome: Future[Any], work: Callable[[Any], Any], item: Any) -> None:
    try:
        outcome.set_result(work(item))
    except Exception as error:
        outcome.set_exception(error)


def _start(parent: int) -> None:
    """A helper leaves Ctrl-C and its warnings to its parent, and ends if that is killed."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("parcelle").addHandler(QueueHandler(_said))
    threading.Thread(target=end_with_parent, daemon=True).start()


def _import(function: bytes) -> None:
    _unpickled(function)


def _call(function: bytes, item: Any) -> tuple[Any, list[logging.LogRecord]]:
    return _unpickled(function)(item), [_said.get() for _ in range(_said.qsize())]
