"""Heads that a model carries from its pretraining cohorts."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle import ParcelleError
from tests.support.carried import FOLDS, QUICK, arrays, ill
from tests.support.cohorts import edited


def test_each_head_predicts_its_label_at_a_new_site_and_ranks_on_a_new_atlas(model, lab):
    assert model.summary()["heads"]["age"]["cohorts"] == {"synthetic-mni-seed21": 240}
    with pytest.raises(ParcelleError, match="--target: synthetic, age"):
        model.predict(lab)
    ages = model.predict(lab, "aal", target="age")
    assert np.corrcoef(ages["score"], lab.scans.query("atlas == 'aal'")["age"])[0, 1] > 0.4
    home, away = (model.predict(lab, atlas, target="synthetic") for atlas in lab.atlases)
    assert (home["status"] == "ok").all() and home["probability"].between(0, 1).all()
    assert (away["status"] == "shifted").all() and away[["prediction", "probability"]].isna().all(axis=None)
    assert roc_auc_score(ill(lab, "schaefer100x7"), away["score"]) > 0.7


def test_a_site_is_no_shortcut_and_a_cohort_with_other_classes_gives_nothing(folder):
    """There is no disorder, and nine in ten at one site are called patients."""
    null = parcelle.synth(folder / "null", 240, atlases=["aal"], sites=2, effect=0, seed=23)

    def by_site(index):
        return index.assign(
            diagnosis=np.where((index["site"] == "site1") ^ (np.arange(240) % 10 == 0), "patient", "control")
        )

    data = edited(null, folder / "by-site", by_site)
    other = edited(
        null, folder / "other", lambda index: index[200:].assign(cohort="other").replace("patient", "ADHD")
    )
    first = "data.where=subject <= 'synthetic-00160' or cohort == 'other'"
    model = parcelle.load(
        parcelle.pretrain("default", [data, other], "no-shortcut", [*QUICK, first, "targets=[synthetic]"])
    )
    assert model.head().cohorts == {"synthetic-mni-seed23": 160}
    said = model.predict(data)[160:]
    assert 0.25 < roc_auc_score(null.scans["site"][160:] == "site1", said["score"]) < 0.75
    apart = edited(
        null,
        folder / "apart",
        lambda index: index.assign(diagnosis=index["site"].map({"site1": "patient", "site2": "control"})),
    )
    with pytest.raises(ParcelleError, match="sites in which its label varies"):
        parcelle.pretrain("default", apart, "apart", [*QUICK, "targets=[synthetic]"])


def test_a_small_lab_on_another_atlas_gains_unasked_and_the_gain_is_split(model, lab, tmp_path):
    few = ["data.atlases=[schaefer100x7]", "data.where=subject <= 'synthetic-00024'", "folds.count=4"]
    metrics = parcelle.finetune("synthetic", model, lab, tmp_path / "out", few, register=False).metrics()
    assert metrics["model"]["auc"] > metrics["baselines"]["tangent"]["auc"] + 0.05
    gains = {cause: each["difference"] for cause, each in metrics["gains"].items()}
    assert max(gains, key=gains.get) == "other_cohorts_labels"
    assert sum(gains.values()) == pytest.approx(
        metrics["network"]["auc"] - metrics["baselines"]["tangent"]["auc"]
    )
    said = parcelle.load(tmp_path / "out/model").predict(lab, "schaefer100x7")
    assert (
        said["status"].tolist()
        == ["seen"] * 24 + ["ok" if metrics["against_chance"]["beats"] else "unproven"] * 96
    )
    assert roc_auc_score(ill(lab, "schaefer100x7")[24:], said["score"][24:]) > 0.7


def test_a_heads_own_label_is_refused_under_any_id_and_another_label_is_not(model, source, tmp_path):
    renamed = parcelle.ingest(
        arrays(source, count=60),
        tmp_path / "renamed",
        source.scans[["diagnosis", "sex"]][:60].assign(subject=range(60)),
        "aal",
        subjects=range(60),
    )
    with pytest.raises(ParcelleError, match="the labels of 60 "):
        parcelle.finetune("synthetic", model, renamed, tmp_path / "out", FOLDS)
    results = parcelle.finetune("sex", model, renamed, tmp_path / "out", FOLDS, register=False)
    assert results.candidates["model"].overlap.other_labels_in_heads == {"synthetic": 60, "age": 60}
    assert "tangent_prior" not in results.titles


def test_an_encoder_is_not_tested_on_people_from_whom_it_learned_another_label(source, tmp_path):
    some = ["data.where=subject <= 'synthetic-00040'", "folds.count=2", "folds.repeats=1"]
    start = parcelle.pretrain("default", source, "plain", ["train.epochs=0"])
    parcelle.finetune(
        "age", start, source, tmp_path / "age", [*some, "mode=full", "train.epochs=1"], register=False
    )
    with pytest.raises(ParcelleError, match="labels of 40 of these people"):
        parcelle.finetune("synthetic", tmp_path / "age/model", source, tmp_path / "out", some, register=False)


def test_a_site_in_another_order_is_not_learned_from_as_if_it_fitted(model, lab, tmp_path):
    series, people = arrays(lab, count=60), lab.scans.query("atlas == 'aal'")[["subject", "diagnosis"]][:60]
    series[48:] = [each[:, ::-1] for each in series[48:]]
    people = people.assign(site=["good"] * 48 + ["reversed"] * 12)
    mixed = parcelle.ingest(series, tmp_path / "mixed", people, "aal", subjects=people["subject"].tolist())
    results = parcelle.finetune("synthetic", model, mixed, tmp_path / "out", FOLDS, register=False)
    assert set(results.study.left_out["subject"]) == set(people["subject"][48:])
    backwards = [each[:, ::-1] for each in arrays(lab, count=60)]
    whole = parcelle.ingest(backwards, tmp_path / "whole", people, "aal", subjects=people["subject"].tolist())
    with pytest.raises(ParcelleError, match="do not fit its geometry"):
        parcelle.finetune("synthetic", model, whole, tmp_path / "refused", FOLDS)
