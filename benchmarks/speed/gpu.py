"""All that needs a GPU, in one command: the CUDA tests, and then training in bf16 with DeepSpeed, as one table.

Run from the repository's root: python -m benchmarks.speed.gpu
Each config runs as it is and with train.compile=true, which on a GPU means CUDA graphs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.speed.pipeline import on_cores, pretrain_rate
from benchmarks.speed.timing import figure
from parcelle.core.parallel import cores
from parcelle.core.process import environment
from parcelle.models.catalogue import load_config
from parcelle.training.devices import cuda_fault
from parcelle.workflows.synth import synth

AIMS = {"large": "20,000 scans/s", "autoencoder-paper": "5 ms; the paper has 26.4"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny run on the CPU, to check this command"
    )
    rehearsal = parser.parse_args().rehearse
    if not rehearsal and (fault := cuda_fault()):
        sys.exit(fault)
    tests = [sys.executable, "-m", "pytest", "-q", "-n0", "tests/training/test_fast_paths.py"]
    failed = not rehearsal and subprocess.run(tests, check=False).returncode
    common = ["cluster.engine=deepspeed", "cluster.workers=1", "train.precision=bf16", "train.patience=null"]
    common += ["cluster.device=cpu", "train.batch_size=8"] if rehearsal else ["cluster.device=gpu"]
    print(f"{'CPU' if rehearsal else torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Config | Compiled | Scans/s | ms a step | Aim on an H100 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, environment({"PARCELLE_HOME": f"{name}/home"}):
        synth(
            corpus := Path(name, "corpus"), 64 if rehearsal else 16_384, atlases="schaefer100x7", volumes=120
        )
        for config, aim in AIMS.items():
            for compiled in (False,) if rehearsal else (False, True):
                settings = [*common, f"train.compile={compiled}"]
                rate = on_cores(cores(), pretrain_rate, config, corpus, *settings)
                step = 1e3 * load_config(config, settings).train.batch_size / rate
                print(f"| `{config}` | {compiled} | {figure(rate)} | {figure(step)} | {aim} |", flush=True)
    sys.exit("The CUDA tests failed: see above." if failed else 0)


if __name__ == "__main__":
    main()
