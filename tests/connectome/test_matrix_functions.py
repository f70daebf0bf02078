import numpy as np
import scipy.linalg

from parcelle.connectome.correlation import pack, unpack
from parcelle.connectome.matrix_functions import TangentSpace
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
