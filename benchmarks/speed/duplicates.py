"""Search a large synthetic cohort for a few people who were ingested again, with noise, under other IDs.

python -m benchmarks.speed.duplicates [--scans 60000] [--regions 100]
"""

import argparse
import os
import resource
import tempfile
import time

import numpy as np

from parcelle.corpus.selection import select
from parcelle.people.duplicates import similar_people
from parcelle.workflows.ingest import ingest
from parcelle.workflows.synth import synth

PLANTED = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=60_000)
    parser.add_argument("--regions", type=int, default=100)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PARCELLE_HOME"] = f"{scratch}/home"
        cohort = synth(f"{scratch}/cohort", arguments.scans, arguments.regions)
        chosen, (atlas,) = cohort.scans.sample(PLANTED, random_state=0), cohort.atlases
        series = [scan + random.normal(0, 0.4, scan.shape) for scan in map(cohort.series, chosen["scan"])]
        ingest(series, f"{scratch}/again", atlas=atlas, subjects=chosen["subject"].tolist())
        for search in ("first", "cached"):
            start = time.perf_counter()
            found = similar_people(select([cohort, f"{scratch}/again"]))
            print(f"{search} search: {time.perf_counter() - start:.1f} s")
    pairs = list(found[found["match"]].itertuples())
    true = [pair.similarity for pair in pairs if pair.first.split("/")[1] == pair.second.split("/")[1]]
    print(f"Found {len(true)} of {PLANTED} (cosines {min(true, default=0)} to {max(true, default=0)}).")
    print(f"False pairs among {arguments.scans:,} strangers: {len(pairs) - len(true)}.")
    print(f"Likely pairs among them: {len(found) - len(pairs)}.")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB.")


if __name__ == "__main__":
    main()
