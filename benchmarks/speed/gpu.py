"""All that needs a GPU, in one command: the CUDA tests, and then training in bf16 with DeepSpeed, as one table.

Run from the repository's root: python -m benchmarks.speed.gpu
Each config runs as it is and with train.compile=true, which on a GPU means CUDA graphs.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.pipeline import SECONDS, on_cores, pretrain_rate
from benchmarks.speed.timing import figure
from parcelle.core.parallel import cores
from parcelle.core.process import environment
from parcelle.models.catalogue import load_config
from parcelle.training.devices import cuda_fault
from parcelle.workflows.synth import synth

CONFIGS = ("large", "autoencoder-paper", "restorer")
ATLASES = {100: "schaefer100x7", 400: "schaefer400x7"}
AIMS = {("large", 100): "20,000 scans/s", ("autoencoder-paper", 100): "5 ms; the paper has 26.4"}


@contextmanager
def utilisation() -> Iterator[list[float]]:
    """Gives a list that is then filled: how busy the busiest GPU was, in percent, twice a second."""
    samples: list[float] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = [
        "nvidia-smi",
        "--query-gpu=index,utilization.gpu",
        "--format=csv,noheader,nounits",
        "--loop-ms=500",
    ]
    with tempfile.TemporaryFile("w+") as file, subprocess.Popen(query, stdout=file) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
            watcher.wait()
        file.seek(0)
        by_gpu = defaultdict(list)
        for index, busy in re.findall(r"^(\d+), (\d+)$", file.read(), re.MULTILINE):
            by_gpu[index].append(float(busy))
        samples += max(by_gpu.values(), key=sum, default=[])


def while_training(samples: list[float]) -> str:
    """The mean over the timed seconds, which are the last in which the GPU did anything."""
    timed = np.trim_zeros(np.array(samples), "b")[-2 * SECONDS :]
    return f"{timed.mean():.0f}%" if len(timed) else "–"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny run on the CPU, to check this command"
    )
    rehearsal = parser.parse_args().rehearse
    if not rehearsal and (fault := cuda_fault()):
        sys.exit(str(fault))
    tests = [sys.executable, "-m", "pytest", "-q", "-n0", "tests/training/test_fast_paths.py"]
    failed = not rehearsal and subprocess.run(tests, check=False).returncode
    common = ["cluster.engine=deepspeed", "cluster.workers=1", "train.precision=bf16", "train.patience=null"]
    common += ["cluster.device=cpu", "train.batch_size=8"] if rehearsal else ["cluster.device=gpu"]
    print(f"{'CPU' if rehearsal else torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(
        "| Config | Regions | Compiled | Scans/s | ms a step | GPU busy | Aim on an H100 |",
        "|---" * 7 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as name, environment({"PARCELLE_HOME": f"{name}/home"}):
        for regions, atlas in list(ATLASES.items())[: 1 if rehearsal else None]:
            synth(corpus := Path(name, atlas), 64 if rehearsal else 16_384, atlases=atlas, volumes=120)
            for config, compiled in product(CONFIGS, (False,) if rehearsal else (False, True)):
                settings = [*common, f"train.compile={compiled}"]
                with utilisation() as samples:
                    rate = on_cores(cores(), pretrain_rate, config, corpus, *settings)
                step = 1e3 * load_config(config, settings).train.batch_size / rate
                cells = (
                    regions,
                    compiled,
                    figure(rate),
                    figure(step),
                    while_training(samples),
                    AIMS.get((config, regions), ""),
                )
                print(f"| `{config}` |", *(f"{each} |" for each in cells), flush=True)
    sys.exit("The CUDA tests failed: see above." if failed else 0)


if __name__ == "__main__":
    main()
