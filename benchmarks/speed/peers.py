"""What a user could do instead of each command, with nilearn and scikit-learn, or else a floor.

python -m benchmarks.speed.peers NAME FOLDER CORES runs one on the files that FOLDER/scans.csv lists, and prints the
seconds of each run. Each imports what it needs and returns its work, so that the two can be timed apart.
"""

import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

Work = Callable[[], object]
FOLDS = 15
"""`cross_validate` runs one of them, and its time counts as if they were dealt out to all cores."""
_QUICK_SECONDS, _MOST_SECONDS = 3, 30
"""It runs three times unless that takes too long, and up to six times if it is quick."""


def listed(folder: Path) -> list[pd.DataFrame]:
    """The rows of each atlas."""
    return [rows for _, rows in pd.read_csv(folder / "scans.csv").groupby("atlas")]


def read(folder: Path, rows: pd.DataFrame) -> list[np.ndarray]:
    return [(np.load if path.endswith(".npy") else np.loadtxt)(folder / path) for path in rows["path"]]


def _matrix(scan: np.ndarray) -> np.ndarray:
    return scan if len(scan) == scan.shape[1] else np.corrcoef(scan.T, dtype="f4")


def _dealt_out(
    function: Callable[[pd.DataFrame], object], tables: Sequence[pd.DataFrame], cores: int
) -> None:
    """`function` on each table, in forked processes: they start at once, and share no interpreter's lock."""

    def do(share: int) -> None:
        for rows in tables[share::cores]:
            function(rows)

    others = [multiprocessing.get_context("fork").Process(target=do, args=(at,)) for at in range(1, cores)]
    for process in others:
        process.start()
    do(0)
    for process in others:
        process.join()
        assert process.exitcode == 0


def _for_each_scan(function: Callable[[pd.DataFrame], object], folder: Path, cores: int) -> Work:
    """Work on scans that need nothing of each other, so that each core gets a share of every atlas's."""
    return lambda: _dealt_out(
        function, [rows[at::cores] for rows in listed(folder) for at in range(cores)], cores
    )


def _without_checks() -> None:
    import sklearn

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def tangent_for(scans: list[np.ndarray]) -> Any:
    """With fixed shrinkage, as ours has. That is quicker than nilearn's default of Ledoit and Wolf."""
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.covariance import ShrunkCovariance

    from benchmarks.speed.given_matrix import GivenMatrix

    _without_checks()
    is_matrix = len(scans[0]) == scans[0].shape[1]
    estimator = GivenMatrix() if is_matrix else ShrunkCovariance(store_precision=False, shrinkage=0.5)
    return ConnectivityMeasure(estimator, "tangent", vectorize=True, discard_diagonal=True)


def store(folder: Path, cores: int) -> Work:
    """A floor: read each file, correlate it, and save both."""

    def save(rows: pd.DataFrame) -> None:
        scans = read(folder, rows)
        matrices = [_matrix(each) for each in scans if len(each) != each.shape[1]]
        np.savez(
            folder / f"stored{rows.index[0]}.npz", *(np.stack(each) for each in (scans, matrices) if each)
        )

    return _for_each_scan(save, folder, cores)


def fit_tangent(folder: Path, cores: int) -> Work:
    """Tangent features with their reference: all that nilearn learns without labels, and enough to seek twins.

    Its mean needs all the scans, so further cores go to other atlases, or else to BLAS.
    """
    tangent_for([np.eye(2)])

    def fit(rows: pd.DataFrame) -> None:
        scans = read(folder, rows)
        with threadpool_limits(cores if len(listed(folder)) == 1 else 1):
            tangent_for(scans).fit_transform(scans)

    return lambda: _dealt_out(fit, listed(folder), cores)


