"""The whole design, as one Ray job after another: ingest, pretrain while a node is lost, sweep, and fine-tune.

Run from the repository's root: python -m benchmarks.speed.design [--scans N]
By default it starts two Ray nodes, an MLflow server and SeaweedFS's `weed` for S3, all on this machine's loopback.
60,000 scans then need about 10 GB of disk. For your own cluster, give --jobs, --storage and --files, and set
MLFLOW_TRACKING_URI and any AWS_ variables, which are passed on to the jobs.
"""

import argparse
import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml

from benchmarks.speed.scale import workers_of
from parcelle.cluster.session import PRIVATE_SETTINGS
from parcelle.core.parallel import threaded_map
from parcelle.core.storage import Location
from parcelle.corpus.synthetic import Population
from tests.support.servers import mlflow_server, s3_server, two_nodes

LABELLED = 1_000
"""People. As in real corpora, most scans have no label. Half choose the sweep's winner, and the others test it."""
FEWEST_STEPS = 600
"""A small corpus gets more epochs, so that the node is lost in mid-run."""
SWEEP = {
    "base": "default",
    "grid": {"Rate": {str(rate): {"gmae.rate": rate} for rate in (0.15, 0.35)}},
    "seeds": [0],
}
_PASSED_ON = ("AWS_", "MLFLOW_")

# Each job has a home of its own, which is gone when the job ends, as a temporary head's would be.
_DRIVER = """
import os, resource, sys, tempfile
sys.path.insert(0, os.path.abspath('platform'))
from parcelle.cli.main import command
with tempfile.TemporaryDirectory() as os.environ['PARCELLE_HOME']:
    status = command()
print('Driver peak:', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 'kB')
sys.exit(status)
"""


@dataclass
class Cluster:
    jobs: str
    storage: Location
    python: str
    lose_node: Callable[[], object] | None
    replace_node: Callable[[], object] = lambda: None
    processes: list[psutil.Process] = field(default_factory=list)
    """Those of a local cluster, whose workers' memory can be watched."""

    def run(self, title: str, words: list[object], meanwhile: Callable[[], object] = lambda: None) -> str:
        """Submit a command, print its row of the table, and return what it said."""
        variables = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        with tempfile.TemporaryDirectory() as scratch:
            # In a file, since other users can read a command line, and the variables hold keys.
            settings, log = Path(scratch, "runtime-env.yaml"), Path(scratch, "log")
            settings.write_text(yaml.safe_dump({"env_vars": variables, "excludes": ["tests", "docs"]}))
            submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", self.jobs]
            submit += ["--working-dir", ".", "--runtime-env", settings, "--", self.python, "-c", _DRIVER]
            start, largest = time.monotonic(), 0
            with log.open("w") as output:
                job = subprocess.Popen([*submit, *map(str, words)], stdout=output, stderr=subprocess.STDOUT)
            while job.poll() is None:
                meanwhile()
                with suppress(psutil.Error):
                    largest = max([largest, *(each.memory_info().rss for each in workers_of(self.processes))])
                time.sleep(2)
            said = log.read_text()
        print(said, file=sys.stderr)
        if job.returncode or not (peak := re.search(r"Driver peak: (\d+) kB", said)):
            sys.exit(f"The job failed: {title}.")
        cells = (
            f"{time.monotonic() - start:,.0f}",
            f"{int(peak[1]) / 1e3:,.0f}",
            f"{largest / 1e6:,.0f}" if largest else "–",
        )
        print(f"| {title} |", *(f"{each} |" for each in cells), flush=True)
        return said


