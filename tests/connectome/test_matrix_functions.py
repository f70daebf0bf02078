import numpy as np
import pytest
import scipy.linalg

from parcelle.connectome.correlation import pack, unpack
from parcelle.connectome.matrix_functions import TangentSpace, logarithm
from tests.support.graphs import features


def test_tangent_features_match_scipy():
    scans = features(dead=False)
    matrices = unpack(scans["triangle"]).astype(float)
    shrunk = (matrices + np.eye(20)) / 2
    whitener = scipy.linalg.fractional_matrix_power(shrunk.mean(axis=0), -0.5)
    expected = pack(scipy.linalg.logm(whitener @ shrunk[0] @ whitener))
    np.testing.assert_allclose(TangentSpace(matrices.mean(axis=0))(*scans.values())[0], expected, atol=1e-5)


def test_dead_regions_alone_are_no_departure_from_the_reference():
    mean, present = unpack(features(dead=False)["triangle"]).mean(axis=0), np.arange(20) > 5
    masked = pack(mean * np.outer(present, present))
    np.testing.assert_allclose(TangentSpace(mean)(masked[None], present[None]), 0, atol=1e-5)


@pytest.mark.parametrize("most_regions", [0, 40])
@pytest.mark.parametrize("least", [1e-4, 1])
def test_a_logarithm_has_the_logarithms_of_the_eigenvalues_whatever_else_is_in_its_batch(
    least, most_regions, monkeypatch
):
    monkeypatch.setattr("parcelle.connectome.matrix_functions.MOST_SQUARED", most_regions)
    spectra = [
        np.geomspace(*ends, 40) for ends in ((1, 1), (1, 2), (1, 90), (0.9, 30), (0.05, 12), (0.01, 20))
    ]
    spectra = np.array([*spectra, [1] * 39 + [60], np.linspace(-0.5, 4, 40), np.zeros(40)])
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0]
    matrices = ((axes * spectra[:, None]) @ axes.T).astype("f4")
    found, expected = logarithm(matrices, least), np.log(np.maximum(spectra, least))
    np.testing.assert_allclose(axes.T @ found @ axes, expected[:, None] * np.eye(40), atol=1e-4, rtol=1e-4)
    np.testing.assert_array_equal(found, [logarithm(each[None], least)[0] for each in matrices])
