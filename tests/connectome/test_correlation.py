import numpy as np

from parcelle.connectome.correlation import MeanConnectome, pearson, unpack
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
