"""The executor that uses the user's Ray cluster: Ray Data for passes over scans, and Ray tasks for fits.

If a node lacks a file or a package that this machine has, this machine does the rest of the work.
"""

import logging
import os
import pickle
import socket
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from parcelle.cluster.session import has_cluster, ray_session
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LARGE_PASS, LOCAL, Executor, Item, Result, Work, in_background, on_one_core
from parcelle.core.process import environment, only_errors
from parcelle.core.storage import Location

logger = logging.getLogger(__name__)

Task = tuple[Sequence[Location | Path], Any]
"""The files that a node must be able to open, and the item."""


@contextmanager
def open_executor() -> Iterator[Executor]:
    """An executor on the user's cluster if there is one, and otherwise on this machine."""
    if not has_cluster():
        yield LOCAL
        return
    with ExitStack() as connections:
        executor = RayExecutor(connections)
        try:
            yield executor
        finally:
            executor.usable = False  # Scans that carry it may outlive the connection.


@dataclass(eq=False)
class RayExecutor(Executor):
    """It connects when it first has something to send."""

    connections: ExitStack
    usable: bool = True

    def __reduce__(self) -> tuple[type[Executor], tuple[()]]:
        """A copy that reaches a worker uses that worker's threads."""
        return Executor, ()

    def map(
        self,
        function: Callable[[Item], Any],
        items: Sequence[Item],
        work: Work,
        then: Callable[[Any], Any] = lambda result: result,
    ) -> Iterator[Any]:
        done = 0
        if self.usable and _worth_sending(work, len(items)):
            try:
                for result in self._send(lambda item: then(function(item)), items, work):
                    done += 1
                    yield result
            except _NodeLacks as reason:
                logger.warning("This machine does the rest of the work by itself. %s", reason)
                self.usable = False
        yield from super().map(function, items[done:], work, then)

    def on_gpu(self, name: str, fit: Callable[[], Result]) -> Result:
        if self.usable and not _in_worker():
            self.connections.enter_context(ray_session())
            from parcelle.cluster.resources import total

            if total("GPU"):
                (result,) = self.map(lambda _: fit(), [None], Work(name, gpu=True))
                return result
        return fit()

    def _send(self, function: Callable[[Any], Any], items: Sequence[Any], work: Work) -> Iterator[Any]:
        try:
            self.connections.enter_context(ray_session())
        except ParcelleError as error:
            if work.scans is None:
                raise  # Fits can take hours on one machine, so the user should decide.
            raise _NodeLacks(error) from error
        from ray import cloudpickle

        endpoints = {name: value for name, value in os.environ.items() if name.startswith("AWS_ENDPOINT_URL")}
        on_node = partial(_run_on_node, cloudpickle.dumps(partial(on_one_core, function)), endpoints)
        done = Counter[str]()
        with _markers(work.writes) as markers:
            tasks = [([*markers, *work.reads(item)], item) for item in items]
            for node, result in _run(on_node, tasks, work):
                if isinstance(result, _NodeLacks):
                    raise _NodeLacks(f"Node {node} {result}.")
                if isinstance(result, _Raised):
                    raise result.error
                done[node] += 1
                yield result
        shares = ", ".join(f"{count:,} on {node}" for node, count in sorted(done.items()))
        logger.log(logging.INFO if len(items) > 1 else logging.DEBUG, "%s, in parts: %s.", work.name, shares)


class _NodeLacks(Exception):
    """A node lacks something that this machine has."""


@dataclass(frozen=True)
class _Raised:
    """An error that users can cure goes back as a result, so that it comes in order and without Ray's wrapping."""

    error: Exception


def _worth_sending(work: Work, items: int) -> bool:
    if work.scans is None:
        return items > 0
    # A worker that waited for a pass would hold the core that the pass needs.
    return work.scans >= LARGE_PASS and items > 1 and not _in_worker()


def _in_worker() -> bool:
    if (ray := sys.modules.get("ray")) is None or not ray.is_initialized():
        return False
    with only_errors("ray.runtime_context"):
        return bool(ray.get_runtime_context().get_actor_id() or ray.get_runtime_context().get_task_id())


