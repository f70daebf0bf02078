import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from parcelle.atlases.atlas import Atlas
from parcelle.cli.main import main
from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus
from parcelle.people.training_record import TrainingRecord
from parcelle.report.diagnosis import findings
from parcelle.study.target import Prediction
from parcelle.tracking.models import load
from parcelle.tracking.runs import TrackedRun
from parcelle.workflows.evaluate import evaluate
from parcelle.workflows.finetune import finetune
from parcelle.workflows.predict import predict
from parcelle.workflows.synth import synth
from tests.support.cohorts import QUICK, edited, fitted_on_everyone, refitted, study_of, tiny_model

AWKWARD = {"site1": "<script>alert(1)</script>", "site2": "=1+1", "site3": r"$\broken{$"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("finetune")


@pytest.fixture(scope="module")
def model(cohort, folder):
    """A bundle's folder. It has seen the scans of the cohort's first 30 people."""
    seen = TrainingRecord().with_scans(select(cohort)[np.arange(80) < 30])
    replace(tiny_model(cohort), record=seen).save(folder / "parent")
    return folder / "parent"


@pytest.fixture(scope="module")
def results(cohort, model, folder):
    TrackedRun.start("parent", {}).register(load(model), "tuned-parent")
    data = edited(cohort, folder / "data", lambda index: index.replace({"site": AWKWARD}))
    words = ["finetune", "synthetic", "--model", "tuned-parent", "--data", data, "--out", folder / "results"]
    assert main([*map(str, words), "data.where=motion < 0.3", "folds.repeats=2"]) == 0
    return folder / "results"


@pytest.fixture(scope="module")
def new_people(folder):
    """The next 60 people of the training sites."""
    synth(folder / "all", 140, regions=20, effect=2.0)
    return edited(folder / "all", folder / "new", lambda index: index[80:].replace({"site": AWKWARD}))


def test_the_metrics_are_the_mean_over_folds_of_the_written_predictions(results):
    metrics, table = (
        json.loads((results / "metrics.json").read_text()),
        pd.read_parquet(results / "predictions.parquet"),
    )
    folds = table.groupby(["repeat", "fold"])
    aucs = [roc_auc_score(fold["label"] == "patient", fold["probability"]) for _, fold in folds]
    assert len(aucs) == 10
    assert metrics["model"]["auc"] == pytest.approx(np.mean(aucs))
    assert (table["subject"].value_counts() == 2).all()
    assert set(metrics["baselines"]) == {"tangent", "tangent_reference", "pearson", "untrained", "confounds"}


def test_a_planted_effect_is_found_and_its_regions_are_the_ones_reported(results, cohort):
    metrics, planted = (
        json.loads((results / "metrics.json").read_text()),
        Corpus(cohort).notes["planted_regions"],
    )
    assert metrics["model"]["intervals"]["auc"][0] > 0.6
    assert metrics["added_to_confounds"]["outcome"] == "better"
    assert set(pd.read_csv(results / "tables/regions.csv")["region"][:3]) == set(planted)
    connections = pd.read_csv(results / "tables/connections.csv")[:3]
    assert set(connections["region"]) | set(connections["other_region"]) == set(planted)
    assert (connections["correlation"] > 0).all()


def test_the_report_accounts_for_everyone_and_keeps_users_text_as_text(results, cohort):
    page, scans = (results / "report.html").read_text(), Corpus(cohort).scans
    still = scans["motion"] < 0.3
    assert 0 < still.sum() < 80
    assert set(pd.read_csv(results / "tables/left_out.csv")["subject"]) == set(scans["subject"][~still])
    assert f"{still[:30].sum()} of the {still.sum()} people had scans in pretraining" in page
    overlap = json.loads((results / "metrics.json").read_text())["pretraining_overlap"]["tuned-parent"]
    assert (overlap["people"], overlap["at_least"]) == (None, still[:30].sum())  # It has no fingerprints.
    assert "Synthetic data" in page
    assert "<script" not in page
    assert "'=1+1" in set(pd.read_csv(results / "tables/by_site.csv")["site"])


def test_the_model_is_registered_with_its_parents_version(results, new_people):
    assert load("tuned-parent-synthetic").facts["parent"] == "models:/tuned-parent/1"
    pd.testing.assert_frame_equal(
        predict("tuned-parent-synthetic", new_people), predict(results / "model", new_people)
    )


def test_one_unlabelled_scan_alone_is_predicted_as_it_is_among_others(results, new_people, tmp_path):
    alone = edited(new_people, tmp_path / "one", lambda index: index[7:8].drop(columns=["diagnosis", "age"]))
    predict(results / "model", alone, tmp_path / "one.parquet")
    (one,), among = (
        pd.read_parquet(tmp_path / "one.parquet").itertuples(),
        predict(results / "model", new_people),
    )
    assert (one.scan, one.prediction) == (among["scan"][7], among["prediction"][7])
    assert one.probability == pytest.approx(among["probability"][7], abs=1e-4)


def test_evaluate_scores_what_predict_says_at_the_stored_threshold(results, new_people, tmp_path):
    recoded = edited(
        new_people, tmp_path / "data", lambda i: i.assign(dx=i.pop("diagnosis").eq("patient").astype(int))
    )
    evaluate(
        results / "model",
        recoded,
        tmp_path / "out",
        ["label.column=dx", "coding.dx={0: control, 1: patient}"],
    )
    metrics, said = (
        json.loads((tmp_path / "out/metrics.json").read_text()),
        predict(results / "model", new_people),
    )
    ill, threshold = (
        Corpus(new_people).scans["diagnosis"] == "patient",
        load(results / "model").facts["threshold"],
    )
    assert metrics["model"]["auc"] == pytest.approx(roc_auc_score(ill, said["probability"]))
    assert metrics["model"]["accuracy"] == pytest.approx(((said["probability"] > threshold) == ill).mean())
    assert min(metrics["model"]["auc"], metrics["baselines"]["tangent"]["auc"]) > 0.7
    assert "outside cohort" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["linear_start=false"],
        ["confounds.regress=true"],
        ["mode=full", "train.epochs=2"],
        ["label.column=site", "label.classes=null"],
    ],
)
def test_a_saved_model_predicts_exactly_what_was_fitted(cohort, model, tmp_path, overrides):
    study = study_of(cohort, *overrides)
    fitted = fitted_on_everyone(study, load(model))
    refitted(study, load(model)).save(tmp_path)
    expected = Prediction(fitted, study.target.prior(study.labels)).probabilities
    said = predict(tmp_path, cohort).filter(like="probability").to_numpy()
    np.testing.assert_allclose(said, expected[:, -said.shape[1] :], atol=1e-3)


