"""A head from another cohort as the prior of a local fit."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from parcelle.corpus.selection import select
from parcelle.heads.calibration import Validity
from parcelle.heads.feature_sets import FeatureSet, Prior
from parcelle.heads.linear_score import EMBEDDING, LinearScore
from parcelle.heads.priors import Priors, _untried, prior_weights
from parcelle.heads.probe import Probe
from parcelle.study.target import Prediction, Target
from parcelle.workflows.finetune import finetune
from parcelle.workflows.synth import synth
from tests.support.cohorts import (
    QUICK,
    alternating,
    edited,
    fitted_on_everyone,
    forgetful,
    refitted,
    study_of,
    table,
    tiny_model,
    validated,
)


@pytest.mark.parametrize(("noise", "least"), [(0.5, 0.75), (100, 0.35)])
def test_a_good_prior_is_trusted_a_useless_one_is_dropped_and_the_rule_gives_the_fitted_scores(noise, least):
    random = np.random.default_rng(0)
    vectors, truth = random.normal(size=(1300, 900)), random.normal(size=(900, 1))
    ages, prior = (vectors @ truth)[:, 0] + 200, truth + noise * random.normal(size=(900, 1))
    study, train = study_of(table(age=ages / 4), recipe="age"), np.arange(300)
    features = FeatureSet.of(np.arange(1300), vectors)
    rule = LinearScore({EMBEDDING: prior})
    features = replace(features, prior=Prior(features.scored(rule), Validity(0.6), rule))
    fit = Probe(study, {"a": features}).fit(train, study.labels)
    alone = np.corrcoef(Ridge(900).fit(vectors[train], ages[train]).predict(vectors[300:]), ages[300:])[0, 1]
    assert np.corrcoef(fit.scores[300:, 0], ages[300:])[0, 1] > max(least, alone - 0.05)
    np.testing.assert_allclose(
        fit.rules["a"](embedding=vectors, design=np.ones((1300, 1))), fit.fitted, atol=1e-6
    )


@pytest.fixture(scope="module")
def carried(tmp_path_factory):
    """A model that is fine-tuned on 300 people, and a small site with the same disorder."""
    folder = tmp_path_factory.mktemp("prior")
    synth(folder / "large", 300, regions=20, seed=11)
    synth(folder / "small", 32, regions=20, sites=1, seed=12)
    tuned = refitted(study_of(folder / "large"), tiny_model(folder / "large"))
    tuned.save(folder / "model")
    return tuned, folder


def test_a_small_site_gains_from_a_prior_and_the_network_is_not_credited(carried, tmp_path):
    bundle, folder = carried
    finetune("synthetic", folder / "model", folder / "small", tmp_path, ["folds.count=4"], register=False)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    local, carried = (metrics["baselines"][name]["auc"] for name in ("tangent", "tangent_prior"))
    assert min(carried, metrics["model"]["auc"]) > local + 0.05
    assert metrics["verdict"]["difference"] == pytest.approx(metrics["model"]["auc"] - carried)
    assert "heads that were fitted on other people" in (tmp_path / "report.html").read_text()

    study = study_of(folder / "small")
    fitted = fitted_on_everyone(study, bundle)
    expected = Prediction(fitted, study.target.prior(study.labels)).probabilities[:, 1]
    np.testing.assert_allclose(
        forgetful(tmp_path / "model").predict(folder / "small")["probability"], expected, atol=1e-3
    )


def test_a_prior_follows_its_classes_and_can_be_left_out(carried):
    bundle, folder = carried

    def board(*overrides):
        return validated(study_of(folder / "small", *QUICK, *overrides), bundle).board

    assert board("label.positive=control").estimate("tangent_prior").value > 0.7
    assert "tangent_prior" not in board("prior=false").predictions
    barely_trained = ["mode=full", "train.epochs=1", "train.learning_rate=1e-9"]
    assert board(*barely_trained).estimate("network").value > 0.65


@pytest.mark.parametrize(
    ("columns", "untried"),
    [
        ({"age": 14}, False),
        ({"age": 70}, True),
        ({"age": 14, "task": "REST1"}, False),
        ({"age": 14, "task": "film"}, True),
        ({}, False),
    ],
)
def test_a_head_is_untried_at_other_ages_and_in_other_tasks(columns, untried):
    study = study_of(table(diagnosis=alternating(10), **columns))
    training = {"age": {"mean": 16, "sd": 5}, "tasks": ["rest"]}
    head = SimpleNamespace(evidence=None, training=training)
    assert _untried(head, study).tolist() == [untried] * 10


@pytest.mark.parametrize(("untried", "home_spread"), [(True, 1), (False, 3)])
def test_an_untried_head_or_one_from_a_wider_range_has_to_earn_its_weight(untried, home_spread):
    def share(people, r, *record):
        random, shares = np.random.default_rng(0), []
        for _ in range(50):
            labels, noise, other = random.normal(size=(3, people, 1))
            local, head = 0.3 * labels + other, r * labels + np.sqrt(1 - r**2) * noise
            own, theirs = prior_weights(Target("age"), labels[:, 0], local, head - head.mean(), *record)
            shares.append(theirs.item() / (theirs.item() + own))
        return np.mean(shares)

    doubted = Validity(0.7, home_spread)
    assert share(20, 0, Validity(0.7, 1), 20) > 0.2
    assert share(20, 0, doubted, 20, untried) < 0.05
    assert share(300, 0.35, doubted, 300, untried) > 0.4


@pytest.mark.parametrize("named", [False, True])
def test_a_head_for_another_label_with_the_same_classes_is_kept_and_refuses_nobody(cohort, named, tmp_path):
    def tuned(model, column, where):
        label = {"name": column if named else None, "column": column, "positive": "yes"}
        return finetune({"label": label}, model, scans, overrides=[*QUICK, f"data.where={where}"])

    answers = np.random.default_rng(0).choice(["no", "yes"], (2, 80))
    columns = {"smoker": answers[0], "depressed": answers[1], "half": np.arange(80) // 40}
    scans = edited(cohort, tmp_path / "habits", lambda index: index.assign(**columns))
    smoker = tuned(tiny_model(cohort), "smoker", "half == 0").model
    model = tuned(smoker, "depressed", "half >= 0").model
    assert {name: head.target.name for name, head in model.heads.items()} == {
        "custom-earlier1": "smoker",
        "custom": "depressed",
    }
    others = study_of(
        select(scans, "half == 1"),
        "label.column=depressed",
        "label.classes=null",
        "label.positive='yes'",
        "label.name=depressed",
    )
    assert (Priors.of(smoker.backbone, smoker.heads.values(), others).matching is None) == named
