"""The autoencoder's step beside the literal equations, and gradients beside BrainSpace.

python -m benchmarks.geometry_speed [--regions N ...] [--threads N] [--device cuda]
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from parcelle.batch import GraphBatch
from parcelle.config.pretrain import load_config
from parcelle.connectome.correlation import pack, pearson
from parcelle.connectome.gradients import gradients
from parcelle.data.synthetic import Population
from parcelle.objectives import build_objective
from tests.models import literal_autoencoder


def seconds(ours: Callable[[], object], baseline: Callable[[], object], rounds: int) -> tuple[float, float]:
    """Median times. The two take turns, so that a busy machine slows both."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for function, kept in zip((ours, baseline), times, strict=True):
            function()
            start = time.perf_counter()
            function()
            kept.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def matrices(regions: int, count: int) -> np.ndarray:
    population = Population(regions)
    series = (population.person(number)[1] for number in range(2 * count))
    return np.stack([matrix for matrix, present in map(pearson, series) if present.all()][:count], dtype="f4")


def autoencoder_step(regions: int = 64, device: str = "cpu", rounds: int = 9) -> tuple[float, float]:
    """Seconds for a step of `autoencoder-paper` (dropout, backward and Adam too): ours, and the literal."""
    config = load_config("autoencoder-paper")
    settings, scans = config.autoencoder, config.train.batch_size
    whole, present = matrices(regions, scans), np.ones((scans, regions), bool)
    nodes = gradients(whole, present, settings.gradients)
    features = {
        "triangle": pack(whole),
        "present": present,
        "nodes": nodes / nodes.std(),
        "key": np.arange(scans),
    }
    batch = GraphBatch.unpack("atlas", features, device)

    def stepper(loss: Callable[[torch.nn.Module], torch.Tensor]) -> Callable[[], None]:
        fitted = {"atlas": {"template": nodes[0], "node_scale": np.ones(settings.gradients)}}
        model = build_objective(config, fitted).to(device).train()
        optimiser = torch.optim.Adam(model.parameters(), config.train.learning_rate, fused=True)

        def step() -> None:
            optimiser.zero_grad()
            loss(model).mean().backward()
            optimiser.step()
            if device == "cuda":
                torch.cuda.synchronize()

        return step

    return seconds(
        stepper(lambda model: model(batch)["loss"]),
        stepper(lambda model: literal_autoencoder.losses(model, batch, settings.dropout)),
        rounds,
    )


def aligned_gradients(regions: int, scans: int = 16, rounds: int = 5) -> tuple[float, float]:
    """Seconds a scan for ten gradients aligned to a template, on one thread: ours, and BrainSpace."""
    from brainspace.gradient import GradientMaps

    whole, present = matrices(regions, scans), np.ones((scans, regions), bool)
    template = gradients(whole.mean(axis=0)[None], present[:1], 10)[0]

    def brainspace() -> None:
        for matrix in whole:
            maps = GradientMaps(
                10, approach="dm", kernel="normalized_angle", alignment="procrustes", random_state=0
            )
            maps.fit(matrix, sparsity=0.8, reference=template, n_iter=1)

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        ours, theirs = seconds(lambda: gradients(whole, present, 10, template), brainspace, rounds)
    return ours / scans, theirs / scans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--regions", type=int, nargs="+", default=[64, 110, 200])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| Work | Regions | parcelle | Baseline | Ratio |\n|---|---|---|---|---|")
    for work, measure in (
        (
            "Step, beside the literal equations",
            lambda regions: autoencoder_step(regions, arguments.device, arguments.rounds),
        ),
        ("Gradients, beside BrainSpace", aligned_gradients),
    ):
        for regions in arguments.regions:
            ours, baseline = measure(regions)
            print(
                f"| {work} | {regions} | {ours * 1e3:.3g} ms | {baseline * 1e3:.4g} ms | {baseline / ours:.1f}× |"
            )


if __name__ == "__main__":
    main()