def test_a_model_without_its_regressed_confounds_refuses_but_takes_a_new_people(cohort, model, tmp_path):
    refitted(study_of(cohort, "confounds.regress=true"), load(model)).save(tmp_path / "model")
    assert (
        len(predict(tmp_path / "model", edited(cohort, tmp_path / "a", lambda i: i.assign(site="new")))) == 80
    )
    with pytest.raises(ParcelleError, match="needs the scans' age, sex"):
        predict(
            tmp_path / "model", edited(cohort, tmp_path / "b", lambda i: i.drop(columns="age").assign(sex=1))
        )


def test_labels_that_a_model_has_seen_are_refused_under_any_id(results, cohort, tmp_path):
    renamed = edited(
        cohort, tmp_path / "data", lambda index: index.assign(cohort="other", subject="x" + index["subject"])
    )
    with pytest.raises(ParcelleError, match="the labels of"):
        evaluate(results / "model", renamed, tmp_path / "out")
    with pytest.raises(ParcelleError, match="the labels of"):
        finetune("synthetic", results / "model", cohort, tmp_path / "out")


def test_models_are_compared_in_pairs_on_several_atlases_and_classes(cohort, tmp_path):
    second = synth(tmp_path / "second", 70, regions=12).location
    both = [cohort, second]
    for name, readout in (("apart", "regions"), ("pooled", "mean")):
        tiny_model(both, f"model.readout={readout}").save(tmp_path / name)
    sites = [
        "label.column=site",
        "label.classes=null",
        "columns.age=[]",
        "columns.sex=[]",
        "columns.motion=[]",
    ]
    extras = ["report.label_counts=[20]"]
    models = [tmp_path / "apart", tmp_path / "pooled"]
    metrics = finetune(
        "synthetic", models, both, tmp_path / "out", QUICK + sites + extras, register=False
    ).metrics()
    assert (metrics["people"], metrics["scans"]) == (80, 150)
    assert [pair["outcome"] for pair in metrics["model_pairs"]] == ["better"]
    assert set(predict(tmp_path / "out/model", second)["atlas"]) == {"synthetic12"}