def cross_validate(folder: Path, cores: int) -> Work:
    """One fold of tangent ridge on each atlas. It saves the pipelines for `apply`."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline

    tangent_for([np.eye(2)])

    def work() -> None:
        fitted = {}
        for rows in listed(folder):
            scans, cut, labels = read(folder, rows), len(rows) * 4 // 5, rows["diagnosis"].to_numpy(str)
            pipeline = make_pipeline(tangent_for(scans), RidgeClassifierCV()).fit(scans[:cut], labels[:cut])
            pipeline.decision_function(scans[cut:])
            fitted[rows["atlas"].iloc[0]] = pipeline
        (folder.parent / "pipelines.pickle").write_bytes(pickle.dumps(fitted))

    return work


def fitted_pipelines(root: Path) -> dict[str, Any]:
    _without_checks()
    return pickle.loads((root / "pipelines.pickle").read_bytes())


def apply(folder: Path, cores: int) -> Work:
    """The fitted pipelines' scores, with no check of the scans."""
    fitted = fitted_pipelines(folder.parent)
    return _for_each_scan(
        lambda rows: fitted[rows["atlas"].iloc[0]].decision_function(read(folder, rows)), folder, cores
    )


def seek(folder: Path, cores: int) -> Work:
    """Each scan's tangent features at a known mean, and the nearest to them of as many stored ones."""
    fitted = fitted_pipelines(folder.parent)
    shapes = {rows["atlas"].iloc[0]: len(rows) for rows in listed(folder)}
    known = {name: np.ones((count, fitted[name][-1].n_features_in_), "f4") for name, count in shapes.items()}

    def nearest(rows: pd.DataFrame) -> None:
        atlas = rows["atlas"].iloc[0]
        (fitted[atlas][0].transform(read(folder, rows)).astype("f4") @ known[atlas].T).argmax(axis=1)

    return _for_each_scan(nearest, folder, cores)


def compare_sites(folder: Path, cores: int) -> Work:
    """A floor: each scan's likeness to its site's mean."""

    def compare(rows: pd.DataFrame) -> None:
        for _, own in rows.groupby("site"):
            matrices = np.array([_matrix(each).ravel() for each in read(folder, own)])
            matrices @ matrices.mean(axis=0)

    return _for_each_scan(compare, folder, cores)


def shrink(folder: Path, cores: int) -> Work:
    """A floor: each scan's Ledoit–Wolf estimate, saved. It fills in no region, and draws on no other scan."""
    from sklearn.covariance import ledoit_wolf

    _without_checks()

    def save(rows: pd.DataFrame) -> None:
        np.save(folder / f"shrunk{rows.index[0]}.npy", [ledoit_wolf(each)[0] for each in read(folder, rows)])

    return _for_each_scan(save, folder, cores)


def z_scores(folder: Path, cores: int) -> Work:
    """A floor: each connection's z against the controls, by a regression on age, sex and site, saved."""

    def save(rows: pd.DataFrame) -> None:
        matrices = np.array([_matrix(each) for each in read(folder, rows)])
        z = np.arctanh(matrices[:, *np.triu_indices(matrices.shape[1], 1)])
        design = pd.get_dummies(rows[["age", "sex", "site"]]).to_numpy("f4")
        controls = (rows["diagnosis"] == "control").to_numpy()
        z -= design @ (np.linalg.pinv(design[controls]) @ z[controls])
        np.save(folder / f"z{rows.index[0]}.npy", z / z[controls].std(axis=0))

    return _for_each_scan(save, folder, cores)


def mlflow_client(folder: Path, cores: int) -> Work:
    """A floor: MLflow's own client, listing the same registry."""
    from mlflow import MlflowClient

    return lambda: MlflowClient(f"sqlite:///{folder.parent}/home/mlflow.db").search_model_versions()


if __name__ == "__main__":
    peer, took = globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3])), []
    with threadpool_limits(1):
        while len(took) < 6 and sum(took) < (_QUICK_SECONDS if len(took) > 2 else _MOST_SECONDS):
            start = time.perf_counter()
            peer()
            took.append(time.perf_counter() - start)
    print(*took)
