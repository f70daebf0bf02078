"""What the benchmarks share: synthetic batches, and timing that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

from parcelle.batch import Features
from parcelle.config.pretrain import PretrainConfig
from parcelle.connectome.correlation import pack, pearson
from parcelle.data.synthetic import Population
from parcelle.objectives import build_objective
from parcelle.objectives.objective import Objective

ATLAS = "synthetic"


def synthetic_features(regions: int, scans: int) -> Features:
    population, rows = Population(regions), np.arange(scans)
    matrices, present = zip(*(pearson(population.person(number)[1]) for number in range(scans)), strict=True)
    plan = {"key": rows, "person": rows, "group": 0 * rows, "weight": np.ones(scans, np.float32)}
    return {"triangle": pack(np.array(matrices)).astype(np.float16), "present": np.array(present), **plan}


def model_for(config: PretrainConfig, regions: int) -> Objective:
    return build_objective(config, {ATLAS: {"mean": pearson(Population(regions).person(0)[1])[0]}})


def median_seconds(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each function's median time. They take turns, so that a slow spell hits them all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 2):
        for name, function in work.items():
            start = time.perf_counter()
            function()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[2:]) for name, seconds in times.items()}
