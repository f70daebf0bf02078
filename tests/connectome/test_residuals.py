import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

from parcelle.connectome.correlation import pack, pearson
from parcelle.connectome.matrix_functions import correlation_of, square_root
from parcelle.connectome.residuals import Decoded, ResidualModel


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_any_symmetric_matrix_becomes_a_valid_correlation_matrix(seed, scale):
    values = np.random.default_rng(seed).normal(0, scale, (12, 12))
    valid = correlation_of(square_root(values + values.T)).astype("f4")
    assert (np.diag(valid) == 1).all() and (valid == valid.T).all() and np.linalg.eigvalsh(valid).min() > 0


def test_drawn_residuals_restore_the_sampling_noise_of_short_scans():
    random = np.random.default_rng(0)
    truth, latents = 0.3 + 0.7 * np.eye(12), random.normal(size=(600, 2))
    # The default method would draw other numbers on other processors, since the eigenvalues are tied.
    series = random.multivariate_normal(np.zeros(12), truth, (2, 600, 40), method="cholesky")
    fitted, fresh = (np.stack([pearson(scan)[0] for scan in half]) for half in series)
    decoded = Decoded(latents, np.broadcast_to(truth, fitted.shape))
    drawn = ResidualModel.calibrated(fitted, decoded, np.arange(600), decoded, 8, 0).sample(decoded, random)
    ours, theirs = (np.median(cdist(pack(each), pack(fitted)).min(axis=1)) for each in (drawn, fresh))
    assert abs(ours / theirs - 1) < 0.04
    assert ks_2samp(pack(drawn).ravel(), pack(fresh).ravel()).statistic < 0.04
    np.testing.assert_allclose(
        *(np.linalg.eigvalsh(each).mean(axis=0) for each in (drawn, fresh)), rtol=0.1, atol=0.02
    )


def test_a_few_scans_give_no_directions_that_could_be_one_persons():
    random = np.random.default_rng(0)
    real = np.stack([pearson(random.normal(size=(30, 8)))[0] for _ in range(7)])
    model = ResidualModel.fit(
        real, Decoded(random.normal(size=(7, 5)), np.broadcast_to(np.eye(8), real.shape)), 64, 0.1
    )
    assert len(model.directions) == 0
    np.testing.assert_allclose(model.trend[1:], 0, atol=1e-9)


def test_blur_is_so_many_standard_errors_of_the_trend_and_adds_no_variance():
    random = np.random.default_rng(0)
    real = np.stack([pearson(random.normal(size=(60, 20)))[0] for _ in range(200)])
    decoded = Decoded(random.normal(size=(200, 4)), np.broadcast_to(np.eye(20), real.shape))
    plain, blurred = (ResidualModel.fit(real, decoded, 0, 0.1, blur) for blur in (0, 2))
    # These latents say nothing of the scans, so the plain slopes are errors of estimation alone.
    assert abs((blurred.trend - plain.trend).std() / plain.trend[1:].std() - 2) < 0.15
    spreads = [pack(each.sample(decoded, random)).std() for each in (plain, blurred)]
    assert abs(spreads[1] / spreads[0] - 1) < 0.02
