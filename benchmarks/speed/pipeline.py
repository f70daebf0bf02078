"""`parcelle pretrain gmae` in steady state beside the bare loop: by default, on Ray, and with two workers.

Nothing is held out, so that all time goes to training steps. 60,000 scans of 200 regions need about 8 GB of disk.
"""

import multiprocessing
import os
import signal
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.speed.timing import ATLAS, Row, model_for, synthetic_features
from parcelle.core.process import environment, keep_freed_memory
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import load_config
from parcelle.training.engines import TorchEngine, local_device
from parcelle.training.loop import Report
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth

WARM_UP, SECONDS = 3, 15
RUNS = (
    *[("", "cluster.engine=auto")] * 3,
    (", on Ray", "cluster.engine=deepspeed"),
    (", two workers", "cluster.workers=2"),
)


def bare_rate(regions: int, batch_size: int) -> float:
    keep_freed_memory()
    config, device = load_config("gmae"), local_device()
    engine = TorchEngine(model_for(config, regions), config.train, device)
    engine.objective.encoder.bf16 = engine.bf16
    batch = GraphBatch.unpack(ATLAS, synthetic_features(regions, batch_size), device)
    for seconds in (1, SECONDS / 4):
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(5):
                losses = engine.step(batch, batch_size, 1e-3)
            losses["loss"].sum().item()  # A GPU has then caught up.
            steps += 5
    return steps * batch_size / (time.perf_counter() - start)


def pretrain_rate(config: str, corpus: Path, *settings: str) -> float:
    """Scans a second, in steady state."""
    keep_freed_memory()  # As the command does.
    reports: list[Report] = []

    def watch(report: Report) -> None:
        if not reports or reports[-1].time - reports[0].time < WARM_UP + SECONDS:
            reports.append(report)
            if report.time - reports[0].time >= WARM_UP + SECONDS:
                signal.raise_signal(signal.SIGINT)

    with suppress(KeyboardInterrupt):
        pretrain(config, corpus, f"timed{os.getpid()}", ["train.epochs=100000", *settings], watch)
    steady = [report for report in reports if report.time - reports[0].time >= WARM_UP]
    return (steady[-1].scans_seen - steady[0].scans_seen) / (steady[-1].time - steady[0].time)


def on_cores(cores: int, measure: Callable[..., float], *arguments: object) -> float:
    """In a new process, which with all that it starts gets that many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    for scans in options.scans:
        with tempfile.TemporaryDirectory() as name, environment({"PARCELLE_HOME": f"{name}/home"}):
            corpus = Path(name, "corpus")
            synth(corpus, scans, regions, volumes=50)
            common = ("gmae", corpus, "data.validation=0", f"train.batch_size={options.batch}")
            bare = [on_cores(2, bare_rate, regions, options.batch)]
            for suffix, setting in RUNS:
                whole = on_cores(2, pretrain_rate, *common, setting)
                bare.append(on_cores(2, bare_rate, regions, options.batch))
                title = f"`pretrain`, {scans:,} scans{suffix}"
                yield Row(title, "the bare loop", regions, whole, sum(bare[-2:]) / 2, "scans/s")
