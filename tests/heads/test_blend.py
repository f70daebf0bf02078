"""The linear start, and the prior from an earlier diagnosis."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from parcelle.corpus.store import Corpus
from parcelle.heads.blend import supported_mix
from parcelle.heads.calibration import Validity
from parcelle.heads.feature_sets import FeatureSet, Prior
from parcelle.heads.linear_score import EMBEDDING, LinearScore
from parcelle.heads.probe import Probe
from parcelle.study.target import Prediction, Target
from parcelle.workflows.finetune import finetune
from parcelle.workflows.synth import synth
from tests.support.cohorts import (
    QUICK,
    fitted_on_everyone,
    forgetful,
    refitted,
    study_of,
    table,
    tiny_model,
    validated,
)


def evidence(random, labels, distance):
    """The log-likelihoods of a measure whose classes lie `distance` apart."""
    return np.outer(random.normal(distance * (labels - 0.5)) * distance, [-0.5, 0.5])


@pytest.mark.parametrize("people", [40, 600])
def test_noise_costs_the_linear_model_next_to_nothing_and_a_second_signal_is_taken_in(people):
    random, target = np.random.default_rng(0), Target("label", ("no", "yes"))
    labels, gains = np.arange(people + 2000) % 2, {"noise": [], "signal": []}
    for _ in range(40):
        linear = evidence(random, labels, 1.2)
        networks = {
            "noise": evidence(random, random.permutation(labels), 1.2),
            "signal": evidence(random, labels, 1.2),
        }
        for name, network in networks.items():
            mix = supported_mix(target, labels[:people], np.arange(people), linear[:people], network[:people])
            scores = [
                roc_auc_score(labels[people:], each[people:] @ [-1, 1])
                for each in (mix(linear, network), linear)
            ]
            gains[name].append(scores[0] - scores[1])
    assert np.mean(gains["noise"]) > -0.01
    assert np.mean(np.array(gains["noise"]) == 0) > 0.7
    # Two independent measures lie 1.2 √2 apart, for an AUC of 0.885 against 0.802.
    assert np.mean(gains["signal"]) == pytest.approx(0.083, abs=0.015)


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
def source(tmp_path_factory):
    """A model that is fine-tuned on 300 people, and a small site with the same disorder."""
    folder = tmp_path_factory.mktemp("prior")
    synth(folder / "large", 300, regions=20, seed=11)
    synth(folder / "small", 32, regions=20, sites=1, seed=12)
    tuned = refitted(study_of(folder / "large"), tiny_model(folder / "large"))
    tuned.save(folder / "model")
    return tuned, folder


def test_a_small_site_gains_from_a_prior_and_the_network_is_not_credited(source, tmp_path):
    bundle, folder = source
    finetune("synthetic", folder / "model", folder / "small", tmp_path, ["folds.count=4"], register=False)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    local, carried = (metrics["baselines"][name]["auc"] for name in ("tangent", "tangent_prior"))
    assert min(carried, metrics["model"]["auc"]) > local + 0.05
    assert metrics["verdict"]["difference"] == pytest.approx(metrics["model"]["auc"] - carried)
    assert "That difference is due to" in (tmp_path / "report.html").read_text()

    study = study_of(folder / "small")
    fitted = fitted_on_everyone(study, bundle)
    expected = Prediction(fitted, study.target.prior(study.labels)).probabilities[:, 1]
    np.testing.assert_allclose(
        forgetful(tmp_path / "model").predict(folder / "small")["probability"], expected, atol=1e-3
    )


def test_a_prior_follows_its_classes_and_can_be_left_out(source):
    bundle, folder = source

    def board(*overrides):
        return validated(study_of(folder / "small", *QUICK, *overrides), bundle).board

    assert board("label.positive=control").estimate("tangent_prior").value > 0.7
    assert "tangent_prior" not in board("prior=false").predictions
    barely_trained = ["mode=full", "train.epochs=1", "train.learning_rate=1e-9"]
    assert board(*barely_trained).estimate("network").value > 0.65


def test_a_network_that_knows_nothing_is_said_to_contribute_nothing(cohort, tmp_path):
    blind = tiny_model(cohort)
    blind.backbone.objective.encoder.norm.weight.data.zero_()
    blind.save(tmp_path / "blind")
    metrics = finetune(
        "synthetic", tmp_path / "blind", cohort, tmp_path / "out", QUICK, register=False
    ).metrics()
    assert metrics["model"] == metrics["baselines"]["tangent"]
    assert "The network contributes nothing" in (tmp_path / "out/report.html").read_text()
    ill = Corpus(cohort).scans["diagnosis"] == "patient"
    assert roc_auc_score(ill, forgetful(tmp_path / "out/model").predict(cohort)["probability"]) > 0.9