def test_training_from_scratch_needs_no_model_and_replaces_results_only_when_asked(
    cohort, new_people, tmp_path
):
    (tmp_path / "tiny.yaml").write_text("model: {width: 12, layers: 1}")
    overrides = ["mode=scratch", f"architecture={tmp_path / 'tiny.yaml'}", "train.epochs=1", *QUICK]
    out = tmp_path / "out"
    with output_folder(out, "finetune") as earlier:
        for name in ("model/bundle.json", "metrics.json", "predictions.parquet"):
            (earlier / name).write(b"earlier")
    (out / "notes.txt").write_text("earlier")
    with pytest.raises(ParcelleError, match="--overwrite"):
        finetune("age", None, cohort, out, overrides)
    assert (out / "metrics.json").read_text() == "earlier"

    finetune("age", None, cohort, out, overrides, overwrite=True, register=False)
    assert set(json.loads((out / "metrics.json").read_text())["model"]) == {"mae", "r", "intervals"}
    assert (out / "notes.txt").read_text() == "earlier"
    ages = Corpus(new_people).scans["age"]
    assert predict(out / "model", new_people)["prediction"].corr(ages) > 0.5


def test_bad_input_stops_the_command_before_anything_is_written(cohort, model, results, tmp_path):
    out, small = tmp_path / "out", synth(tmp_path / "small", 20, regions=12).location
    misnamed = edited(
        small.uri, tmp_path / "misnamed", lambda i: i.assign(atlas="synthetic20"), [Atlas("synthetic20", 12)]
    )
    (tmp_path / "taken.parquet").write_text("earlier")
    for message, command in {
        "needs a pretrained model": lambda: finetune("synthetic", None, cohort, out, ["mode=full"]),
        "is not a model": lambda: finetune("synthetic", tmp_path / "absent", cohort, out),
        "has 20 regions, but these scans have 12": lambda: finetune("synthetic", model, misnamed, out),
        "does not know": lambda: finetune("abide", model, cohort, out),
        "cannot exceed 64": lambda: finetune("synthetic", model, cohort, out, ["report.label_counts=[70]"]),
        "Use mode=probe": lambda: finetune(
            "synthetic", model, cohort, out, ["mode=full", "confounds.regress=true"]
        ),
        "already exists": lambda: finetune("synthetic", model, cohort, tmp_path, overwrite=True),
        "has not been fine-tuned": lambda: predict(model, cohort, out),
        "the scans are on synthetic12": lambda: predict(results / "model", small, out),
        "add --overwrite": lambda: predict(results / "model", cohort, tmp_path / "taken.parquet"),
        "cannot be set for a frozen": lambda: evaluate(
            results / "model", cohort, out, ["label.positive=control"]
        ),
    }.items():
        with pytest.raises(ParcelleError, match=message):
            command()
        assert not out.exists()


@pytest.mark.parametrize(
    ("exceptions", "words"), [(0, "cannot be told apart"), (10, "Within sites, the model's AUC")]
)
def test_the_verdict_says_when_the_label_goes_with_the_site(cohort, model, tmp_path, exceptions, words):
    def by_label(index):
        patients = (index["diagnosis"] == "patient") ^ (np.arange(80) < exceptions)
        return index.assign(site=np.where(patients, "clinic", "campus"))

    results = finetune(
        "synthetic",
        model,
        edited(cohort, tmp_path / "data", by_label),
        tmp_path / "out",
        QUICK,
        register=False,
    )
    assert words in " ".join(findings(results, "verdict"))


def test_the_test_of_chance_is_in_the_methods_and_balanced_sites_get_no_warning(cohort, model, tmp_path):
    settings = ["folds.count=3", "folds.repeats=2"]
    results = finetune("synthetic", model, cohort, tmp_path / "out", settings, register=False)
    assert results.metrics()["against_chance"]["p"] == 1 / 2001
    assert "within sites" in (text := (tmp_path / "out/methods.txt").read_text()) and "p < 0.001" in text
    assert "scanners" not in " ".join(findings(results, "verdict")) and results.site_link.within_sites > 0.6
