"""Every command, from a shell and as a call in a running Python, beside its peer or a floor.

Run from the repository's root, on an idle machine: python -m benchmarks.speed.commands [INPUT ...] [--only WORD ...]

Both sides start with nothing cached. A row is the median of several runs. A peer runs on one core and on all,
and the faster counts.
"""

import argparse
import compileall
import contextlib
import io
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

import parcelle
from benchmarks.speed.peers import FOLDS, listed, read
from benchmarks.speed.serving import over_rest
from benchmarks.speed.timing import figure
from parcelle.cli.main import main as run_command
from parcelle.core.parallel import cores
from parcelle.core.process import environment
from parcelle.core.storage import home
from parcelle.corpus.selection import select
from parcelle.heads.status import statuses


@dataclass(frozen=True)
class Input:
    title: str
    people: int
    design: dict[str, object]
    matrices: bool = False


INPUTS = {
    "small": Input("40 people × 268 regions", 40, {"atlases": ["shen268"]}),
    "five": Input("40 people × five atlases", 40, {"atlases": ["aal", "cc200", "ho", "schaefer100x7", "tt"]}),
    "many": Input("5,000 people × 64 regions", 5_000, {"regions": 64}),
    "fine": Input("40 matrices × 1,000 regions", 40, {"atlases": ["schaefer1000x7"]}, matrices=True),
}
PEERS = {
    "store": "NumPy: read, correlate, save",
    "fit_tangent": "nilearn's tangent features",
    "cross_validate": "nilearn and scikit-learn",
    "apply": "Their fitted pipeline",
    "seek": "Their features, and the nearest",
    "compare_sites": "NumPy: likeness to the site's mean",
    "shrink": "Ledoit–Wolf",
    "z_scores": "NumPy: regress, divide, save",
    "mlflow_client": "MLflow's client",
}
_TABLES, _TORCH = "pandas, pyarrow.parquet, pydantic.main", "pandas, pyarrow.parquet, pydantic.main, torch"
_REGISTRY = f"{_TORCH}, mlflow, mlflow.store.tracking.sqlalchemy_store"
_CONTROLS = "diagnosis=='control'"
NEEDS = {
    "base": "pretrain default --data {root}/others --name base train.epochs=1",
    "normed": f"pretrain default --data {{root}}/others --name normed train.epochs=1 norms.where={_CONTROLS}",
    "restorer": "pretrain restorer --data {root}/others --name restorer train.epochs=1",
    "tuned": "finetune synthetic --model base --data {root}/lab --out {root}/tuned --name tuned folds.repeats=1",
    "linear": "finetune synthetic --data {root}/lab --out {root}/linear folds.repeats=1",
}
"""The models that commands need. Those that are pretrained have met nobody in the lab, nor any of the new people."""
_LONG_SECONDS = 8
"""A row that has taken so long gets no more than three runs. One that takes twice this is not timed as a call."""


def _arrays(root: Path) -> Callable[[], object]:
    model, files = parcelle.load(root / "tuned/model"), root / "new-files"
    return lambda: [
        model.predict(read(files, rows), rows["atlas"].iloc[0], phenotypes=rows[["site"]])
        for rows in listed(files)
    ]


def _people(root: Path) -> Callable[[], object]:
    model = parcelle.load(root / "tuned/model")
    return lambda: model.seen_by(model.head(), select(root / "new"))


def _sites(root: Path) -> Callable[[], object]:
    model = parcelle.load(root / "tuned/model")
    return lambda: statuses(model.network, model.head(), select(root / "new"))


@dataclass(frozen=True)
class Job:
    title: str
    ours: str | Callable[[Path], Callable[[], object]]
    """A command, or else what prepares work that only Python offers."""
    peer: str
    files: str = "new-files"
    """Those that the peer reads."""
    needs: str = ""
    imports: str = ""
    """The libraries that the command cannot do without, for the small input."""
    inputs: str = "small many fine"


