"""A training step beside the same-sized model in sparse PyG, a large matrix product, and the hypergraph's step.

Our step starts from packed matrices, so it includes graphs, kernels and augmentation.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch

from benchmarks.speed.timing import ATLAS, Row, flops, median_ms, model_for, synthetic_features
from parcelle.graph.batch import Features, GraphBatch
from parcelle.graph.cpu import fast_products, onednn_is_better
from parcelle.models.catalogue import load_config
from parcelle.training.engines import TorchEngine, local_device

LARGE = {"cpu": 2048, "cuda": 8192}


def dense_step(name: str, features: Features, compiled: bool = False) -> Callable[[], object]:
    config, device = load_config(name, [f"train.compile={compiled}"]), local_device()
    scans, regions = features["present"].shape
    engine = TorchEngine(model_for(config, regions), config.train, device)
    engine.objective.encoder.bf16 = engine.bf16
    return lambda: engine.step(GraphBatch.unpack(ATLAS, features, device), scans, 1e-3)


def sparse_step(name: str, features: Features) -> Callable[[], object]:
    from benchmarks.speed.sparse_baseline import SparseModel, precompute

    config, device = load_config(name), local_device()
    model = SparseModel(config, features["present"].shape[1]).to(device)
    batch = precompute(GraphBatch.unpack(ATLAS, features, device), config)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = model(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    features, device = synthetic_features(regions, options.batch), local_device()
    size, dtype = LARGE[device.type], torch.bfloat16 if device.type == "cuda" else torch.float32
    large = torch.randn(size, size, dtype=dtype, device=device)
    for name in ("gmae", "gcl"):
        work = {each: dense_step(each, features, options.compile) for each in (name, f"h{name}")}
        work["matmul"] = lambda: large @ large
        if device.type == "cpu" and onednn_is_better():
            work["onednn"] = fast_products(device)(work["matmul"])
        if find_spec("torch_geometric"):
            work["pyg"] = sparse_step(name, features)
            if "onednn" in work:
                work["pyg_onednn"] = fast_products(device)(work["pyg"])
        took, title = median_ms(work, 11), f"{name.upper()} step"
        for key, beside in (("pyg", "sparse PyG"), ("pyg_onednn", "sparse PyG through oneDNN")):
            if key in took:
                yield Row(title, beside, regions, took[name], took[key])
        rate = flops(dense_step(name, features)) / took[name] / 1e6
        for key, beside in (("matmul", "a large `matmul`"), ("onednn", "the same through oneDNN")):
            if key in took:
                yield Row(title, beside, regions, rate, 2 * size**3 / took[key] / 1e6, "GFLOP/s")
        yield Row(f"H{title}", title, regions, took[f"h{name}"], took[name])
