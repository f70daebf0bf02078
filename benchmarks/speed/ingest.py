"""Time `parcelle ingest` on text scans of 200 volumes × 200 regions, and measure its peak memory.

python -m benchmarks.speed.ingest [--scans 1000 10000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from parcelle.core.parallel import cores
from parcelle.corpus.synthetic import Population

DISTINCT_FILES = 100


def write_scans(folder: Path, count: int) -> None:
    """C-PAC's form. Most files are hard links, to spare the disk; each is read and stored like any other."""
    population, header = Population(200, volumes=200), "\t".join(f"#{number + 1}" for number in range(200))
    folder.mkdir()
    files = [folder / f"Site_{number:07d}_rois_cc200.1D" for number in range(count)]
    for number, file in enumerate(files):
        if number < DISTINCT_FILES:
            np.savetxt(file, population.person(number)[1], "%.6f", "\t", header=header, comments="")
        else:
            file.hardlink_to(files[number % DISTINCT_FILES])


def measure(*arguments: object) -> str:
    """The time and peak memory of a parcelle command, start-up included."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "parcelle", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, nargs="+", default=[1_000, 10_000])
    for count in parser.parse_args().scans:
        with tempfile.TemporaryDirectory() as scratch:
            write_scans(Path(scratch, "scans"), count)
            cost = measure("ingest", Path(scratch, "scans"), "--out", Path(scratch, "corpus"))
        print(f"{count:,} scans on {cores()} cores: {cost}")


if __name__ == "__main__":
    main()
