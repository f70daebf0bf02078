"""What five small sites of ABIDE gain from a model that was fine-tuned on the other ten.

Run from the repository's root: python -m benchmarks.accuracy.small_sites MODEL ABIDE_CORPUS
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from parcelle.workflows.finetune import finetune

SITES = ["PITT", "USM", "UCLA_1", "MAX_MUN", "CALTECH"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--atlases", default="[cc200]")
    arguments = parser.parse_args()

    def run(model: str | Path, out: Path, where: str, repeats: int) -> dict:
        settings = [f"data.atlases={arguments.atlases}", f"data.where={where}", f"folds.repeats={repeats}"]
        finetune("abide", model, arguments.corpus, out, settings, register=False)
        return json.loads((out / "metrics.json").read_text())

    print(
        "| Site | People | Tangent ridge | With the prior | Network alone | Model |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.model, Path(scratch, "source"), f"site not in {SITES}", 1)
        rows = []
        for site in SITES:
            found = run(Path(scratch, "source", "model"), Path(scratch, site), f"site == '{site}'", 5)
            linear = (found["baselines"][name] for name in ("tangent", "tangent_prior"))
            rows.append([each["auc"] for each in (*linear, found["network"], found["model"])])
            print(f"| {site} | {found['people']} |", *(f"{auc:.3f} |" for auc in rows[-1]), flush=True)
    print("| Mean | |", *(f"{auc:.3f} |" for auc in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
