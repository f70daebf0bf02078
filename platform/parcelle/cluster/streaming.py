"""Ray Data reads the Parquet features, with a task for each file, and deals them out to the workers as Arrow blocks.

The first worker starts each dataset, since it knows the step that the run resumes from. Ray Data's own processes
import this module, so it imports no torch.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.exceptions import RayTaskError

from parcelle.core.errors import ParcelleError
from parcelle.training.features import FeatureCache, Gather, Read, Reader, Records

_TASKS_PER_WORKER = 4
"""At once, if the cluster has as many cores. About this many keep up with a fast GPU."""
_FILES_PER_DATASET = 2_000
"""A dataset's tasks are all listed when it starts, so a long run has one dataset after another."""


class RayReader(Reader):
    """Every worker must call its methods in the same order."""

    def __init__(self, caches: Mapping[str, FeatureCache]) -> None:
        import ray.train

        super().__init__(caches)
        context = ray.train.get_context()
        self.rank, self.workers = context.get_world_rank(), context.get_world_size()

    def room(self) -> float:
        """Half of this node's object store, where its workers share one copy."""
        here = ray.get_runtime_context().get_node_id()
        (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
        return node["Resources"].get("object_store_memory", 0) / 2

    def resident(self, atlas: str, opened: ExitStack) -> Gather:
        return self.in_memory(atlas)

    def files(self, atlas: str) -> Iterator[Records]:
        cache, blocks = self.caches[atlas], None
        if self.rank == 0:
            reads = [Read(atlas, at, [cache.layout.rows_in(at)]) for at in range(cache.layout.files)]
            with _our_errors():
                blocks = self._dataset(reads).materialize().to_arrow_refs()
        return (_records(ray.get(block), cache) for block in _broadcast(blocks))

    def shares(self, reads: Iterator[Read]) -> Iterator[Records]:
        while some := list(islice(reads, _FILES_PER_DATASET)):
            shards = None
            if self.rank == 0:
                dataset = self._dataset(some, streamed=True)
                shards = dataset.streaming_split(self.workers, equal=True)
            shard = _broadcast(shards)[self.rank]
            with _our_errors():
                blocks = shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=1)
                for read, block in zip(some, blocks, strict=True):
                    if (found := (block["worker"][0].as_py(), block["file"][0].as_py())) != (
                        self.rank,
                        read.file,
                    ):
                        raise RuntimeError(
                            f"Ray Data gave worker {self.rank} a block that is not its own: {found}."
                        )
                    yield _records(block, self.caches[read.atlas])

    def _dataset(self, reads: Sequence[Read], streamed: bool = False) -> ray.data.Dataset:
        """For each read, a block for each worker. A block has one row, so an equal split deals them out in turn."""
        dataset = ray.data.from_blocks(
            [
                pa.table({"atlas": [each.atlas], "file": [each.file], "rows": [list(each.rows)]})
                for each in reads
            ]
        )
        tasks = int(np.clip(ray.cluster_resources().get("CPU", 0), 2, _TASKS_PER_WORKER * self.workers))
        context = dataset.context
        context.execution_options.preserve_order = True
        context.target_max_block_size = 1  # Blocks are then never joined.
        context.enable_progress_bars = context.print_on_execution_start = False
        if streamed:
            file = max(each.size / each.layout.files for each in self.caches.values())
            limits = ray.data.ExecutionResources.for_limits(object_store_memory=4 * tasks * file)
            context.execution_options.resource_limits = limits
            context.custom_execution_callback_classes = [_Pause]
        return dataset.map_batches(
            _read,
            fn_args=[self.caches],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(tasks),
            num_cpus=0,  # The workers may hold them all.
        )


class _Pause(ExecutionCallback):
    """While the workers have all that they need, Ray Data's scheduler would spin on a core."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(0.03)


def _read(reads: pa.Table, caches: Mapping[str, FeatureCache]) -> Iterator[pa.Table]:
    for read in reads.to_pylist():
        shares = [np.array(rows, int) for rows in read["rows"]]
        needed = np.unique(np.concatenate(shares))
        records = caches[read["atlas"]].read(read["file"], needed)
        for worker, rows in enumerate(shares):
            own = records if len(rows) == len(needed) else records[np.searchsorted(needed, rows)]
            column = pa.LargeListArray.from_arrays([0, own.size], pa.array(own.ravel()))
            yield pa.table({"worker": [worker], "file": [read["file"]], "records": column})


def _records(block: pa.Table, cache: FeatureCache) -> Records:
    """A view of the object store, not a copy."""
    return block["records"][0].values.to_numpy().reshape(-1, cache.record.itemsize)


def _broadcast(value: Any) -> Any:
    from ray.train.collective import broadcast_from_rank_zero

    return broadcast_from_rank_zero(value)


@contextmanager
def _our_errors() -> Iterator[None]:
    """Raise a reading task's `ParcelleError` without Ray's wrapping."""
    try:
        yield
    except RayTaskError as error:
        cause: BaseException | None = error
        while cause and (isinstance(cause, RayTaskError) or not isinstance(cause, ParcelleError)):
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None
