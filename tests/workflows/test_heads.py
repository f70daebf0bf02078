"""Heads that a model carries, what `predict` says of each scan, and `calibrate`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle import ParcelleError
from parcelle.cli.main import main
from tests.support.cohorts import edited

QUICK = ["cluster.engine=torch", "train.epochs=2"]
FOLDS = ["folds.count=4", "folds.repeats=1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("heads")


@pytest.fixture(scope="module")
def source(folder):
    return parcelle.synth(folder / "source", 240, atlases=["aal"], effect=0.7, seed=21)


@pytest.fixture(scope="module")
def lab(folder):
    return parcelle.synth(folder / "lab", 120, atlases=["aal", "schaefer100x7"], sites=1, effect=0.7, seed=22)


@pytest.fixture(scope="module")
def model(source):
    return parcelle.load(parcelle.pretrain("default", source, "carrier", [*QUICK, "targets=[synthetic,age]"]))


def arrays(corpus, atlas="aal", count=20):
    return [corpus.series(scan) for scan in corpus.scans.query("atlas == @atlas")["scan"][:count]]


def ill(corpus, atlas):
    return corpus.scans.query("atlas == @atlas")["diagnosis"].to_numpy() == "patient"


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
    assert said["status"].tolist() == ["seen"] * 24 + ["ok"] * 96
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


def test_the_report_says_when_shared_weights_have_seen_another_label(source, tmp_path):
    some = ["data.where=subject <= 'synthetic-00040'", "folds.count=2", "folds.repeats=1"]
    start = parcelle.pretrain("default", source, "plain", ["train.epochs=0"])
    parcelle.finetune(
        "age", start, source, tmp_path / "age", [*some, "mode=full", "train.epochs=1"], register=False
    )
    parcelle.finetune("synthetic", tmp_path / "age/model", source, tmp_path / "out", some, register=False)
    assert "the age of 40 of these people" in (tmp_path / "out/report.html").read_text()


def test_people_whose_labels_it_has_seen_get_no_score(model, source, lab):
    by_digest = model.predict(arrays(source), target="age")
    assert (by_digest["status"] == "seen").all() and by_digest[["score", "prediction"]].isna().all(axis=None)
    named = model.predict(arrays(lab, count=2), target="age", subjects=["synthetic-00007", "new"])
    assert named["status"].tolist() == ["seen", "ok"]


JUNK = {
    "noise": lambda series, random: random.normal(size=series.shape),
    "shuffled": lambda series, random: random.permutation(series, axis=1),
    "reversed": lambda series, random: series[:, ::-1],
    "ten volumes": lambda series, random: series[:10],
    "a matrix of ten volumes": lambda series, random: np.corrcoef(
        series[:10].T + random.normal(0, 1e-3, (1, 10))
    ),
    "five regions": lambda series, random: series * (np.arange(series.shape[1]) < 5),
}


@pytest.mark.parametrize("atlas", ["aal", "schaefer100x7"])
@pytest.mark.parametrize("kind", JUNK)
def test_junk_is_unfamiliar_and_a_real_scan_beside_it_is_not(model, lab, kind, atlas):
    real, random = arrays(lab, atlas), np.random.default_rng(0)
    said = model.predict([real[0], *(JUNK[kind](each, random) for each in real)], atlas, target="synthetic")
    assert said["status"][0] != "unfamiliar" and (said["status"][1:] == "unfamiliar").all()
    assert (
        said[["score", "prediction", "probability"]][1:].isna().all(axis=None)
        and said["reason"][1:].notna().all()
    )


def without_global_signal(series):
    mean = series.mean(axis=1, keepdims=True)
    return series - mean @ np.linalg.lstsq(mean, series)[0]


@pytest.fixture(scope="module")
def other_pipeline(lab, folder):
    people = lab.scans.query("atlas == 'aal'")[["subject", "diagnosis"]]
    series = list(map(without_global_signal, arrays(lab, count=120)))
    return parcelle.ingest(series, folder / "pipeline", people, "aal", subjects=people["subject"].tolist())


def test_another_pipeline_is_only_ranked_by_predict_embed_and_evaluate(
    model, other_pipeline, tmp_path, capsys
):
    assert model.predict(arrays(other_pipeline, count=1), target="synthetic")["status"].item() == "shifted"
    assert (
        main(
            [
                "predict",
                "carrier",
                "--target",
                "synthetic",
                "--data",
                str(other_pipeline.location),
                "--out",
                str(tmp_path / "p.csv"),
            ]
        )
        == 0
    )
    assert "120 shifted" in capsys.readouterr().out
    parcelle.evaluate(model, other_pipeline, tmp_path / "out", target="synthetic")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["model"]["auc"] > 0.6 and metrics["model"]["specificity"] is None
    assert pd.read_parquet(tmp_path / "out/predictions.parquet")["prediction"].isna().all()


def test_embed_gives_junk_an_embedding_and_its_status(model, lab, tmp_path):
    series = [*arrays(lab, count=3), np.random.default_rng(0).normal(size=(150, 116))]
    parcelle.embed(
        model,
        parcelle.ingest(series, tmp_path / "mixed", atlas="aal", subjects=range(4)),
        tmp_path / "e.parquet",
    )
    table = pd.read_parquet(tmp_path / "e.parquet")
    assert table["status"].tolist() == ["ok"] * 3 + ["unfamiliar"] and set(table["embedding"].map(len)) == {
        12_720
    }


@pytest.mark.parametrize("controls", [None, "diagnosis == 'control'"])
@pytest.mark.parametrize("change", ["pipeline", "atlas"])
def test_calibration_gives_the_others_diagnoses_about_as_specific_as_at_home(
    model, lab, other_pipeline, change, controls, tmp_path
):
    data, atlas = (other_pipeline, "aal") if change == "pipeline" else (lab, "schaefer100x7")
    few = [f"data.atlases=[{atlas}]", "data.where=subject <= 'synthetic-00040'"]
    parcelle.calibrate(model, data, tmp_path / "local", controls, few, target="synthetic")
    said, patients = parcelle.load(tmp_path / "local").predict(data, atlas), ill(data, atlas)
    used = (np.arange(120) < 40) & (~patients if controls else True)
    assert said["status"].tolist() == np.where(used, "seen", "ok").tolist()
    at_home = model.predict(lab, "aal", target="synthetic")
    specificity = [(each["prediction"][~patients & ~used] == "control").mean() for each in (said, at_home)]
    assert (
        specificity[0] > min(specificity[1], 0.8) - 0.2
        and (said["prediction"][patients & ~used] == "patient").mean() > 0.4
    )
    before = model.predict(data, atlas, target="synthetic")["score"]
    assert said["score"].corr(before) == pytest.approx(1)


def test_calibrating_needs_new_people_and_enough_of_them(model, source, lab, tmp_path):
    for data, controls, message in (
        (source, None, "trained on this person's label"),
        (lab, "subject <= 'synthetic-00003'", "5 or more people"),
        (lab, "age < 0", "No scan passes --controls"),
    ):
        with pytest.raises(ParcelleError, match=message):
            parcelle.calibrate(model, data, tmp_path / "out", controls, target="synthetic")
        assert not (tmp_path / "out").exists()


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
