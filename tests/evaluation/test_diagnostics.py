import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from tests.support.boards import results_of
from tests.support.cohorts import alternating, study_of, table


@pytest.fixture(scope="module")
def scored():
    """The results of 200 people in three repeats, and each one's log odds."""
    study = study_of(table(diagnosis=alternating(200)), "folds.repeats=3")
    odds = np.random.default_rng(0).normal(size=200) + study.labels - 0.5
    return results_of(study, model=odds), odds


def test_the_area_under_the_drawn_curve_is_the_reported_auc(scored):
    results, _ = scored
    across, up = results.diagnostics.roc("model")
    assert np.trapezoid(up, across) == pytest.approx(results.board.estimate("model").value, abs=0.005)


def test_the_confusion_matrix_counts_each_person_once_however_many_repeats_there_are(scored):
    results, odds = scored
    expected = confusion_matrix(results.study.labels, odds > 0)
    np.testing.assert_allclose(results.diagnostics.confusion(), expected)


@pytest.mark.parametrize("people", [14, 23, 400])
def test_no_point_of_the_agreement_is_fewer_than_five_people(people):
    study = study_of(table(age=np.arange(people) + 20.0), "folds.count=2", recipe="age")
    bins = results_of(study, model=2 * study.labels).diagnostics.agreement("model", study.units["person"])
    np.testing.assert_allclose(bins["predicted"], 2 * bins["true"])
    assert len(bins) == min(people // 5, 30) and bins["sd"].min() >= 2 * np.arange(5).std(ddof=1) - 1e-9


def test_the_calibration_curve_is_scikit_learns(scored):
    results, odds = scored
    expected = calibration_curve(
        results.study.labels, 1 / (1 + np.exp(-odds)), n_bins=10, strategy="quantile"
    )
    np.testing.assert_allclose(results.diagnostics.calibration("model"), expected[::-1], atol=1e-6)
