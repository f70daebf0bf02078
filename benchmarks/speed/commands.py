"""Every command, as a process and as a call in a running Python, beside its peer or a floor.

Both sides start from nothing cached, and take turns. The rows that lose a user the most time come first.
"""

import contextlib
import io
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

import parcelle
from benchmarks.speed.peers import FOLDS
from benchmarks.speed.serving import over_rest
from benchmarks.speed.timing import figure
from parcelle.cli.main import main
from parcelle.core.parallel import cores
from parcelle.core.process import environment
from parcelle.core.storage import home


@dataclass(frozen=True)
class Input:
    people: int
    design: dict[str, object]
    matrices: bool = False


INPUTS = {
    "40 × 268": Input(40, {"atlases": ["shen268"]}),
    "40 × 1,000, matrices": Input(40, {"atlases": ["schaefer1000x7"]}, matrices=True),
    "40 × five atlases": Input(40, {"atlases": ["aal", "cc200", "ho", "schaefer100x7", "tt"]}),
    "5,000 × 64": Input(5_000, {"regions": 64}),
}
PEERS = {
    "store": "NumPy: read, correlate, save",
    "fit_tangent": "nilearn: tangent features",
    "cross_validate": "nilearn and scikit-learn",
    "apply": "their fitted pipeline",
    "torch_floor": "`import torch`",
}
ON_EACH_INPUT = {
    "ingest {root}/lab-files/scans.csv --out {out}": ("store", "lab-files"),
    "inspect {root}/lab": ("fit_tangent", "lab-files"),
    "pretrain default --data {root}/lab --name {name}": ("fit_tangent", "lab-files"),
    "finetune synthetic --model base --data {root}/lab --out {out}": ("cross_validate", "lab-files"),
    "embed base --data {root}/new --out {out}.parquet": ("apply", "new-files"),
    "predict {root}/tuned/model --data {root}/new --out {out}.csv": ("apply", "new-files"),
    "evaluate {root}/tuned/model --data {root}/new --out {out}": ("apply", "new-files"),
    "calibrate {root}/tuned/model --data {root}/new --out {out}": ("apply", "new-files"),
}
"""Each command's peer, and the files that the peer reads."""
_QUICK = "train.epochs=1 autoencoder.diffusion.epochs=1"
ONCE = (
    "atlases",
    "synth --scans 40 --atlas shen268 --out {out}",
    "models list",
    "models show base",
    "models export base {out} --as-patient-data",
    "analyze coder --data {root}/lab --out {out}",
    "generate coder --count 40 --out {out} --as-patient-data",
    "benchmark synthetic --model base --out {out}",
    "sweep kernel --data {root}/others --out {out} --name {name} train.epochs=1 seeds=[0]",
    "doctor",
    "demo --out {out}",
)
"""These have no counterpart, and run on the first input alone."""
_numbers = count()


@dataclass(frozen=True)
class Timing:
    work: str
    on: str
    beside: str
    process: tuple[float, float] | None
    call: tuple[float, float | None]
    """Seconds: ours, then the other's."""

    @property
    def lost(self) -> float:
        ours, theirs = self.process or self.call
        return ours - (theirs or 0)

    def __str__(self) -> str:
        cells = [self.work, self.on, self.beside]
        for ours, theirs in (self.process or (None, None), self.call):
            both = " / ".join(figure(each) for each in (ours, theirs) if each)
            cells.append(f"{both} ({theirs / ours:.2f}×)" if ours and theirs else both)
        return f"| {' | '.join(cells)} |"


def seconds(work: Callable[[], object]) -> float:
    for kept in ("cache", "benchmarks"):
        shutil.rmtree(home() / kept, ignore_errors=True)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def python(*words: object) -> str:
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def call(words: list[str]) -> None:
    """The command's Python function, in this process, where all is imported already."""
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        status = main(words)
    if status:
        sys.exit(said.getvalue())


@cache
def time_peer(peer: str, files: Path) -> tuple[float, float]:
    """The seconds of its start and of its work. Commands that follow each other share them."""
    start = time.perf_counter()
    work = float(python("-m", "benchmarks.speed.peers", peer, files).split()[-1])
    return time.perf_counter() - start - work, work * (FOLDS / cores() if peer == "cross_validate" else 1)


def compare(command: str, on: str, root: Path, peer: str, files: str = "") -> Timing:
    def words() -> list[str]:
        name = f"timed{next(_numbers)}"
        return [word.format(root=root, out=root / name, name=name) for word in command.split()]

    process = seconds(lambda: python("-m", "parcelle", *words()))
    start_up, work = time_peer(peer, root / files)
    called = seconds(lambda: call(words()))
    title = f"`{' '.join(command.split()[: 1 + command.startswith('models')])}`"
    found = Timing(title, on, PEERS[peer], (process, start_up + work), (called, work if files else None))
    print(found, file=sys.stderr)
    return found


def write_files(corpus: parcelle.Corpus, folder: Path, matrices: bool) -> None:
    """Dead regions get noise, since nilearn does not take them."""
    folder.mkdir()
    table, random = corpus.scans, np.random.default_rng(0)
    for row, scan in enumerate(table["scan"]):
        series = corpus.series(scan).astype("f4")
        series += random.normal(size=series.shape) * ~series.any(axis=0)
        np.save(folder / f"{row}.npy", np.corrcoef(series.T).astype("f4") if matrices else series)
    columns = table[["subject", "atlas", "site", "diagnosis", "age", "sex"]]
    columns.assign(path=pd.RangeIndex(len(table)).astype(str) + ".npy").to_csv(
        folder / "scans.csv", index=False
    )


def prepare(root: Path, given: Input) -> None:
    """A model that has met nobody, a lab to fine-tune it in, and as many new people."""
    others = parcelle.synth(root / "others", 40, seed=7, **given.design)
    parcelle.pretrain("default", others, "base", ["train.epochs=1"])
    for seed, name in enumerate(("lab", "new"), 1):
        made = parcelle.synth(root / f"{name}-made", given.people, effect=2, seed=seed, **given.design)
        write_files(made, root / f"{name}-files", given.matrices)
        parcelle.ingest(root / f"{name}-files" / "scans.csv", root / name)
    parcelle.finetune("synthetic", "base", root / "lab", root / "tuned", ["folds.repeats=1"], name="tuned")


def timings(inputs: Mapping[str, Input], once: bool) -> Iterator[Timing]:
    for place, (on, given) in enumerate(inputs.items()):
        with tempfile.TemporaryDirectory() as name, environment({"PARCELLE_HOME": f"{name}/home"}):
            prepare(root := Path(name), given)
            for command, peer in ON_EACH_INPUT.items():
                yield compare(command, on, root, *peer)
            if once and not place:
                beside = "JSON both ways, and their pipeline"
                yield Timing("`predict`, MLflow's server", on, beside, None, over_rest("tuned", root))
                parcelle.pretrain("autoencoder", root / "others", "coder", _QUICK.split())
                yield from (compare(command, "", root, "torch_floor") for command in ONCE)


def table(options: Namespace) -> Iterator[str]:
    logging.getLogger("parcelle").setLevel(logging.ERROR)
    chosen = {name: each for place, (name, each) in enumerate(INPUTS.items(), 1) if place in options.inputs}
    found = sorted(timings(chosen, 1 in options.inputs), key=lambda each: -each.lost)
    yield "| Command | People × regions | Beside | Seconds, as a process | Seconds, as a call |"
    yield "|---|---|---|---|---|"
    yield from map(str, found)
