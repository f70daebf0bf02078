"""Which matrices can be Pearson's r."""

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from numpy.testing import assert_allclose

from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import matrix_kinds
from parcelle.readers.formats.matrices import pearson_of
from parcelle.workflows.ingest import ingest


def symmetric(values):
    return np.triu(values, 1) + np.triu(values, 1).T


def partial(x):
    precision = np.linalg.inv(np.cov(x.T) + 0.01 * np.eye(x.shape[1]))
    return symmetric(-precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision))))


def streamlines(x, density):
    random, shape = np.random.default_rng(0), (x.shape[1],) * 2
    counts = symmetric(np.ceil(random.lognormal(3, 2, shape)) * (random.random(shape) < density))
    return counts / counts.max()


def r(x):
    return np.corrcoef(x.T)


def nilearn_s(kind, x):
    return ConnectivityMeasure(kind=kind).fit_transform([x])[0]


def harmonised(x):
    shift = symmetric(np.random.default_rng(0).normal(0, 0.08, (x.shape[1],) * 2))
    return np.tanh(1.1 * np.arctanh(symmetric(r(x))) + shift)


SHAPES = pytest.mark.parametrize("shape", [(150, 30), (80, 100), (400, 100)])
SOUND = {
    "exact": r,
    "two decimals": lambda x: r(x).round(2),
    "one decimal": lambda x: r(x).round(1),
    "steps of 1/256": lambda x: (r(x) * 256).round() / 256,
    "shrunk": lambda x: nilearn_s("correlation", x),
    "harmonised": harmonised,
    "all positive": lambda x: r(x + 4 * np.sin(np.arange(len(x)))[:, None]),
    "noise": lambda x: r(np.random.default_rng(0).normal(size=x.shape)),
}
OTHERS = {
    "sparse counts": (lambda x: streamlines(x, 0.3), "streamline counts"),
    "dense counts": (lambda x: streamlines(x, 1), "streamline counts"),
    "raw counts": (lambda x: streamlines(x, 0.3) * 5000 + 30 * np.eye(x.shape[1]), "streamline counts"),
    "mean FA": (lambda x: (streamlines(x, 0.3) > 0) * (0.5 + r(x) / 5), "structural"),
    "above 0.4": (lambda x: r(x) * (r(x) > 0.4), "thresholded"),
    "beyond ±0.2": (lambda x: (r(x) * (abs(r(x)) > 0.2)).round(2), "thresholded"),
    "binary": (lambda x: 1.0 * (r(x) > 0.2), "thresholded"),
    "absolute": (lambda x: abs(r(x)), "made positive"),
    "partial": (partial, "partial correlations"),
    "nilearn's partial": (lambda x: nilearn_s("partial correlation", x), "partial correlations"),
    "uniform": (lambda x: symmetric(np.random.default_rng(0).uniform(-1, 1, r(x).shape)), "eigenvalue of -"),
}


@SHAPES
@pytest.mark.parametrize("form", SOUND)
def test_a_pearson_matrix_passes_however_it_was_rounded_or_harmonised(form, shape, series):
    matrix = SOUND[form](series(*shape))
    assert_allclose(pearson_of(matrix)[0], symmetric(matrix), atol=1e-12)


@SHAPES
@pytest.mark.parametrize("form", OTHERS)
def test_another_kind_of_matrix_is_refused_as_what_it_looks_like(form, shape, series):
    make, looks = OTHERS[form]
    with pytest.raises(ParcelleError, match=looks):
        pearson_of(make(series(*shape)))


def test_fisher_z_under_1_is_known_by_its_eigenvalues():
    z = np.arctanh(symmetric(r(np.random.default_rng(0).normal(size=(60, 100)))))
    assert abs(z).max() < 1
    with pytest.raises(ParcelleError, match="--fisher-z"):
        pearson_of(z)


def test_a_declared_kind_is_stored_and_never_mixed_with_another(series, save, source, tmp_path):
    save("p1_partial_corr.csv", matrix := partial(series(150, 30)))
    corpus = ingest(source, tmp_path / "c", atlas="toy", matrix_kind="Partial")
    assert matrix_kinds(corpus.scans).tolist() == ["partial"]
    assert_allclose(corpus.matrix("p1_toy"), matrix + np.eye(30), atol=1e-6)
    with pytest.raises(ParcelleError, match="the kind partial, and these are pearson"):
        ingest([series(150, 30)], tmp_path / "c", atlas="toy", subjects=["p2"])
    with pytest.raises(ParcelleError, match="It is a series"):
        ingest([series(150, 30)], tmp_path / "c", atlas="toy", subjects=["p2"], matrix_kind="partial")
