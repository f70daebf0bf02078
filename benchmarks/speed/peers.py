"""What a user could do instead of each command, with nilearn and scikit-learn, or else a floor.

python -m benchmarks.speed.peers NAME FOLDER runs one on the files that FOLDER/scans.csv lists. Each imports what it
needs and returns its work, so that the two can be timed apart.
"""

import pickle
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

Work = Callable[[], object]
FOLDS = 15
"""`cross_validate` runs one of them, and its time counts as if they were dealt out to all cores."""


def each_atlas(folder: Path) -> Iterator[tuple[str, pd.DataFrame, list[np.ndarray]]]:
    for atlas, rows in pd.read_csv(folder / "scans.csv").groupby("atlas"):
        yield atlas, rows, [np.load(folder / path) for path in rows["path"]]


def tangent_for(scans: list[np.ndarray]) -> Any:
    from nilearn.connectome import ConnectivityMeasure

    from benchmarks.speed.given_matrix import GivenMatrix

    given = {"cov_estimator": GivenMatrix()} if len(scans[0]) == scans[0].shape[1] else {}
    return ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True, **given)


def store(folder: Path) -> Work:
    """A floor: read each file, correlate it, and save both."""

    def work() -> None:
        for _, _, scans in each_atlas(folder):
            matrices = [each if len(each) == each.shape[1] else np.corrcoef(each.T) for each in scans]
            np.savez(folder / "stored.npz", *scans, *(each.astype("f4") for each in matrices))

    return work


def fit_tangent(folder: Path) -> Work:
    """Tangent features with their reference: all that nilearn learns without labels, and enough to seek twins."""
    tangent_for([np.eye(2)])
    return lambda: [tangent_for(scans).fit_transform(scans) for _, _, scans in each_atlas(folder)]


def cross_validate(folder: Path) -> Work:
    """One fold of tangent ridge on each atlas. It saves the pipelines for `apply`."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline

    tangent_for([np.eye(2)])

    def work() -> None:
        fitted = {}
        for atlas, rows, scans in each_atlas(folder):
            cut, labels = len(scans) * 4 // 5, rows["diagnosis"].to_numpy(str)
            fitted[atlas] = make_pipeline(tangent_for(scans), RidgeClassifierCV()).fit(
                scans[:cut], labels[:cut]
            )
            fitted[atlas].decision_function(scans[cut:])
        (folder.parent / "pipelines.pickle").write_bytes(pickle.dumps(fitted))

    return work


def apply(folder: Path) -> Work:
    """The fitted pipelines' scores, with no check of the scans."""
    fitted = pickle.loads((folder.parent / "pipelines.pickle").read_bytes())
    return lambda: [fitted[atlas].decision_function(scans) for atlas, _, scans in each_atlas(folder)]


def torch_floor(folder: Path) -> Work:
    """A floor for commands that have no counterpart: any program that opens a model pays for this import."""
    import torch  # noqa: F401

    return lambda: None


if __name__ == "__main__":
    peer = globals()[sys.argv[1]](Path(sys.argv[2]))
    with threadpool_limits(1):  # On matrices of this size, nilearn is slower with more.
        start = time.perf_counter()
        peer()
        print(time.perf_counter() - start)
