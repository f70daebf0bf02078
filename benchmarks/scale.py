"""Write, pretrain on for one epoch, and embed 6,000 and then 60,000 synthetic scans of 100 regions.

Run from the repository's root: python -m benchmarks.scale
It needs about 8 GB of disk for the larger size, in a temporary folder.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def measure(words: list[object], home: Path) -> tuple[float, float, float]:
    """A command's seconds, and the peak resident MB of its driver and of its largest training worker."""
    start, peaks = time.perf_counter(), [0, 0]
    command = [sys.executable, "-m", "parcelle", *map(str, words)]
    driver = psutil.Popen(command, env=os.environ | {"PARCELLE_HOME": str(home)}, stdout=sys.stderr)
    while driver.poll() is None:
        with suppress(psutil.Error):
            workers = [each for each in driver.children(recursive=True) if "RayTrainWorker" in each.name()]
            for kind, process in [(0, driver), *((1, worker) for worker in workers)]:
                peaks[kind] = max(peaks[kind], process.memory_info().rss)
        time.sleep(0.25)
    if driver.returncode:
        raise SystemExit(driver.returncode)
    return time.perf_counter() - start, peaks[0] / 1e6, peaks[1] / 1e6


def run(scans: int) -> dict[str, tuple[float, float, float]]:
    with tempfile.TemporaryDirectory() as name:
        home, corpus = Path(name, "home"), Path(name, "corpus")
        commands: list[list[object]] = [
            ["synth", "--scans", scans, "--regions", 100, "--out", corpus],
            [
                "pretrain",
                "default",
                "--data",
                corpus,
                "--name",
                "scale",
                "train.epochs=1",
                "cluster.workers=2",
            ],
            ["embed", "scale", "--data", corpus, "--out", Path(name, "embeddings.parquet")],
        ]
        found = {str(words[0]): measure(words, home) for words in commands}
        for label, folder in (("corpus", corpus), ("feature cache", home / "cache")):
            size = sum(file.stat().st_size for file in folder.rglob("*.parquet"))
            print(f"{scans:,} scans: the {label} takes {size / scans / 1e3:.1f} kB a scan")
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, nargs=2, default=(6_000, 60_000))
    small, large = map(run, parser.parse_args().scans)
    print("\n| Command | Seconds | Driver MB | Worker MB |\n|---|---|---|---|")
    for name in small:
        pairs = zip(small[name], large[name], strict=True)
        print(f"| `{name}` |", *(f"{a:.0f} → {b:.0f} ({b / a:.2f}×) |" if a else "– |" for a, b in pairs))


if __name__ == "__main__":
    main()
