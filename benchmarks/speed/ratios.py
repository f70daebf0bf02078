"""The speed ratios of training and of features, as one table. Those of commands are in `commands`.

Run from the repository's root, on an idle machine: python -m benchmarks.speed.ratios [PART ...] [--regions N ...]
`step`, `autoencoder` and `restorer` use a GPU if there is one, and need neither Ray, DeepSpeed nor MLflow.
"""

import argparse
from importlib import import_module

import torch

from parcelle.core.process import keep_freed_memory
from parcelle.training.engines import local_device

PARTS = ("step", "autoencoder", "restorer", "features", "pipeline")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.ratios", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--regions", type=int, nargs="+", default=[110, 200])
    parser.add_argument("--batch", type=int, default=32, help="scans in a step of `step` and `pipeline`")
    parser.add_argument("--scans", type=int, nargs="+", default=[60_000], help="corpora of `pipeline`")
    parser.add_argument("--compile", action="store_true", help="time our steps with train.compile=true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    keep_freed_memory()
    device = local_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Work | Beside | Regions | parcelle | The other | Ratio |\n|---|---|---|---|---|---|")
    for part in options.parts or PARTS:
        for regions in options.regions:
            for row in import_module(f"benchmarks.speed.{part}").rows(regions, options):
                print(row, flush=True)


if __name__ == "__main__":
    main()
