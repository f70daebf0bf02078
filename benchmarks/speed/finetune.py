"""Time `parcelle finetune` as a user runs it, report included, in a new home.

python -m benchmarks.speed.finetune --people 5000 20000 50000    synthetic cohorts of 100 regions, one repeat
python -m benchmarks.speed.finetune --abide CORPUS [--nilearn]   ABIDE on cc200, after pretraining on it

With `--before CHECKOUT`, an earlier release takes turns with this one on ABIDE.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PRETRAIN = ["pretrain", "default", "--name", "model", "train.epochs=1", "cluster.engine=torch"]
VOLUMES = 60


def parcelle(scratch: Path, *arguments: object) -> str:
    """Run a command, and give its wall time, CPU time and peak memory as cells of a table.

    The release is the one in `scratch`, if there is one.
    """
    command = [sys.executable, "-m", "parcelle", *map(str, arguments)]
    start, settings = time.perf_counter(), os.environ | {"PARCELLE_HOME": str(scratch / "home")}
    if (scratch / "platform").exists():
        settings["PYTHONPATH"] = str(scratch / "platform")
    _, status, usage = os.wait4(subprocess.Popen(command, env=settings, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s | {cpu:.0f} s | {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def finetune(scratch: Path, title: str, recipe: str, corpus: Path, *settings: str) -> None:
    out = scratch / "results"
    cost = parcelle(
        scratch,
        "finetune",
        recipe,
        "--model",
        "model",
        "--data",
        corpus,
        "--out",
        out,
        "--overwrite",
        *settings,
    )
    score = json.loads((out / "metrics.json").read_text())["baselines"]["tangent"]["auc"]
    print(f"| {title} | {cost} | {score:.3f} |", flush=True)


def synthetic(scratch: Path, sizes: list[int]) -> None:
    """The model has met nobody, so everyone is fingerprinted and sought, in the cohort and in the model's record."""
    corpus = scratch / "cohort"
    parcelle(scratch, "synth", "--out", corpus, "--scans", 500, "--volumes", VOLUMES, "--seed", 1)
    parcelle(scratch, *PRETRAIN, "--data", corpus)
    for people in sizes:
        corpus = scratch / f"cohort{people}"
        # Seeds differ, or a cohort would begin with the people of the last, whose fingerprints are cached.
        design = ["--scans", people, "--volumes", VOLUMES, "--seed", people, "--effect", 0.5]
        parcelle(scratch, "synth", "--out", corpus, *design)
        finetune(scratch, f"{people:,} people", "synthetic", corpus, "folds.repeats=1")


def by_nilearn(corpus: Path, predictions: Path) -> None:
    """Tangent ridge alone, on the first of the same folds. Its time counts as if all were dealt out to the cores."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from threadpoolctl import threadpool_limits

    from benchmarks.speed.peers import tangent_for
    from parcelle.core.parallel import cores
    from parcelle.corpus.store import Corpus

    threadpool_limits(1)  # On matrices of this size, nilearn is slower with more.

    stored, said = Corpus(corpus), pd.read_parquet(predictions)
    people = said[said["repeat"] == 0].merge(stored.scans.query("atlas == 'cc200'")[["subject", "scan"]])
    series, test = [stored.series(scan).astype(float) for scan in people["scan"]], people["fold"] == 0
    wall, cpu, pipeline = (
        time.perf_counter(),
        time.process_time(),
        make_pipeline(tangent_for(series), RidgeClassifierCV()),
    )
    pipeline.fit([series[row] for row in np.flatnonzero(~test)], people["is_positive"][~test])
    pipeline.decision_function([series[row] for row in np.flatnonzero(test)])
    folds = said.groupby(["repeat", "fold"]).ngroups
    wall, cpu = folds / cores() * (time.perf_counter() - wall), folds * (time.process_time() - cpu)
    print(f"| nilearn and scikit-learn, {folds} × one fold | {wall:.0f} s | {cpu:.0f} s | | |")


def abide(scratch: Path, corpus: Path, before: Path | None, rounds: int) -> None:
    on_cc200, releases = "data.atlases=[cc200]", [("ABIDE", scratch)]
    if before:
        shutil.copytree(before, scratch / "before", ignore=shutil.ignore_patterns(".*"))
        compileall.compile_dir(scratch / "before/platform", quiet=1)
        releases.append(("The same, by the earlier release", scratch / "before"))
    for _, folder in releases:
        parcelle(folder, *PRETRAIN, on_cc200, "--data", corpus)
    for title, folder in releases * rounds:
        finetune(folder, title, "abide", corpus, on_cc200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--people", type=int, nargs="+", default=[])
    parser.add_argument("--abide", type=Path)
    parser.add_argument("--nilearn", action="store_true")
    parser.add_argument("--before", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=2, help="runs on ABIDE")
    options = parser.parse_args()
    compileall.compile_dir(Path(__file__).parents[2] / "platform", quiet=1)  # As installing it does.
    print("| Cohort | Wall time | CPU time | Peak memory | Tangent ridge's AUC |\n|---|---|---|---|---|")
    if options.abide:
        with tempfile.TemporaryDirectory() as folder:
            abide(scratch := Path(folder), options.abide, options.before, options.rounds)
            if options.nilearn:
                by_nilearn(options.abide, scratch / "results" / "predictions.parquet")
    if options.people:
        with tempfile.TemporaryDirectory() as folder:
            synthetic(Path(folder), options.people)


if __name__ == "__main__":
    main()
