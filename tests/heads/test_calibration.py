import numpy as np

from parcelle.heads.calibration import Calibration, calibrate, transfer_calibration
from parcelle.study.target import Prediction, Target

BINARY = Target("label", ("no", "yes"))


def test_calibration_recovers_the_true_probabilities_of_a_rare_class():
    random = np.random.default_rng(0)
    labels = (random.random(20_000) < 0.1).astype(int)
    value = random.normal(1.5 * labels)
    raw = np.column_stack([np.zeros_like(value), 7 * value + 40])
    said = Prediction(calibrate(BINARY, labels, raw)(raw), BINARY.prior(labels))

    true = 1 / (1 + 9 * np.exp(1.5**2 / 2 - 1.5 * value))
    assert np.abs(said.probabilities[:, 1] - true).mean() < 0.005
    assert (said.decisions == (value > 0.75)).mean() > 0.98
    np.testing.assert_array_equal(said.decisions, said.probabilities[:, 1] > labels.mean())


def test_calibration_never_reverses_a_ranking():
    labels = np.array([0, 0, 0, 1, 1, 1])
    raw = np.column_stack([np.zeros(6), -np.arange(6.0)])
    assert (np.diff(np.diff(calibrate(BINARY, labels, raw)(raw), axis=1), axis=0) < 0).all()


def test_a_calibration_carries_over_to_scores_of_another_scale_and_offset():
    first = np.random.default_rng(0).normal(size=(50, 2))
    second, calibration = 7 * first + [3, -1], Calibration(np.array([0.4]), np.array([0.2, -0.2]))
    np.testing.assert_allclose(
        transfer_calibration(calibration, BINARY, first, second)(second), calibration(first)
    )