@contextmanager
def _markers(folders: Sequence[Location]) -> Iterator[list[Location]]:
    """A folder of the same name on each node's own disk is not shared, so nodes look for a new file in it."""
    with ExitStack() as stack:
        # If we are killed, a corpus removes a file with such a name as a leftover.
        markers = [folder / f"{uuid.uuid4().hex}.parquet" for folder in folders]
        for marker in markers:
            marker.write(b"")
            stack.callback(marker.remove)
        yield markers


def _run(on_node: Callable[[Task], Any], tasks: Sequence[Task], work: Work) -> Iterator[tuple[str, Any]]:
    """Ray would wait for ever, and in silence, for a core or a GPU that the cluster lacks or has lost."""
    from parcelle.cluster.resources import find_gpus, gpu_share, places_for, require_room

    needs = {"CPU": 1.0, "GPU": gpu_share(len(tasks))} if work.gpu and find_gpus() else {"CPU": 1.0}
    wait = partial(require_room, [needs], f"a {'GPU' if 'GPU' in needs else 'core'} ({work.name})")

    def wait_if_lost() -> None:
        if not places_for(needs):
            wait()

    if not _in_worker():  # A sweep's trials take turns, however long each is.
        wait()
    results = _as_tasks(on_node, tasks, needs) if work.scans is None else _as_dataset(on_node, tasks)
    return in_background(results, 1, wait_if_lost)


def _as_dataset(on_node: Callable[[Task], Any], tasks: Sequence[Task]) -> Iterator[tuple[str, Any]]:
    """Ray Data repeats the tasks of a lost node, and pauses while the results are not taken."""
    import ray.data
    from ray import cloudpickle

    dataset = ray.data.from_items(list(map(cloudpickle.dumps, tasks)), override_num_blocks=len(tasks))
    context = dataset.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    results = dataset.map_batches(
        _run_batch, fn_args=[on_node], batch_size=None, batch_format="pyarrow", num_cpus=1
    )
    with only_errors("ray.data"):
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from map(pickle.loads, batch["result"].to_pylist())


def _run_batch(batch: pa.Table, on_node: Callable[[Task], Any]) -> pa.Table:
    results = [pickle.dumps(on_node(pickle.loads(task))) for task in batch["item"].to_pylist()]
    return pa.table({"result": pa.array(results, pa.large_binary())})


def _as_tasks(
    on_node: Callable[[Task], Any], tasks: Sequence[Task], needs: dict[str, float]
) -> Iterator[tuple[str, Any]]:
    import ray

    from parcelle.cluster.resources import total
    from parcelle.training.devices import GPU_SHARE

    # In a sweep, a task would otherwise have to fit in what its trial has reserved.
    options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "DEFAULT"}
    if "GPU" in needs:
        options |= {"num_gpus": needs["GPU"], "runtime_env": {"env_vars": {GPU_SHARE: str(needs["GPU"])}}}
    elif total("GPU"):  # Ray shows them all to a task that reserved none.
        options["runtime_env"] = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
    remote, stored = ray.remote(**options)(lambda run, task: run(task)), ray.put(on_node)
    return map(ray.get, [remote.remote(stored, task) for task in tasks])


_unpickled = lru_cache(maxsize=1)(pickle.loads)
"""A worker builds a pass's network once, not for each block."""


def _run_on_node(function: bytes, endpoints: dict[str, str], task: Task) -> tuple[str, Any]:
    """The node's name, and the task's result."""
    import ray

    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:6]})"
    # A node that has not been told of the user's own store would ask Amazon's for the bucket.
    with environment({name: os.environ.get(name, value) for name, value in endpoints.items()}):
        files, item = task
        for file in files:
            try:
                file.open().close()
            except (OSError, ParcelleError):
                return node, _NodeLacks(f"cannot open {file}")
        try:
            return node, _unpickled(function)(item)
        except ImportError as error:
            return node, _NodeLacks(f"lacks a package ({error})")
        except (ParcelleError, OSError) as error:
            return node, _Raised(error)