_NEW, _TUNED, _ALL = "--data {root}/new --out {out}", "base tuned", " ".join(INPUTS)
# fmt: off
JOBS = (
    Job("`ingest`", "ingest {root}/lab-files/scans.csv --out {out}", "store", "lab-files", "", _TABLES),
    Job("`ingest`, text", "ingest {root}/text-files/scans.csv --out {out}", "store", "text-files", inputs="small many"),
    Job("`inspect`", "inspect {root}/lab", "fit_tangent", "lab-files", "", _TABLES),
    Job("`pretrain`", "pretrain default --data {root}/lab --name {name}", "fit_tangent", "lab-files", "", _REGISTRY),
    Job("`finetune`", "finetune synthetic --model base --data {root}/lab --out {out} --name tuned", "cross_validate",
        "lab-files", "base", inputs=_ALL),
    Job("`finetune`, no model", "finetune synthetic --data {root}/lab --out {out}", "cross_validate", "lab-files",
        inputs="small five many"),
    Job("`embed`", f"embed base {_NEW}.parquet", "apply", needs="base", imports=_REGISTRY),
    Job("`predict`", f"predict {{root}}/tuned/model {_NEW}.csv", "apply", needs=_TUNED, imports=_TORCH, inputs=_ALL),
    Job("`predict`, no encoder", f"predict {{root}}/linear/model {_NEW}.csv", "apply", needs="linear",
        imports=_TABLES, inputs="small many"),
    Job("`Model.predict`, arrays", _arrays, "apply", needs=_TUNED, inputs="small many"),
    Job("Its check of people", _people, "seek", needs=_TUNED, inputs="small many"),
    Job("Its checks of scans and sites", _sites, "compare_sites", needs=_TUNED, inputs="small many"),
    Job("`calibrate`", f"calibrate {{root}}/tuned/model {_NEW}", "apply", needs=_TUNED, imports=_TORCH),
    Job("`evaluate`", f"evaluate {{root}}/tuned/model {_NEW}", "apply", needs=_TUNED),
    Job("`evaluate`, no report", lambda root: partial(parcelle.evaluate, root / "tuned/model", root / "new"), "apply",
        needs=_TUNED, inputs="small many"),
    Job("`restore --shrink`", "restore restorer --data {root}/new-made --out {out} --shrink", "shrink",
        needs="restorer", imports=_REGISTRY, inputs="small many"),
    Job("`deviations`", f"deviations normed {_NEW} --controls {_CONTROLS}", "z_scores", needs="normed",
        inputs="small many"),
    Job("`models list`", "models list", "mlflow_client", needs="base", imports="mlflow", inputs="small"),
    Job("`models show`", "models show base", "mlflow_client", needs="base", imports="mlflow", inputs="small"),
)
# fmt: on
_KEPT = {"`finetune`": "tuned", "`finetune`, no model": "linear"}
"""The timed commands whose folders serve as `NEEDS`."""
_numbers = count()


def seconds(work: Callable[[], object], rounds: int) -> float:
    took: list[float] = []
    while len(took) < rounds and (len(took) < 3 or sum(took) < _LONG_SECONDS):
        shutil.rmtree(home() / "cache", ignore_errors=True)
        start = time.perf_counter()
        work()
        took.append(time.perf_counter() - start)
    return median(took)


def python(*words: object) -> str:
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def call(words: list[str]) -> None:
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        status = run_command(words)
    if status:
        sys.exit(said.getvalue())


@cache
def time_imports(modules: str, rounds: int) -> float:
    return seconds(
        partial(python, "-c", f"import gc, os; gc.disable(); import {modules}; os._exit(0)"), rounds
    )


@cache
def time_peer(peer: str, files: Path) -> tuple[float, float]:
    """Its seconds from a shell, and as a call."""
    folds, times = peer == "cross_validate", []
    for allowed in [1] if folds else {1, cores()}:
        start = time.perf_counter()
        first, *later = map(float, python("-m", "benchmarks.speed.peers", peer, files, allowed).split())
        start_up, work = time.perf_counter() - start - first - sum(later), median(later or [first])
        work *= FOLDS / cores() if folds else 1
        times.append((start_up, work))
    start_up, work = map(min, zip(*times, strict=True))
    return start_up + work, work


