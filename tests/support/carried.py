"""Settings and scans for the tests of heads."""

import numpy as np

QUICK = ["cluster.engine=torch", "train.epochs=2"]
FOLDS = ["folds.count=4", "folds.repeats=1"]


def arrays(corpus, atlas="aal", count=20):
    return [corpus.series(scan) for scan in corpus.scans.query("atlas == @atlas")["scan"][:count]]


def ill(corpus, atlas):
    return corpus.scans.query("atlas == @atlas")["diagnosis"].to_numpy() == "patient"


def without_global_signal(series):
    mean = series.mean(axis=1, keepdims=True)
    return series - mean @ np.linalg.lstsq(mean, series)[0]
