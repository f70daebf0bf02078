"""Features and embeddings on two nodes of one core against one, with the workers already started.

Run from the repository's root, on an idle machine with three cores or more: python -m benchmarks.speed.nodes
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.speed.scale import VOLUMES, cluster, cpu_seconds, workers_of
from parcelle.cluster.executor import open_executor
from parcelle.cluster.session import ray_session
from parcelle.core.cache import Cache
from parcelle.core.process import environment
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows
from parcelle.training.features import cache_features
from parcelle.workflows.embed import embed
from parcelle.workflows.synth import synth


def measure(work: Callable[[], object], head: psutil.Process) -> tuple[float, float, float]:
    """Seconds, and the CPU seconds of the driver and of the busiest worker."""
    before = {each: cpu_seconds(each) for each in workers_of([head])}
    start, own = time.perf_counter(), time.process_time()
    work()
    busiest = max(cpu_seconds(each) - before.get(each, 0) for each in workers_of([head]))
    return time.perf_counter() - start, time.process_time() - own, busiest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=6_000)
    count = parser.parse_args().scans
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(environment({"PARCELLE_HOME": str(root / "home")}))
        scans, config = select(synth(root / "corpus", count, volumes=VOLUMES)), load_config("default")
        rows = ConnectivityRows.fit(config, scans)
        model = Model(Backbone.untrained(config, {rows.atlas.name: rows}))
        head = stack.enter_context(cluster(root))
        stack.enter_context(ray_session())
        scans = select(root / "corpus", executor=stack.enter_context(open_executor()))
        import ray

        works = {
            "Features": lambda: cache_features(rows, scans, Cache(Location.of(tempfile.mkdtemp(dir=root)))),
            "`embed`": lambda: embed(model, root / "corpus", root / "embeddings.parquet"),
        }
        works["`embed`"]()
        two = {name: measure(work, head) for name, work in works.items()}
        ray.get(ray.util.placement_group([{"CPU": 1}]).ready())  # One node's core is now taken.
        one = {name: measure(work, head) for name, work in works.items()}
    print("| One node → two | Seconds | Driver's CPU seconds | Busiest worker's |\n|---|---|---|---|")
    for name in works:
        pairs = zip(one[name], two[name], strict=True)
        print(f"| {name} |", *(f"{a:.1f} → {b:.1f} ({a / b:.2f}×) |" for a, b in pairs))


if __name__ == "__main__":
    main()