def write_files(corpus: parcelle.Corpus, folder: Path, matrices: bool, suffix: str = ".npy") -> None:
    """Dead regions get noise, since nilearn does not take them."""
    folder.mkdir()
    scans, random = select(corpus), np.random.default_rng(0)
    save = np.save if suffix == ".npy" else partial(np.savetxt, fmt="%.6f", delimiter="\t")
    for block in scans.blocks():
        for row, stored in zip(block.scans.index, block.read(series=True).series, strict=True):
            series = (stored + random.normal(size=stored.shape) * ~stored.any(axis=0)).astype("f4")
            save(folder / f"{row}{suffix}", np.corrcoef(series.T).astype("f4") if matrices else series)
    columns = scans.scans[["subject", "atlas", "site", "diagnosis", "age", "sex"]]
    columns.assign(path=columns.index.astype(str) + suffix).to_csv(folder / "scans.csv", index=False)


def prepare(root: Path, given: Input, as_text: bool) -> None:
    """People to pretrain on, a lab to fine-tune in, and as many new people."""
    parcelle.synth(root / "others", 80 - 40 * given.matrices, seed=7, **given.design)
    for seed, name in enumerate(("lab", "new"), 1):
        made = parcelle.synth(root / f"{name}-made", given.people, effect=2, seed=seed, **given.design)
        write_files(made, root / f"{name}-files", given.matrices)
        parcelle.ingest(root / f"{name}-files" / "scans.csv", root / name)
    if as_text:
        write_files(made, root / "text-files", given.matrices, ".tsv")


def cell(ours: float | None, theirs: float) -> str:
    return f"{figure(ours)} / {figure(theirs)} ({theirs / ours:.2f}×)" if ours else ""


def rows(name: str, root: Path, jobs: list[Job], rest: bool, rounds: int) -> Iterator[list[str]]:
    made, outs = set[str](), list[Path]()

    def words(command: str) -> list[str]:
        outs.append(root / "out" / f"timed{next(_numbers)}")
        return [word.format(root=root, out=outs[-1], name=outs[-1].name) for word in command.split()]

    def from_shell(command: str) -> None:
        python("-m", "parcelle", *words(command))

    def from_python(command: str) -> None:
        call(words(command))

    def provide(needs: str, peer: str) -> None:
        for need in (each for each in needs.split() if each not in made):
            from_python(NEEDS[need])
            made.add(need)
        if peer in ("apply", "seek"):
            time_peer("cross_validate", root / "lab-files")

    prepare(root, INPUTS[name], any(job.files == "text-files" for job in jobs))
    for job in jobs:
        provide(job.needs, job.peer)
        (root / "out").mkdir()
        process = called = None
        if isinstance(job.ours, str):
            process, work = seconds(partial(from_shell, job.ours), rounds), partial(from_python, job.ours)
        else:
            work = job.ours(root)
        if (process or 0) < 2 * _LONG_SECONDS:
            if name == "small":  # The first call imports.
                work()
            called = seconds(work, rounds + 2)
        if kept := _KEPT.get(job.title):
            outs[-1].rename(root / kept)
            made.add(kept)
        shutil.rmtree(root / "out")
        theirs = time_peer(job.peer, root / job.files)
        imports = figure(time_imports(job.imports, rounds)) if job.imports and name == "small" else ""
        yield [job.title, PEERS[job.peer], cell(process, theirs[0]), imports, cell(called, theirs[1])]
    if rest:
        provide(_TUNED, "apply")
        for scans, ours, other in over_rest("tuned", root):
            yield [f"`predict` over REST, {scans}", "Their pipeline, behind JSON", "", "", cell(ours, other)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.commands", description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=f"of {', '.join(INPUTS)} (default: all)")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="the rows with one of these words"
    )
    parser.add_argument("--rounds", type=int, default=5, help="runs of a quick command from a shell")
    options = parser.parse_args()
    if unknown := set(options.inputs) - set(INPUTS):
        parser.error(f"there is no input {min(unknown)}")
    logging.getLogger("parcelle").setLevel(logging.ERROR)
    compileall.compile_dir(Path(parcelle.__file__).parent, quiet=1)  # As installing it does.
    for name in options.inputs or INPUTS:
        jobs = [job for job in JOBS if name in job.inputs and any(each in job.title for each in options.only)]
        rest = name in ("small", "many") and any(each in "REST" for each in options.only)
        print(f"\n| {INPUTS[name].title} | Beside | From a shell | Imports alone | From Python |", flush=True)
        print("|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as root:
            quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
            with environment({"PARCELLE_HOME": f"{root}/home", **quiet}):
                for cells in rows(name, Path(root), jobs, rest, options.rounds):
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
