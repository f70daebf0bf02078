from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power, logm
from sklearn.linear_model import Ridge

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus
from parcelle.evaluation.studies import open_study
from parcelle.heads.adaptation import adapted
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.study.folds import last_reference, make_folds, references
from parcelle.study.recipe import load_recipe
from parcelle.workflows.synth import synth
from tests.support.cohorts import QUICK, fitted_on_everyone, refitted, study_of, tiny_model, validated


@pytest.fixture(scope="module")
def model(cohort):
    return tiny_model(cohort)


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """A model that has only seen another atlas."""
    return tiny_model(synth(tmp_path_factory.mktemp("other") / "corpus", 10, regions=12).location)


def with_columns(cohort, **columns):
    scans = select(cohort)
    return replace(scans, scans=scans.scans.assign(**columns))


def test_with_shuffled_labels_every_method_is_at_chance(cohort, model):
    random, labels, scores = np.random.default_rng(0), select(cohort).scans["diagnosis"], []
    for _ in range(12):
        board = validated(
            study_of(with_columns(cohort, diagnosis=random.permutation(labels)), *QUICK), model
        ).board
        scores.append([board.by_fold(method).mean() for method in board.predictions])
    assert len(scores[0]) == 8
    np.testing.assert_allclose(np.mean(scores, axis=0), 0.5, atol=0.07)


@pytest.mark.parametrize(
    ("unseen", "overrides"),
    [
        (False, ["report.label_counts=[20]"]),
        (False, ["confounds.regress=true"]),
        (False, ["mode=full", "train.epochs=2"]),
        (True, ["adaptation.steps=2"]),
    ],
)
def test_changing_a_test_folds_labels_changes_none_of_its_predictions(
    cohort, model, stranger, unseen, overrides
):
    fold, labels = np.arange(80) // 40, select(cohort).scans["diagnosis"].to_numpy()
    changed = np.where(fold == 0, np.where(np.arange(80) < 31, "patient", "control"), labels)
    before, after = (
        validated(
            study_of(with_columns(cohort, diagnosis=each, f=fold), "folds.column=f", *overrides),
            stranger if unseen else model,
        )
        for each in (labels, changed)
    )
    for old, new in zip(
        (before.board, *before.curve.values()), (after.board, *after.curve.values()), strict=True
    ):
        for method, (first, second) in old.predictions.items():
            np.testing.assert_array_equal(first.probabilities, new.predictions[method][0].probabilities)
            assert not np.allclose(second.probabilities, new.predictions[method][1].probabilities)