def local_cluster(stack: ExitStack, root: Path) -> Cluster:
    for name in ("s3", "mlflow", "ray"):
        (root / name).mkdir()
    os.environ.update(PRIVATE_SETTINGS, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    os.environ.update(stack.enter_context(s3_server(root / "s3")), AWS_EC2_METADATA_DISABLED="true")
    os.environ["MLFLOW_TRACKING_URI"] = stack.enter_context(mlflow_server(root / "mlflow"))
    nodes = stack.enter_context(two_nodes(root / "ray", object_store=1_500_000_000))
    return Cluster(
        nodes.jobs,
        Location("s3://scans"),
        sys.executable,
        lambda: nodes.process.send_signal(signal.SIGUSR1),
        lambda: nodes.process.send_signal(signal.SIGUSR2),
        [nodes.process],
    )


def write_scans(folder: Path, count: int, regions: int) -> Path:
    """A file of series for each person, and the table that lists them."""
    population = Population(regions, volumes=120)

    def write(number: int) -> dict[str, object]:
        phenotypes, series = population.person(number)
        np.save(folder / f"{number}.npy", series.astype(np.float32))
        unlabelled = {"diagnosis": None} if number >= LABELLED else {}
        row = {"path": f"{number}.npy", "subject": f"p{number}", "atlas": "mine", **phenotypes, **unlabelled}
        return row | {"half": "first" if number < min(LABELLED, count) / 2 else "second"}

    pd.DataFrame(threaded_map(write, range(count))).to_csv(folder / "scans.csv", index=False)
    return folder / "scans.csv"


class NodeLoss:
    """Loses a node at the run's first checkpoint, and notes when the new workers have saved one."""

    def __init__(self, cluster: Cluster, runs: Location) -> None:
        self._cluster, self._runs = cluster, runs
        self._lost_at, self._groups, self._saved = 0.0, set[str](), set[str]()
        self.recovery: float | None = None

    def __call__(self) -> None:
        if not self._cluster.lose_node or self.recovery:
            return
        names = {each.name for run in self._runs.children() for each in (run / "checkpoints").children()}
        # Each start of the workers has a folder.
        groups = {name for name in names if name.startswith("ray-")}
        saved = {name for name in names if name.endswith(".safetensors")}
        if saved and not self._lost_at:
            self._cluster.lose_node()
            self._lost_at, self._groups = time.monotonic(), groups
        if groups <= self._groups or not self._lost_at:
            self._saved = saved
        elif saved - self._saved:
            self.recovery = time.monotonic() - self._lost_at


def run_design(cluster: Cluster, files: Path, options: argparse.Namespace) -> None:
    name = f"design-{uuid.uuid4().hex[:6]}"
    root = cluster.storage / name
    corpus, storage = (root / "corpus").uri, f"cluster.storage={(root / 'work').uri}"
    table = write_scans(files, options.scans, options.regions)
    (sweep := files / "sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    epochs = max(math.ceil(FEWEST_STEPS / (0.9 * options.scans / 32)), 2)

    print(f"{options.scans:,} scans of {options.regions} regions, in {root}\n")
    print("| Job | Seconds | Driver MB | Largest worker MB |\n|---|---|---|---|")
    cluster.run("`ingest`", ["ingest", table, "--out", corpus])
    loss = NodeLoss(cluster, root / "work/runs")
    settings = [
        storage,
        f"cluster.workers={options.workers}",
        f"train.epochs={epochs}",
        "train.checkpoint_seconds=2",
    ]
    said = cluster.run(
        f"`pretrain`, {epochs} epochs",
        ["pretrain", "default", "--data", corpus, "--name", name, *settings],
        loss,
    )
    if cluster.lose_node and "Going on from the last checkpoint" not in said:
        sys.exit("The run ended before the node was lost. Give more --scans.")
    cluster.replace_node()
    settings = [
        storage,
        "recipe=synthetic",
        "recipe.data.where=half == 'first'",
        "train.epochs=1",
        "folds.repeats=1",
    ]
    cluster.run(
        "`sweep`, two trials",
        [
            "sweep",
            sweep,
            "--data",
            corpus,
            "--out",
            (root / "sweep").uri,
            "--name",
            f"{name}-swept",
            *settings,
        ],
    )
    cluster.run("`models promote`", ["models", "promote", f"{name}-swept", "champion"])
    cluster.run(
        "`finetune`, by alias",
        [
            "finetune",
            "synthetic",
            "--model",
            f"{name}-swept@champion",
            "--data",
            corpus,
            "--out",
            (root / "tuned").uri,
            "folds.repeats=1",
            "data.where=half == 'second'",
        ],
    )
    auc = json.loads((root / "tuned/metrics.json").read())["model"]["auc"]
    print(f"\nThe fine-tuned model has AUC {auc:.3f}.")
    if loss.recovery:
        print(f"{loss.recovery:.0f} s passed from the loss of the node to the next checkpoint.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scans", type=int, default=60_000)
    parser.add_argument("--regions", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2, help="of pretraining")
    own = parser.add_argument_group("your own cluster")
    own.add_argument("--jobs", metavar="URL", help="its address for `ray job submit`")
    own.add_argument("--storage", help="a shared folder or an s3:// URI, where the results stay")
    own.add_argument(
        "--files", help="a folder that this machine and the nodes share, for the scans to ingest"
    )
    own.add_argument(
        "--lose-node", metavar="COMMAND", help="what ends one of its workers' nodes; without it, none is lost"
    )
    options = parser.parse_args()
    if len({bool(options.jobs), bool(options.storage), bool(options.files)}) > 1:
        parser.error("--jobs, --storage and --files go together")
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.files))).resolve()
        if options.jobs:
            lose = options.lose_node and (lambda: subprocess.run(shlex.split(options.lose_node), check=True))
            cluster = Cluster(options.jobs, Location.of(options.storage), "python", lose)
        else:
            cluster = local_cluster(stack, root)
        (root / "files").mkdir()
        run_design(cluster, root / "files", options)


if __name__ == "__main__":
    main()
