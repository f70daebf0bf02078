import json
from dataclasses import replace

import pytest

import parcelle
from parcelle.corpus.store import Corpus
from parcelle.report.model_card import description
from tests.support.cohorts import QUICK, tiny_model


@pytest.fixture(scope="module")
def tuned(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("card") / "out"
    parcelle.finetune("synthetic", tiny_model(cohort), cohort, out, QUICK, register=False)
    return out


def test_the_card_says_what_a_head_is_worth_and_whom_it_was_fitted_on(tuned, cohort, tmp_path):
    parcelle.export_model(tuned / "model", tmp_path, as_patient_data=True)
    card, scans = (tmp_path / "README.md").read_text(), Corpus(cohort).scans
    scores, classes = (
        json.loads((tuned / "metrics.json").read_text())["model"],
        scans["diagnosis"].value_counts(),
    )
    expected = [
        "{}: {:.3f} (95% interval {:.3f} to {:.3f})".format(
            title, scores[metric], *scores["intervals"][metric]
        )
        for title, metric in (("AUC", "auc"), ("Sensitivity", "sensitivity"), ("Specificity", "specificity"))
    ] + [
        "It beat chance on held-out people.",
        f"People by class: control {classes['control']}, patient {classes['patient']}",
        f"Age: {scans['age'].mean():.1f} ± {scans['age'].std():.1f} years (mean ± SD)",
        f"Sites: {', '.join(sorted(set(scans['site'])))}",
        "Denoising that it expects: global signal kept",
    ]
    assert [line for line in expected if f"- {line}" not in card.splitlines()] == []


@pytest.mark.parametrize(
    ("facts", "line"),
    [
        ({"beats_chance": False}, "It was not shown to beat chance, so it gives scores and no predictions."),
        ({"beats_chance": None, "scores": None}, "Whether it beat chance was not recorded."),
        ({"sites": [], "sites_recorded": False}, "Sites: those of its training were not recorded"),
        ({"class_counts": {"a": 77, "b": 3}}, "People by class: withheld, since a class has fewer than five"),
    ],
)
def test_what_a_head_lacks_is_said(tuned, facts, line):
    summary = parcelle.load(tuned / "model").summary()
    summary["heads"]["synthetic"] |= facts
    assert line in description(summary)["Head synthetic"]


def test_a_model_without_an_encoder_is_described_as_tangent_ridge(tuned):
    found = description(replace(parcelle.load(tuned / "model"), network=None).summary())
    assert found["Model"] == ["Ridge regression on tangent-space connectivity, with no encoder"]
    assert found["Atlases"] == ["synthetic20: 20 regions"]
