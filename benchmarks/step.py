"""A training step beside the same-sized model in sparse PyG, and the hypergraph's beside the graph's.

Run from the repository's root: python -m benchmarks.step
Our step starts from packed matrices, so it includes graphs, kernels and augmentation.
"""

import argparse
from collections.abc import Callable

import torch

from benchmarks.sparse_baseline import SparseModel, precompute
from benchmarks.timing import ATLAS, median_seconds, model_for, synthetic_features
from parcelle.batch import Features, GraphBatch
from parcelle.config.pretrain import load_config
from parcelle.training.engines import TorchEngine, local_device

BATCH = 32


def dense_step(name: str, features: Features) -> tuple[Callable[[], object], torch.nn.Module]:
    config, device = load_config(name), local_device()
    model = model_for(config, features["present"].shape[1])
    engine = TorchEngine(model, config.train, device)
    return lambda: engine.step(GraphBatch.unpack(ATLAS, features, device), BATCH, 1e-3), model


def sparse_step(name: str, features: Features) -> tuple[Callable[[], object], torch.nn.Module]:
    config, device = load_config(name), local_device()
    model = SparseModel(config, features["present"].shape[1]).to(device)
    batch = precompute(GraphBatch.unpack(ATLAS, features, device), config)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step, model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    print(f"{local_device()}, {torch.get_num_threads()} threads, fp32, batch {BATCH}, median of {rounds}\n")
    print(
        "| Objective | Regions | Parameters, ours / PyG | Ours, ms | PyG, ms | Speed-up | Hypergraph / graph |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in ("gmae", "gcl"):
        for regions in (110, 200):
            features = synthetic_features(regions, BATCH)
            (ours, dense), (theirs, sparse) = dense_step(name, features), sparse_step(name, features)
            work = {"ours": ours, "hypergraph": dense_step(f"h{name}", features)[0], "pyg": theirs}
            took = median_seconds(work, rounds)
            sizes = " / ".join(
                f"{sum(each.numel() for each in model.parameters()):,}" for model in (dense, sparse)
            )
            print(
                f"| {name.upper()} | {regions} | {sizes} | {took['ours'] * 1e3:.0f} | {took['pyg'] * 1e3:.0f} | "
                f"{took['pyg'] / took['ours']:.2f}× | {took['hypergraph'] / took['ours']:.2f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
