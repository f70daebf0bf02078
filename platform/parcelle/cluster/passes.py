"""Passes over scans as Ray Data pipelines. What a cluster cannot do is left to this process."""

import logging
import os
import pickle
import socket
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from parcelle.cluster.session import has_cluster, ray_session
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LARGE_PASS, Pass, executor
from parcelle.core.process import environment, only_errors
from parcelle.core.storage import Location

logger = logging.getLogger(__name__)


@contextmanager
def passes_on_cluster() -> Iterator[None]:
    """Meanwhile, large passes run on the user's cluster, if there is one. The first of them connects to it."""
    with ExitStack() as stack:
        if has_cluster() and not _in_worker():
            stack.callback(executor.reset, executor.set(_Cluster(stack).run))
        yield


def _in_worker() -> bool:
    """A task that waited for a pipeline would hold the core that the pipeline needs."""
    if (ray := sys.modules.get("ray")) is None or not ray.is_initialized():
        return False
    with only_errors("ray.runtime_context"):
        return bool(ray.get_runtime_context().get_actor_id() or ray.get_runtime_context().get_task_id())


class _Unable(Exception):
    """A node lacks something that this machine has."""


@dataclass
class _Cluster:
    connections: ExitStack
    usable: bool = True

    def run(self, work: Pass, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if self.usable and work.scans >= LARGE_PASS and len(items) > 1:
            try:
                yield from self._run(work, function, items)
            except _Unable as reason:
                logger.warning("This machine does the rest of the reading by itself. %s", reason)
                self.usable = False

    def _run(self, work: Pass, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        try:
            self.connections.enter_context(ray_session())
        except ParcelleError as error:
            raise _Unable(error) from error
        done = Counter[str]()
        with _markers(work.writes) as markers:
            for node, result in _pipeline(
                function, (([*markers, *work.reads(each)], each) for each in items)
            ):
                if isinstance(result, _Unable):
                    raise _Unable(f"Node {node} {result}.")
                if isinstance(result, _Raised):
                    raise result.error
                done[node] += 1
                yield result
        shares = ", ".join(f"{count:,} on {node}" for node, count in sorted(done.items()))
        logger.info("%s, in parts: %s.", work.name, shares)


@dataclass(frozen=True)
class _Raised:
    """An error that users can cure goes back as a result, so that it comes in order and without Ray's wrapping."""

    error: Exception


@contextmanager
def _markers(folders: Sequence[Location]) -> Iterator[list[Location]]:
    """A folder of the same name on each node's own disk is not shared, so nodes look for a new file in it."""
    with ExitStack() as stack:
        # A corpus takes a file of this name for a leftover, should we be killed.
        markers = [folder / f"{uuid.uuid4().hex}.parquet" for folder in folders]
        for marker in markers:
            marker.write(b"")
            stack.callback(marker.remove)
        yield markers


def _pipeline(function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Ray repeats the tasks of a lost node, and waits while the results are not taken."""
    import ray.data
    from ray import cloudpickle

    rows = list(map(cloudpickle.dumps, tasks))
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    context = dataset.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    endpoints = {name: value for name, value in os.environ.items() if name.startswith("AWS_ENDPOINT_URL")}
    shared = [cloudpickle.dumps(function), endpoints]
    results = dataset.map_batches(_work, fn_args=shared, batch_size=None, batch_format="pyarrow", num_cpus=1)
    with only_errors("ray.data"):
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for row in batch.to_pylist():
                yield row["node"], pickle.loads(row["result"])


def _work(batch: pa.Table, function: bytes, endpoints: dict[str, str]) -> pa.Table:
    import ray

    # A node that has not been told of the user's own store would ask Amazon's for the bucket.
    with environment({name: os.environ.get(name, value) for name, value in endpoints.items()}):
        results = [
            pickle.dumps(_attempt(function, *pickle.loads(task))) for task in batch["item"].to_pylist()
        ]
    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:6]})"
    return pa.table({"node": [node] * len(results), "result": pa.array(results, pa.large_binary())})


_unpickled = lru_cache(maxsize=1)(pickle.loads)
"""A worker builds a pass's network once, not for each block."""


def _attempt(function: bytes, files: Sequence[Location | Path], item: Any) -> Any:
    for file in files:
        try:
            file.open().close()
        except (OSError, ParcelleError):
            return _Unable(f"cannot open {file}")
    try:
        return _unpickled(function)(item)
    except ImportError as error:
        return _Unable(f"lacks a package ({error})")
    except (ParcelleError, OSError) as error:
        return _Raised(error)
