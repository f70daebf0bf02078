import numpy as np
import pytest
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from parcelle.atlases.geometry import soft_polar_factor
from parcelle.privacy.membership import (
    Membership,
    membership_auc,
    trace_alignment,
    trace_axes,
    trace_copies,
    trace_mean,
    worst_test,
)

MEMBER = np.arange(400) < 200


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_auc_matches_scikit_learn_and_no_one_is_their_own_reference(random):
    scores = np.round(random.normal(size=400) + MEMBER)
    assert membership_auc(lambda reference: scores, MEMBER) == pytest.approx(roc_auc_score(MEMBER, scores))
    assert membership_auc(lambda reference: reference.astype(float), MEMBER) == 0.5


def test_a_mean_is_traced_as_theory_says(random):
    scans, strangers = random.normal(size=(400, 2000)), random.normal(size=(200, 2000))
    separation = 2000 / 200 / np.sqrt(2000 * (1 / 200 + 1 / 180))
    found = membership_auc(trace_mean(scans - scans[MEMBER].mean(axis=0)), MEMBER)
    assert found == pytest.approx(norm.cdf(separation / 2**0.5), abs=0.04)
    assert membership_auc(trace_mean(scans - strangers.mean(axis=0)), MEMBER) == pytest.approx(0.5, abs=0.08)


STORES = {
    "axes": lambda scans, own: trace_axes(scans, PCA(16, random_state=0).fit(own).components_),
    "copies": lambda scans, own: trace_copies(scans, own + np.random.default_rng(1).normal(size=own.shape)),
    "alignment": lambda scans, own: trace_alignment(
        scans.reshape(-1, 40, 25), soft_polar_factor(own.reshape(-1, 40, 25).sum(axis=0))
    ),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_what_was_made_of_the_members_is_traced_and_what_was_made_of_strangers_is_not(store, random):
    scans, strangers = random.normal(size=(400, 1000)), random.normal(size=(200, 1000))
    assert membership_auc(store(scans, scans[MEMBER]), MEMBER) > 0.75
    assert membership_auc(store(scans, strangers), MEMBER) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("auc", "held_out", "verdict"),
    [
        (0.64, 83, "passed"),
        (0.66, 83, "failed"),
        (0.5, 8, "unknown"),
        (0.7, 8, "unknown"),
        (0.9, 8, "failed"),
        (None, 0, "unknown"),
    ],
)
def test_a_few_held_out_people_can_fail_a_model_but_cannot_pass_it(auc, held_out, verdict):
    test = Membership("mean", "cc200", auc, 200, held_out)
    assert Membership.from_json(test.to_json()).verdict == verdict
    assert worst_test([Membership("axes", "cc200", 0.5, 200, 200), test]) == (
        None if verdict == "passed" else test
    )


@pytest.mark.parametrize("held_out", [4, 8, 19, 20])
def test_weights_that_leak_pass_as_seldom_with_few_people_held_out_as_with_enough(held_out):
    random, member = np.random.default_rng(0), np.arange(10 * held_out) >= held_out

    def passes():  # A lead of 1.2 is a true AUC of 0.8.
        scores = random.normal(1.2 * member)
        auc = membership_auc(lambda _: scores, member)
        return Membership("weights", "toy", auc, member.sum(), held_out).verdict == "passed"

    assert np.mean([passes() for _ in range(200)]) <= 0.05
