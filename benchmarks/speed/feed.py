"""The scans a second that the feed gives each worker, with a step that does nothing.

Run from the repository's root, on an idle machine: python -m benchmarks.speed.feed [--regions N ...] [--on PLACE ...]
It times the epochs after the first, up to the batch on the device. Unpacking that into matrices is part of a step.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.timing import figure
from parcelle.cluster.session import PRIVATE_SETTINGS
from parcelle.core.process import environment, keep_freed_memory
from parcelle.core.storage import Location
from parcelle.models.catalogue import load_config
from parcelle.pretraining.stages import runner
from parcelle.training.checkpoints import Checkpoints
from parcelle.training.features import FeatureCache, Layout, Reader, record_type
from parcelle.training.feed import Feed
from parcelle.training.job import Job
from parcelle.training.loop import Callbacks
from parcelle.training.sampler import Pool, Sampler
from tests.support.servers import two_nodes

PLACES = {
    "process": ["cluster.engine=torch"],
    "one-node": ["cluster.engine=deepspeed", "cluster.workers=1"],
    "two-nodes": ["cluster.workers=2"],
}
SCANS = {100: 24_000, 400: 6_000, 1000: 2_048}
"""Enough for several windows."""


def random_cache(folder: Path, regions: int, scans: int) -> FeatureCache:
    layout = Layout.of(scans, regions)
    block = {
        "triangle": np.random.default_rng(0).random((layout.block, math.comb(regions, 2)), np.float32),
        "present": np.ones((layout.block, regions), bool),
    }
    cache = FeatureCache(Location.of(folder), layout, record_type(block))
    for number in range(layout.files):
        sizes = np.unique(layout.rows_in(number) // layout.block, return_counts=True)[1]
        cache.write(number, ({name: each[:size] for name, each in block.items()} for size in sizes))
    return cache


def rate(feed: Feed, reader: Reader, device: torch.device) -> float:
    scans, start = 0, 0.0
    with closing(feed.stream(reader, device, 0)) as stream:
        for step, features in enumerate(stream):
            if step < feed.sampler.steps_per_epoch:
                start = time.perf_counter()
            else:
                scans += len(features["present"])
    if device.type == "cuda":
        torch.cuda.synchronize()
    return scans / (time.perf_counter() - start)


def rates(place: str, feeds: list[Feed], scratch: Path) -> list[float]:
    """All in one start of the workers."""

    class Idle(Job):
        def run(self, device, stream, callbacks):  # type: ignore[no-untyped-def]
            kind = type(stream.args[0])
            return [rate(feed, kind(feed.caches), device) for feed in feeds]

    config = load_config("default", [*PLACES[place], "cluster.restarts=0"])
    with ExitStack() as stack:
        if place == "two-nodes":
            store = 2.2 * max(feed.caches["a"].size for feed in feeds)
            stack.enter_context(environment(stack.enter_context(two_nodes(scratch, int(store))).environment))
        job = Idle(config, {}, {}, feeds[0], Checkpoints(Location.of(scratch / "run")))
        return stack.enter_context(runner(config))(job, Callbacks())  # type: ignore[return-value]


def feeds_of(cache: FeatureCache, batch: int, epochs: int) -> Iterator[Feed]:
    layout = cache.layout
    pool = replace(Pool.of_strangers(layout.rows, 0), file=layout.file, windows=layout.windows)
    return map(partial(Feed, Sampler({"a": pool}, 0, batch, epochs), {"a": cache}), (False, True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, nargs="+", default=list(SCANS), choices=SCANS)
    parser.add_argument("--on", nargs="+", default=list(PLACES), choices=PLACES)
    parser.add_argument("--batch", type=int, default=128, help="scans in a step, over all workers")
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    keep_freed_memory()
    os.environ.update(PRIVATE_SETTINGS)
    print("| Where | Regions | Resident, scans/s | Streamed, scans/s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, environment({"PARCELLE_HOME": f"{name}/home"}):
        caches = [random_cache(Path(name, str(each)), each, SCANS[each]) for each in options.regions]
        feeds = [feed for cache in caches for feed in feeds_of(cache, options.batch, options.epochs)]
        for place in options.on:
            found = iter(rates(place, feeds, Path(name)))
            for regions in options.regions:
                print(f"| {place} | {regions} | {figure(next(found))} | {figure(next(found))} |", flush=True)


if __name__ == "__main__":
    main()
