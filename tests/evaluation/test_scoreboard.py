import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.accuracy.false_verdicts import simulate
from parcelle.evaluation.metrics import measure
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target
from tests.support.boards import by_role, results_of
from tests.support.cohorts import alternating, study_of, table

BINARY = Target("label", ("no", "yes"))
EVEN = np.array([0.5, 0.5])


def said(margins):
    return Prediction(np.column_stack([np.zeros(len(margins)), margins]), EVEN)


def test_binary_metrics_match_scikit_learn_with_weights_and_ties():
    random = np.random.default_rng(0)
    labels, weights = random.integers(0, 2, 90), random.exponential(size=90)
    prediction = said(random.normal(labels).round(1))
    called, probability, weighted = (
        prediction.decisions,
        prediction.probabilities[:, 1],
        {"sample_weight": weights},
    )
    expected = {
        "auc": metrics.roc_auc_score(labels, probability, **weighted),
        "accuracy": metrics.accuracy_score(labels, called, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, called, **weighted),
        "f1": metrics.f1_score(labels, called, **weighted),
        "sensitivity": metrics.recall_score(labels, called, **weighted),
        "specificity": metrics.recall_score(labels, called, pos_label=0, **weighted),
        "brier": metrics.brier_score_loss(labels, probability, **weighted),
    }
    found = measure(BINARY, labels, prediction, weights[None])
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)


def test_metrics_of_three_classes_and_of_regression_match_references():
    random, ones = np.random.default_rng(0), np.ones((1, 90))
    labels = random.integers(0, 3, 90)
    prediction = Prediction(random.normal(np.eye(3)[labels]), np.full(3, 1 / 3))
    found = measure(Target("task", tuple("abc")), labels, prediction, ones)
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, prediction.probabilities, multi_class="ovr")
    )
    assert found["f1"] == pytest.approx(metrics.f1_score(labels, prediction.decisions, average="macro"))

    ages = random.uniform(8, 70, 90)
    guesses = random.normal(ages, 9)
    found = measure(Target("age"), ages, Prediction(guesses[:, None], None), ones)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(ages, guesses))
    assert found["r"] == pytest.approx(stats.pearsonr(ages, guesses).statistic)


def test_calibration_error_is_the_gap_between_stated_and_observed_shares():
    labels = np.array([1] * 6 + [0] * 4)
    found = measure(BINARY, labels, said(np.full(10, np.log(0.85 / 0.15))), np.ones((1, 10)))
    assert found["calibration_error"] == pytest.approx(0.25)


def outside(labels, groups, margins):
    everyone = np.arange(len(labels))
    return Scoreboard(
        BINARY, labels, groups, [Fold(0, 0, everyone[:0], everyone)], by_role(model=[said(margins)])
    )


def test_the_interval_of_an_outside_auc_matches_delong_and_repeated_scans_do_not_narrow_it():
    labels = np.arange(200) % 2
    margins = np.random.default_rng(0).normal(labels)
    wins = margins[labels == 1][:, None] > margins[labels == 0]
    delong = np.sqrt(wins.mean(axis=0).var(ddof=1) / 100 + wins.mean(axis=1).var(ddof=1) / 100)

    once = outside(labels, np.arange(200), margins).estimate("model")
    assert once.high - once.low == pytest.approx(2 * 1.96 * delong, rel=0.1)
    fivefold = outside(labels.repeat(5), np.arange(200).repeat(5), margins.repeat(5)).estimate("model")
    assert (fivefold.low, fivefold.high) == pytest.approx((once.low, once.high))


def test_a_lower_error_is_the_better_one():
    random = np.random.default_rng(0)
    ages, everyone = random.uniform(8, 70, 100), np.arange(100)
    guesses = {
        name: [Prediction(random.normal(ages, noise)[:, None], None)]
        for name, noise in (("model", 2), ("tangent", 9))
    }
    board = Scoreboard(
        Target("age"), ages, everyone, [Fold(0, 0, everyone[:0], everyone)], by_role(**guesses)
    )
    assert (board.compare("model", "tangent").outcome, board.compare("tangent", "model").outcome) == (
        "better",
        "worse",
    )


@pytest.mark.parametrize(("noise", "exact"), [(0, True), (0.01, False)])
def test_a_method_minus_itself_is_exactly_zero_and_a_near_copy_is_uncertain(noise, exact):
    study, random = study_of(table(diagnosis=alternating(60))), np.random.default_rng(0)
    scores = random.normal(study.labels)
    found = results_of(study, model=scores, tangent=random.normal(scores, noise)).verdict
    assert ((found.difference, found.low, found.high, found.p) == (0, 0, 0, 1)) == exact
    assert (found.high - found.low > 0.03) != exact
    assert found.outcome == "not distinguishable"


def test_equally_good_methods_are_seldom_called_different_and_a_better_one_is():
    equal = simulate(trials=120, signals=(0.8, 0.8))
    assert equal["different"] <= 0.06 < 0.15 < equal["plain_t_test"]
    assert simulate(trials=10, signals=(2.0, 0.0))["different"] == 1


def test_intervals_are_the_same_when_the_bootstrap_is_drawn_in_parts(monkeypatch):
    labels, everyone = np.arange(60) % 2, np.arange(60)
    said = Prediction(np.random.default_rng(0).normal(np.eye(2)[labels]), np.full(2, 0.5))

    def estimate():
        folds, target = [Fold(0, 0, everyone[:0], everyone)], Target("label", ("no", "yes"))
        return Scoreboard(target, labels, everyone // 2, folds, by_role(model=[said])).estimate("model")

    whole = estimate()
    monkeypatch.setattr("parcelle.evaluation.scoreboard._WEIGHTS_AT_ONCE", 1000)
    assert vars(estimate()) == pytest.approx(vars(whole))
