"""Every command's time and memory on 6,000 and then 60,000 synthetic scans of 100 regions.

Run from the repository's root: python -m benchmarks.speed.scale [COMMAND ...] [--cluster]
It needs about 8 GB of disk for the larger size, in a temporary folder.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from parcelle.cluster.session import PRIVATE_SETTINGS
from parcelle.corpus.synthetic import Population
from tests.support.servers import two_nodes

VOLUMES, DISTINCT_FILES = 120, 100
COMMANDS = {
    "ingest": "ingest {own}/files/scans.csv --out {own}/ingested",
    "inspect": "inspect {own}/corpus",
    "pretrain": "pretrain default --data {own}/corpus --name scale train.epochs=1 cluster.workers=2",
    "pretrain-here": "pretrain default --data {own}/corpus --name here train.epochs=1 cluster.engine=torch",
    "embed": "embed {root}/tuned/model --data {own}/corpus --out {own}/embeddings.parquet",
    "predict": "predict {root}/tuned/model --data {own}/corpus --out {own}/predictions.parquet",
}
_SYNTH = f"synth --regions 100 --volumes {VOLUMES}"
_SMALL_MODEL = (
    _SYNTH + " --scans 200 --seed 1 --out {root}/small",
    "pretrain default --data {root}/small --name small train.epochs=1 cluster.engine=torch",
    "finetune synthetic --model small --data {root}/small --out {root}/tuned folds.repeats=1",
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the driver and Ray's workers."""
    driver_mb: float
    worker_mb: float
    """The peak resident size of the largest."""


def workers_of(roots: Sequence[psutil.Process]) -> Iterator[psutil.Process]:
    for root in roots:
        for process in root.children(recursive=True):
            with suppress(psutil.Error):
                if (title := " ".join(process.cmdline())).startswith("ray::") and "Agent" not in title:
                    yield process


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def measure(command: str, clusters: Sequence[psutil.Process] = (), **places: Path) -> Cost:
    words = [word.format(**places) for word in command.split()]
    before, start = {each: cpu_seconds(each) for each in workers_of(clusters)}, time.perf_counter()
    # Pretraining gets a new home, so that it finds nothing cached.
    home = (
        {"PARCELLE_HOME": tempfile.mkdtemp(dir=places["own"])}
        if words[0] == "pretrain" and "own" in places
        else {}
    )
    driver = psutil.Popen(
        [sys.executable, "-m", "parcelle", *words], stdout=sys.stderr, env=os.environ | home
    )
    used, peaks = {}, [0, 0]
    while driver.poll() is None:
        with suppress(psutil.Error):
            for kind, process in [(0, driver), *((1, each) for each in workers_of([driver, *clusters]))]:
                peaks[kind] = max(peaks[kind], process.memory_info().rss)
                used[process] = cpu_seconds(process) - before.get(process, 0)
        time.sleep(0.25)
    if driver.returncode:
        raise SystemExit(driver.returncode)
    cost = Cost(time.perf_counter() - start, sum(used.values()), peaks[0] / 1e6, peaks[1] / 1e6)
    print(*words[:1], cost, file=sys.stderr)
    return cost


def write_files(folder: Path, count: int) -> None:
    """Most are hard links, to spare the disk. Each is read and stored like any other."""
    folder.mkdir()
    for number in range(count):
        if number < DISTINCT_FILES:
            np.save(folder / f"{number}.npy", Population(100, volumes=VOLUMES).person(number)[1])
        else:
            (folder / f"{number}.npy").hardlink_to(folder / f"{number % DISTINCT_FILES}.npy")
    rows = (f"{number}.npy,p{number},mine\n" for number in range(count))
    (folder / "scans.csv").write_text("path,subject,atlas\n" + "".join(rows))


@contextmanager
def cluster(folder: Path) -> Iterator[psutil.Process]:
    """A head and a second node of one core each, on loopback, which commands use meanwhile."""
    os.environ.update(PRIVATE_SETTINGS)
    with two_nodes(folder) as started:
        os.environ.update(started.environment)
        yield started.process


def run(scans: int, names: Sequence[str], root: Path, clusters: Sequence[psutil.Process]) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory(dir=root) as name:
        found, own = {}, Path(name)
        if "ingest" in names:
            write_files(own / "files", scans)
        if set(names) - {"ingest"}:
            found["synth"] = measure(f"{_SYNTH} --scans {scans} --out {{own}}/corpus", own=own)
        return found | {each: measure(COMMANDS[each], clusters, root=root, own=own) for each in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commands", nargs="*", metavar="COMMAND", help=f"of {', '.join(COMMANDS)} (default: all)"
    )
    parser.add_argument("--scans", type=int, nargs=2, default=(6_000, 60_000))
    parser.add_argument("--cluster", action="store_true", help="on a head and a second node of one core each")
    options = parser.parse_args()
    names = options.commands or list(COMMANDS)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["PARCELLE_HOME"] = str(root / "home")
        for command in _SMALL_MODEL if {"embed", "predict"} & set(names) else ():
            measure(command, root=root)
        clusters = [stack.enter_context(cluster(root))] if options.cluster else []
        small, large = (run(scans, names, root, clusters) for scans in options.scans)
    print("| Command | Seconds | CPU seconds | Driver MB | Worker MB |\n|---|---|---|---|---|")
    for name in small:
        pairs = zip(small[name], large[name], strict=True)
        print(f"| `{name}` |", *(f"{a:.0f} → {b:.0f} ({b / a:.2f}×) |" if a else "– |" for a, b in pairs))


if __name__ == "__main__":
    main()
