"""The diffusion paper's Table 2 for our models: parameters, FLOPs and inference time for one scan.

Run from the repository's root: python -m benchmarks.speed.model_costs
FLOPs count matrix products, kernels included, as two for each multiplication.
"""

from functools import partial

import torch

from benchmarks.speed.timing import ATLAS, flops, median_ms, model_for, synthetic_features
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import load_config

REGIONS = 100
MODELS = (
    "braingfm",
    "brain-hypergfm",
    "gdt",
    "braingfm-diff",
    "brain-hypergfm-diff",
    "gdt-diff",
    "default",
    "transformer",
    "large",
)


def main() -> None:
    batch = GraphBatch.unpack(ATLAS, synthetic_features(REGIONS, 1))
    models = {name: model_for(load_config(name), REGIONS) for name in MODELS}
    with torch.no_grad():
        took = median_ms({name: partial(model.encoder.embed, batch) for name, model in models.items()}, 100)
    print(
        "| Config | Parameters | Inference MFLOPs | Inference ms | Training MFLOPs |\n|---|---|---|---|---|"
    )
    for name, model in models.items():
        inference = flops(partial(model.encoder.embed, batch))
        training = flops(lambda model=model: model(batch)["loss"].sum().backward())
        size = sum(each.numel() for each in model.parameters())
        print(f"| `{name}` | {size:,} | {inference / 1e6:.0f} | {took[name]:.2f} | {training / 1e6:.0f} |")


if __name__ == "__main__":
    main()
