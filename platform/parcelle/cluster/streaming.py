"""The Ray Data dataset that Ray Train shards among the workers. Each run through it is one pass of a few windows.

One run for all of training would wait for the workers most of the time, and Ray's executor then spins on a core.
So the first worker tells the dataset which windows come next, which also lets a run resume at any step.
"""

import math
import pickle
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray.data
from ray.exceptions import RayTaskError
from ray.train import DataConfig

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import read_ahead
from parcelle.training.feed import Arrays, Feed, Read, Share

_NAME = "features"


def _windows_per_pass(workers: int) -> int:
    return min(math.ceil(workers / 2), 8)


def datasets(mailbox: Any, workers: int) -> dict[str, Any]:
    """The trainer's arguments. A task reads a window, and gives a block of one row for each worker, in turn."""
    tasks = _windows_per_pass(workers)
    dataset = ray.data.from_items(list(range(tasks)), override_num_blocks=tasks)
    dataset.context.target_max_block_size = 1  # Blocks are then never joined.
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset = dataset.map_batches(
        partial(_read, mailbox, workers),
        batch_size=None,
        num_cpus=0,  # The workers may hold them all.
    )
    in_order = ray.data.ExecutionOptions(preserve_order=True)
    return {"datasets": {_NAME: dataset}, "dataset_config": DataConfig(execution_options=in_order)}


def _read(mailbox: Any, workers: int, batch: Arrays) -> Iterator[pa.Table]:
    for task in batch["item"].tolist():
        read = pickle.loads(ray.get(mailbox.order.remote(task)))
        for rank, share in enumerate(read.shares() if read else [None] * workers):
            yield pa.table({"share": pa.array([pickle.dumps((rank, share), 5)], pa.large_binary())})


def stream(feed: Feed, mailbox: Any, start: int) -> Iterator[Arrays]:
    """This worker's features for each step. Each pass is fetched while the one before is trained on."""
    rank, workers = ray.train.get_context().get_world_rank(), ray.train.get_context().get_world_size()
    shard, tasks = ray.train.get_dataset_shard(_NAME), _windows_per_pass(workers)

    def fetch(reads: list[Read]) -> list[Share]:
        if rank == 0:  # A pass starts only when all workers have asked for it.
            ray.get(mailbox.place.remote([pickle.dumps(each) for each in [*reads, *[None] * tasks][:tasks]]))
        dealt = _drain(shard)[: len(reads)]
        found = [(owner, each.atlas, each.window) for owner, each in dealt if each]
        if found != [(rank, read.atlas, read.window) for read in reads]:
            raise RuntimeError(f"Ray Data gave worker {rank} blocks that are not its own: {found}.")
        return [share for _, share in dealt]

    def shares() -> Iterator[Share]:
        remaining = feed.reads(start, workers)
        for fetched in read_ahead(fetch, iter(lambda: list(islice(remaining, tasks)), [])):
            while fetched:
                yield fetched.pop(0)

    return feed.steps(shares(), start, rank, workers)


def _drain(shard: ray.data.DataIterator) -> list[tuple[int, Share]]:
    try:
        blocks = shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        return [pickle.loads(row.as_buffer()) for block in blocks for row in block["share"]]
    except RayTaskError as error:
        cause: BaseException | None = error
        while cause and type(cause) is not ParcelleError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None