def test_a_test_persons_prediction_does_not_depend_on_the_other_test_scans(cohort, stranger):
    scans, overrides = with_columns(cohort, f=np.arange(80) // 40), ["folds.column=f", "adaptation.steps=2"]
    whole, fewer = (
        validated(study_of(each, *overrides), stranger).board for each in (scans, scans[np.arange(80) < 50])
    )
    for method, said in whole.predictions.items():
        np.testing.assert_allclose(said[1].scores[:10], fewer.predictions[method][1].scores, atol=2e-3)


def test_the_tangent_baseline_is_ridge_on_the_matrix_logarithm_at_the_training_mean(
    cohort, model, monkeypatch
):
    monkeypatch.setattr("parcelle.heads.ridge.PENALTIES", (1.0,))
    scans = select(cohort, where="dead_regions == 0")
    study, corpus = study_of(scans, *QUICK), Corpus(cohort)
    board = validated(study, model).board
    fold = board.folds[0]

    shrunk = np.array([(corpus.matrix(scan) + np.eye(20)) / 2 for scan in scans.scans["scan"]], dtype=float)
    whitener = fractional_matrix_power(shrunk[fold.train].mean(axis=0), -0.5)
    features = np.array([logm(whitener @ each @ whitener)[np.triu_indices(20, 1)] for each in shrunk])
    ridge = Ridge(features[fold.train].var(axis=0).sum()).fit(features[fold.train], study.labels[fold.train])
    ours = board.predictions["tangent"][0].margins[:, 1]
    assert np.corrcoef(ours, ridge.predict(features[fold.test]))[0, 1] == pytest.approx(1, abs=1e-6)


@pytest.fixture(scope="module")
def hundreds(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("hundreds") / "corpus", 800, regions=20, volumes=60).location


def test_folds_that_share_a_tangent_space_score_as_with_their_own(hundreds, model, monkeypatch):
    study = study_of(hundreds, "folds.count=4", "folds.repeats=2")
    folds, shared = make_folds(study), validated(study, model, baselines=False).board
    chosen = references(study, folds)
    assert len({units.tobytes() for units in chosen.values()}) < 4
    assert all(set(chosen[place]) <= set(fold.train) for place, fold in enumerate(folds))
    monkeypatch.setattr("parcelle.study.folds.LEAST_FOR_REFERENCE", len(study.units))
    plain = validated(study, model, baselines=False).board
    assert shared.estimate("model").value == pytest.approx(plain.estimate("model").value, abs=0.002)
    assert not np.array_equal(shared.predictions["model"][0].scores, plain.predictions["model"][0].scores)


def test_a_model_saved_at_the_last_shared_reference_predicts_what_was_fitted_there(hundreds, model):
    study = study_of(hundreds, "folds.count=4", "folds.repeats=2")
    reference = last_reference(study, make_folds(study))
    assert 150 <= len(reference) < 800
    fitted = fitted_on_everyone(study, model, reference)
    said = refitted(study, model, reference).predict(select(hundreds))["score"]
    assert np.corrcoef(said, fitted[:, 1] - fitted[:, 0])[0, 1] > 0.99999


def test_a_shared_tangent_space_does_not_depend_on_test_scans(hundreds, model):
    scans = with_columns(hundreds, f=np.arange(800) // 160)
    whole, fewer = (
        validated(study_of(each, "folds.column=f"), model, baselines=False).board.predictions["model"][1]
        for each in (scans, scans[~np.isin(np.arange(800), range(170, 320))])
    )
    np.testing.assert_allclose(whole.scores[:10], fewer.scores, atol=2e-4)


@pytest.mark.parametrize(("recipe", "metric", "regress"), [("synthetic", "auc", False), ("age", "r", True)])
def test_at_one_penalty_both_solvers_give_every_method_its_score(
    hundreds, model, monkeypatch, recipe, metric, regress
):
    monkeypatch.setattr("parcelle.heads.ridge.PENALTIES", (1.0,))
    study = study_of(
        hundreds, "folds.count=2", "folds.repeats=1", f"confounds.regress={regress}", recipe=recipe
    )
    exact = validated(study, model).board
    monkeypatch.setattr("parcelle.heads.feature_sets.MOST_EXACT", 100)
    iterative = validated(study, model).board
    for method in ("model", "network", "untrained", "tangent", "pearson"):
        # The model's mix is chosen on held-out scores, which the iterative solver takes from fewer inner folds.
        assert iterative.estimate(method, metric).value == pytest.approx(
            exact.estimate(method, metric).value, abs=0.01 if method == "model" else 0.002
        )
        assert not np.array_equal(
            iterative.predictions[method][0].scores, exact.predictions[method][0].scores
        )


def test_features_that_the_machine_cannot_hold_are_refused_before_they_are_read(cohort, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=100_000))
    monkeypatch.delattr("parcelle.corpus.selection.Selection.read")
    with pytest.raises(ParcelleError, match="80 people on synthetic20 need at least"):
        open_study(cohort, load_recipe("synthetic"), lambda scans: scans.atlases)


@pytest.mark.parametrize("mode", ["full", "scratch"])
def test_training_the_encoder_learns_a_planted_effect_and_leaves_the_parent_alone(cohort, model, mode):
    before = {name: each.clone() for name, each in model.backbone.objective.state_dict().items()}
    study = study_of(
        cohort, *QUICK, f"mode={mode}", "linear_start=false", "train.epochs=8", "train.learning_rate=0.002"
    )
    start = model if mode == "full" else Model(Backbone.blank(model.config))
    assert validated(study, start, baselines=False).board.estimate("model").low > 0.5
    torch.testing.assert_close(model.backbone.objective.state_dict(), before, rtol=0, atol=0)


def test_an_unseen_atlas_gets_trained_layers_and_the_shared_ones_stay(cohort, stranger):
    stranger = stranger.backbone
    wider = adapted(stranger, study_of(cohort, "adaptation.steps=4"), np.arange(40))
    old, new = stranger.objective.state_dict(), wider.objective.state_dict()
    untrained = stranger.extended(wider.preprocessors).objective.state_dict()
    torch.testing.assert_close({name: new[name] for name in old}, dict(old), rtol=0, atol=0)
    added = new.keys() - old.keys()
    assert added
    assert not any(torch.equal(new[name], untrained[name]) for name in added)


@pytest.mark.parametrize("mode", ["probe", "full"])
def test_age_is_predicted_better_than_by_its_mean(cohort, model, mode):
    study = study_of(
        cohort,
        *QUICK,
        f"mode={mode}",
        "linear_start=false",
        "train.learning_rate=0.002",
        "train.epochs=8",
        recipe="age",
    )
    board = validated(study, model, baselines=False).board
    assert board.estimate("model", "r").value > 0.3
    assert board.estimate("model").value < np.abs(study.labels - study.labels.mean()).mean()


def test_a_rare_class_is_not_passed_over(cohort, model):
    scans = select(cohort)
    rare = scans[(scans.scans["diagnosis"] == "control") | (np.arange(80) < 20)]
    scores = validated(study_of(rare), model).board.estimates("tangent")
    assert min(scores["sensitivity"].value, scores["specificity"].value) > 0.55


def test_a_label_that_follows_the_site_adds_nothing_and_vanishes_when_the_site_is_regressed_out(
    cohort, model
):
    follows = select(cohort).scans["site"].isin(["site1", "site2"]) ^ (
        np.random.default_rng(0).random(80) < 0.08
    )
    scans = with_columns(cohort, diagnosis=np.where(follows, "patient", "control"))
    board = validated(study_of(scans), model).board
    assert board.estimate("model").value > 0.6
    assert board.compare("model_and_confounds", "confounds").outcome == "not distinguishable"
    assert validated(study_of(scans, "confounds.regress=true"), model).board.estimate("model").value < 0.6


def test_a_real_effect_grows_with_the_labels(cohort, model):
    study = study_of(cohort, *QUICK, "report.label_counts=[6,60]")
    result = validated(study, model, baselines=False)
    assert result.curve[6].estimate("model").value < result.curve[60].estimate("model").value - 0.05


def test_folds_as_ray_tasks_give_the_same_predictions(cohort, model, ray_address):
    overrides = "folds.count=2", "folds.repeats=1"
    here = validated(study_of(cohort, *overrides), model).board
    with open_executor() as executor:
        there = validated(study_of(select(cohort, executor=executor), *overrides), model).board
    for method, said in here.predictions.items():
        np.testing.assert_allclose(said[1].scores, there.predictions[method][1].scores, atol=1e-4)
