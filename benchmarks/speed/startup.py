"""What a user waits for before any work: quick commands beside importing torch, and `pretrain`'s first step.

With `--before CHECKOUT`, the first step is also timed in that earlier release.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.speed.timing import Row, median_ms

_names = count()


class Release:
    """Runs commands in a home of its own."""

    def __init__(self, folder: Path, checkout: str | None = None) -> None:
        self.corpus, self.settings = folder / "corpus", os.environ | {"PARCELLE_HOME": str(folder / "home")}
        self.settings |= {"PYTHONPATH": f"{checkout}/platform"} if checkout else {}

    def start(self, command: str) -> subprocess.Popen[str]:
        words = [sys.executable, "-m", "parcelle", *command.format(corpus=self.corpus).split()]
        return subprocess.Popen(
            words, env=self.settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def run(self, command: str, status: int = 0) -> None:
        said = (process := self.start(command)).communicate()[0]
        if process.returncode != status:
            sys.exit(said)

    def first_step_ms(self, settings: str = "") -> float:
        start = time.perf_counter()
        with self.start(f"pretrain default --data {{corpus}} --name run{next(_names)} {settings}") as process:
            next(line for line in process.stdout if line.startswith("step "))
            took = time.perf_counter() - start
            process.send_signal(signal.SIGINT)
            process.communicate()
        return 1e3 * took


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        ours, before = (
            Release(Path(name, "ours")),
            options.before and Release(Path(name, "before"), options.before),
        )
        for each in filter(None, (ours, before)):
            each.run(f"synth --scans 400 --regions {regions} --out {{corpus}}")
            each.first_step_ms()  # It fills the caches.
        work = {
            "`atlases`": partial(ours.run, "atlases"),
            "Refusing a mistyped key": partial(
                ours.run, "pretrain default --data x --name x train.epoch=1", 1
            ),
            "torch": partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True),
        }
        took = median_ms(work, 5)
        yield from (
            Row(title, "`import torch`", regions, took[title], took["torch"]) for title in list(work)[:2]
        )
        turns = [(ours, ""), (ours, "cluster.engine=deepspeed"), *[(before, "")] * bool(before)]
        rounds = [[release.first_step_ms(settings) for release, settings in turns] for _ in range(3)]
        own, *others = map(median, zip(*rounds, strict=True))
        for beside, other in zip(("the same on Ray", "the earlier release"), others, strict=False):
            yield Row("`pretrain` to its first step", beside, regions, own, other)
