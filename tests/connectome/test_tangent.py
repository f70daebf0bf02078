import numpy as np
import scipy.linalg

from parcelle.connectome.correlation import MeanConnectome, pack, pearson, unpack
from parcelle.connectome.matrix_functions import TangentSpace
from tests.support.graphs import features


def test_pearson_matches_numpy_and_masks_regions_without_signal():
    series = np.random.default_rng(0).normal(1000, 1, (50, 6))
    series[:, 1], series[7, 4] = 0.1, np.nan
    matrix, present = pearson(series)
    assert present.tolist() == [True, False, True, True, False, True]
    np.testing.assert_allclose(matrix[present][:, present], np.corrcoef(series[:, present].T))
    assert not matrix[~present].any()


def test_the_mean_skips_dead_regions():
    scans = features()
    matrices = np.where(
        scans["present"][:, None] & scans["present"][:, :, None], unpack(scans["triangle"]), np.nan
    )
    mean = MeanConnectome(20).add(scans["triangle"], scans["present"]).matrix()
    np.testing.assert_allclose(mean, np.nanmean(matrices, axis=0), atol=1e-6)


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
