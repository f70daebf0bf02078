"""How often does a site's 95% interval hold its true AUC? Run: python -m benchmarks.accuracy.subgroup_coverage [TRIALS]

Each trial draws 150 new people, and cross-validates a ridge classifier on the default recipe's folds. The true
AUC is that of such a classifier on new people, as a mean over all the trials' training sets.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.false_verdicts import PEOPLE, TARGET, draw, folds_of, ridge
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import Fold

SIZES = (20, 50, 120)


def coverage(trials: int, signal: float) -> pd.DataFrame:
    """By the number of people at the site: the share of intervals that hold the truth."""
    random, everyone = np.random.default_rng(1), np.arange(PEOPLE)
    labels, twice = everyone % 2, np.arange(2 * PEOPLE) % 2
    true, rows = [], []
    for trial in range(trials):
        features, folds = draw(random, twice, signal), folds_of(labels, trial)
        said = [ridge(features, twice, fold) for fold in folds]
        new = Fold(0, 0, folds[0].train, everyone + PEOPLE)
        true.append(roc_auc_score(labels, ridge(features, twice, new).scores[:, 1]))
        board = Scoreboard(TARGET, labels, everyone, folds, {Method.of_model("ridge"): said})
        rows.append((PEOPLE, "the report's", board.estimate("model")))
        for size in SIZES:
            site = board.among(everyone < size)
            rows.append((size, "the report's", board.estimate_among(everyone < size, "model")))
            rows.append((size, "a bootstrap alone", site.estimate("model")))
    table = pd.DataFrame(rows, columns=["people", "interval", "holds"])
    table["holds"] = [each.low <= np.mean(true) <= each.high for each in table["holds"]]
    return table.pivot_table("holds", "people", "interval")


if __name__ == "__main__":
    for signal in (0.0, 0.8, 1.5):
        shares = coverage(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, signal)
        print(f"signal {signal}\n{shares.round(3)}", flush=True)
