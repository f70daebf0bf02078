"""A model starts at tangent ridge, and takes in its network only if that helps."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from parcelle.corpus.store import Corpus
from parcelle.heads.blend import supported_mix
from parcelle.study.target import Target
from parcelle.workflows.finetune import finetune
from tests.support.cohorts import (
    QUICK,
    forgetful,
    tiny_model,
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


def test_a_network_that_knows_nothing_is_said_to_contribute_nothing(cohort, tmp_path):
    blind = tiny_model(cohort)
    blind.backbone.objective.encoder.norm.weight.data.zero_()
    blind.save(tmp_path / "blind")
    metrics = finetune(
        "synthetic", tmp_path / "blind", cohort, tmp_path / "out", QUICK, register=False
    ).metrics()
    assert metrics["model"] == metrics["baselines"]["tangent"]
    assert "The encoder contributes nothing" in (tmp_path / "out/report.html").read_text()
    ill = Corpus(cohort).scans["diagnosis"] == "patient"
    assert roc_auc_score(ill, forgetful(tmp_path / "out/model").predict(cohort)["probability"]) > 0.9
