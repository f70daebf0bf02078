"""Just enough tiny scans for a pass to count as large, and a model with a head for them."""

from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.core.parallel import LARGE_PASS
from parcelle.corpus.synthetic import Population

MODEL = Path(__file__).parents[1] / "releases/0.1.0/bundles/finetuned"
SCANS = LARGE_PASS + 304  # Nine blocks.


def write_files(folder):
    """A scans table, beside a file for each of its people."""
    population, rows = Population(12, volumes=40), []
    for number in range(SCANS):
        phenotypes, series = population.person(number)
        np.save(folder / f"{number}.npy", series)
        rows.append({"path": f"{number}.npy", "subject": f"p{number}", "atlas": "synthetic12"} | phenotypes)
    pd.DataFrame(rows).to_csv(folder / "scans.csv", index=False)
    return folder / "scans.csv"
