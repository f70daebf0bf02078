"""Ray Data streams each worker's share of the plan from Parquet, in one pass for the whole run."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.exceptions import RayTaskError

from parcelle.data.features import FeatureCache
from parcelle.errors import ParcelleError
from parcelle.training.feed import Feed, Request, read_requests

# A pass costs a moment to start, and its requests are held in memory: this bounds both.
_READS_PER_PASS = 512
_BYTES_AHEAD = 128_000_000


def _read_block(caches: dict[str, FeatureCache], requests: list[Request]) -> list[pa.Table]:
    """A row per step, whose features stay one packed value each."""
    steps = read_requests(caches, requests)
    columns = {
        name: pa.array([step[name].tobytes() for step in steps], pa.large_binary()) for name in steps[0]
    }
    return [pa.table(columns)]


class _PlanSource(ray.data.Datasource):
    def __init__(self, feed: Feed, reads: list[list[Request]]) -> None:
        super().__init__()
        self._caches, self._reads = dict(feed.caches), reads

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: object, **__: object) -> list[ray.data.ReadTask]:
        return [
            ray.data.ReadTask(
                partial(_read_block, self._caches, requests),
                BlockMetadata(num_rows=len(requests), size_bytes=None, input_files=None, exec_stats=None),
            )
            for requests in self._reads
        ]


def stream(feed: Feed, rank: int, workers: int, start: int) -> Iterator[dict[str, np.ndarray]]:
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=_BYTES_AHEAD
    )
    context.enable_progress_bars = context.print_on_execution_start = False
    remaining = feed.reads(start, rank, workers)
    while reads := list(islice(remaining, _READS_PER_PASS)):
        # Reads reserve no CPU, since the workers may hold them all.
        dataset = ray.data.read_datasource(
            _PlanSource(feed, reads),
            num_cpus=0,
            compute=ray.data.TaskPoolStrategy(size=1),
            override_num_blocks=len(reads),
        )
        atlases = (atlas for requests in reads for atlas, _ in requests)
        try:
            for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=1):
                for row in range(len(block)):
                    yield {
                        name: np.frombuffer(block[name][row].as_buffer(), like.dtype).reshape(
                            -1, *like.shape[1:]
                        )
                        for name, like in feed.examples[next(atlases)].items()
                    }
        except RayTaskError as error:
            cause: BaseException | None = error.cause
            while cause and not isinstance(cause, ParcelleError):
                cause = cause.__cause__
            raise (ParcelleError(*cause.args) if cause else error) from None
