from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm, ttest_ind
from sklearn.linear_model import Ridge

from parcelle.evaluation.chance import against_chance, chance_level
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.methods import Method, Training
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.calibration import Validity
from parcelle.heads.feature_sets import FeatureSet, Prior
from parcelle.heads.probe import Probe
from parcelle.people.groups import shuffled_labels
from parcelle.study.folds import Fold, make_folds
from parcelle.study.target import Prediction, Target
from tests.support.boards import by_role, results_of
from tests.support.cohorts import alternating, study_of, table


def ridge_against_chance(study, vectors, prior=None):
    everyone = Training(np.arange(len(vectors)))
    features = {"a": replace(FeatureSet.of(everyone.units, vectors), prior=prior)}
    ridge = Method("ridge", "model", lambda _: Probe(study, features))
    board = cross_validate(study, [ridge], make_folds(study)).board
    return against_chance(study, board, everyone.learner(ridge).fit(everyone.units, study.labels))


def frozen_against_chance(study, scores):
    everyone = np.arange(len(scores))
    said = by_role(model=[Prediction(scores, study.target.prior(study.labels))])
    board = Scoreboard(study.target, study.labels, study.groups, [Fold(0, 0, everyone[:0], everyone)], said)
    return against_chance(study, board)


def test_a_measurement_beats_chance_by_its_correlation():
    random = np.random.default_rng(0)
    study = study_of(table(age=random.uniform(20, 60, 200)), recipe="age")
    noise = random.normal(40, 10, 200)
    assert results_of(study, model=noise + study.labels - 40).against_chance.beats
    assert not results_of(study, model=noise).against_chance.beats


def test_the_smoother_gives_the_scores_of_ridge_refitted_without_each_family():
    random, family = np.random.default_rng(0), np.arange(30) // 2
    study = study_of(table(age=random.uniform(20, 60, 30), family=family), recipe="age")
    vectors, everyone = random.normal(size=(30, 50)), np.arange(30)
    (ridge,) = Probe(study, {"a": FeatureSet.of(everyone, vectors)}).fit(everyone, study.labels).ridges
    other, train = random.normal(size=30), family != 3
    refitted = Ridge(10 * vectors.var(axis=0).sum()).fit(vectors[train], other[train])
    expected = refitted.predict(vectors[~train]) - other[train].mean()
    np.testing.assert_allclose((ridge.smoother(10.0) @ other)[~train], expected, atol=1e-5)


def test_p_does_not_depend_on_the_folds():
    vectors = np.random.default_rng(1).normal(np.arange(60)[:, None] % 2 * 0.2, size=(60, 40))
    scans = table(diagnosis=alternating(60))
    found = [
        ridge_against_chance(study_of(scans, *folds), vectors)
        for folds in (["folds.repeats=1"], ["folds.repeats=3"], ["folds.count=3"])
    ]
    assert len({each.value for each in found}) == 3
    assert len({each.p for each in found}) == 1
    assert 0.001 < found[0].p < 0.2


def test_a_frozen_models_p_is_that_of_the_t_test():

    study = study_of(table(diagnosis=alternating(80)), "report.permutations=10000")
    scores = np.random.default_rng(0).normal(0.3 * study.labels)
    expected = ttest_ind(scores[study.labels == 1], scores[study.labels == 0], alternative="greater").pvalue
    assert frozen_against_chance(study, np.outer(scores, [0, 1])).p == pytest.approx(expected, abs=0.01)


def test_a_carried_head_beats_chance_where_the_local_labels_are_too_few():
    random, study = np.random.default_rng(0), study_of(table(diagnosis=alternating(30)), "folds.repeats=1")
    vectors, scores = random.normal(size=(30, 200)), np.outer(random.normal(2 * study.labels), [-1, 1])
    assert not ridge_against_chance(study, vectors).beats
    assert ridge_against_chance(study, vectors, Prior(scores, Validity(), None)).beats


@pytest.mark.parametrize(("crossed", "answer"), [(0.15, "not shown"), (0, "untested")])
@pytest.mark.parametrize("column", ["site", "scanner"])
def test_telling_the_sites_apart_does_not_beat_chance(column, crossed, answer):
    random, site = np.random.default_rng(0), np.arange(120) % 2
    diagnosis = np.where(site ^ (random.random(120) < crossed), "patient", "control")
    results = results_of(
        study_of(table(diagnosis=diagnosis, **{column: site})), model=random.normal(5 * site)
    )
    assert results.against_chance.low > 0.6
    assert (results.against_chance.beats, results.against_chance.within) == (False, f"{column}s")
    assert np.isnan(results.against_chance.p) == (answer == "untested")


def test_tasks_are_shuffled_within_each_person():
    random, person = np.random.default_rng(0), np.arange(12).repeat(2)
    study = study_of(table(subject=person.astype(str), diagnosis=alternating(24)), "unit=scan")
    offsets = random.normal(0, 10, 12)[study.groups]
    found = frozen_against_chance(study, np.outer(offsets + study.labels, [0, 1]))
    assert found.within == "people"
    assert found.p < 0.002


def test_shuffles_keep_each_sites_labels_and_each_persons_one_label():
    person = np.arange(80).repeat(2)
    diagnosis = np.where((person % 4 == 0) | (person >= 60), "patient", "control")
    study = study_of(table(subject=person.astype(str), diagnosis=diagnosis, site=person // 40), "unit=scan")
    for labels in shuffled_labels(
        study.labels, study.groups, study.units["site"], 10, np.random.default_rng(0)
    ):
        units = study.units.assign(shuffled=labels)
        assert (units["shuffled"] != units["label"]).any()
        assert units.groupby("site")["shuffled"].sum().equals(units.groupby("site")["label"].sum())
        assert units.groupby("person")["shuffled"].nunique().max() == 1


def test_the_smallest_detectable_auc_is_that_of_a_power_calculation():

    study = study_of(table(diagnosis=np.where(np.arange(400) < 100, "patient", "control")))
    found = frozen_against_chance(study, np.random.default_rng(0).normal(size=(400, 2)))
    for people, auc in found.smallest_detectable.items():
        distance = (norm.ppf(0.95) + norm.ppf(0.8)) / np.sqrt(people * 0.25 * 0.75)
        assert auc == pytest.approx(norm.cdf(distance / np.sqrt(2)), abs=0.006)
    assert list(found.smallest_detectable) == [400, 800, 1600]


def test_a_family_that_cannot_be_exchanged_counts_for_nothing_in_the_smallest_detectable_score():
    family = np.r_[np.arange(100), np.full(100, 100)]
    scores = np.random.default_rng(0).normal(size=(200, 2))
    alone, beside = (
        frozen_against_chance(
            study_of(table(diagnosis=alternating(size), family=family[:size])), scores[:size]
        )
        for size in (100, 200)
    )
    assert beside.smallest_detectable[200] == pytest.approx(alone.smallest_detectable[100], abs=0.015)


def test_folds_that_lack_classes_raise_the_level_of_chance():
    labels, everyone = np.tile([0, 1], 200) + np.repeat([0, 2], 200), np.arange(400)
    halves = np.split(everyone, 2)
    folds = [Fold(0, at, halves[1 - at], halves[at]) for at in (0, 1)]
    # It knows which classes a fold has, and nothing else.
    guesses = [Prediction(np.eye(4)[np.full(200, first)], np.full(4, 0.25)) for first in (0, 2)]
    board = Scoreboard(Target("task", tuple("abcd")), labels, everyone, folds, by_role(model=guesses))
    assert board.estimate("model").value == chance_level(board, "balanced_accuracy") == 0.5
