"""What the benchmarks share: synthetic batches, and timing that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from parcelle.connectome.correlation import pack, pearson
from parcelle.corpus.synthetic import Population
from parcelle.graph.batch import Features
from parcelle.models.base import Objective
from parcelle.models.catalogue import build_objective
from parcelle.models.config import PretrainConfig

ATLAS = "synthetic"


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


@dataclass(frozen=True)
class Row:
    """A line of the table. Its ratio is above 1 where parcelle is the faster."""

    work: str
    beside: str
    regions: int
    ours: float
    theirs: float
    unit: str = "ms"
    """A time, or a rate that ends in `/s`."""

    def __str__(self) -> str:
        ratio = self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours
        ours, theirs = (f"{figure(value)} {self.unit}" for value in (self.ours, self.theirs))
        return f"| {self.work} | {self.beside} | {self.regions} | {ours} | {theirs} | {ratio:.2f}× |"


def synthetic_features(regions: int, scans: int) -> Features:
    population, rows = Population(regions), np.arange(scans)
    matrices, present = zip(*(pearson(population.person(number)[1]) for number in range(scans)), strict=True)
    plan = {"key": rows, "person": rows, "group": 0 * rows, "weight": np.ones(scans, np.float32)}
    return {"triangle": pack(np.array(matrices)).astype(np.float16), "present": np.array(present), **plan}


def model_for(config: PretrainConfig, regions: int) -> Objective:
    return build_objective(config, {ATLAS: {"mean": pearson(Population(regions).person(0)[1])[0]}})


def flops(work: Callable[[], object]) -> int:
    """Two for each multiplication in a matrix product. What fused attention computes twice counts once."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def median_ms(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each function's median time. They take turns, so that a slow spell hits them all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 2):
        for name, function in work.items():
            start = time.perf_counter()
            function()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(seconds[2:]) for name, seconds in times.items()}
