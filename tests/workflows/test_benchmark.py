import json
import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle.cli.main import main
from parcelle.core.errors import ParcelleError
from parcelle.report.benchmark import findings
from tests.support.cohorts import QUICK, edited, tiny_model

FEW = [*QUICK, "draws=8", "label_counts=[8,100]"]


def suite(folder, *tasks):
    (folder / "suite.yaml").write_text(yaml.safe_dump(list(tasks)))
    return folder / "suite.yaml"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One with no head, and one with a head from other people."""
    folder = tmp_path_factory.mktemp("benchmark")
    source = parcelle.synth(folder / "source", scans=120, regions=20, effect=2.0, seed=5)
    tiny_model(source).save(folder / "plain")
    flipped = ["label.classes=[patient,control]", "label.positive=control"]
    parcelle.finetune(
        "synthetic", folder / "plain", source, folder / "tuned", QUICK + flipped, register=False
    )
    return folder / "plain", folder / "tuned/model"


@pytest.fixture(scope="module")
def results(cohort, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    file = suite(folder, {"name": "planted", "recipe": "synthetic", "corpus": str(cohort)})
    return parcelle.benchmark(file, models, folder / "out", FEW)


def curves(results):
    """By role and number of labels. The second model's rows are named apart."""
    table = results.scores().query("task == 'planted'")
    second = table["method"].str.partition(",")[0] == results.models[1]
    return table.set_index([table["role"] + np.where(second, "2", ""), "labels"])["value"]


def test_a_carried_head_shows_at_few_labels_and_is_the_only_score_at_none(results, cohort, models):
    scores = curves(results)
    assert scores["tangent", "8"] < scores["tangent", "all"] - 0.05
    assert scores["model2", "8"] > scores["model", "8"] + 0.05
    assert scores["local2", "8"] == scores["local", "8"] == scores["untrained2", "8"]
    assert list(scores[:, "0"].index) == ["model2"]
    said = parcelle.predict(models[1], cohort)["score"].to_numpy()
    patient = parcelle.Corpus(cohort).scans["diagnosis"].to_numpy() == "patient"
    expected = [roc_auc_score(patient[fold.test], -said[fold.test]) for fold in results.tasks[0].job.folds]
    assert scores["model2", "0"] == pytest.approx(np.mean(expected))
    assert results.task_table().loc[0, ["draws", "skipped_label_counts"]].tolist() == [8, "100"]


def test_with_all_labels_the_scores_are_those_of_finetune(results, cohort, models, tmp_path):
    board = parcelle.finetune("synthetic", models[0], cohort, tmp_path / "out", QUICK, register=False).board
    for row, key in {"model": "model", "local": "network", "pearson": "pearson"}.items():
        assert curves(results)[row, "all"] == pytest.approx(board.estimate(key).value)


def test_the_command_picks_a_table_that_holds_the_label_and_keeps_names_as_text(models, tmp_path, capsys):
    scans = parcelle.synth(tmp_path / "null", scans=60, regions=20, effect=0, seed=6).scans
    table = pd.DataFrame(np.random.default_rng(0).normal(0, 0.1, (60, 3)), columns=["e0", "e1", "e2"])
    table["e0"] += scans["diagnosis"] == "patient"
    table.assign(subject=scans["subject"]).to_csv(tmp_path / "told.csv", index=False)
    task = {"name": "=<b>$x_$", "recipe": "synthetic", "data": "null", "embeddings": {"<i>": "told.csv"}}
    words = ["benchmark", suite(tmp_path, task), "--out", tmp_path / "out", "--model", *models, *FEW]
    assert main(list(map(str, words))) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text()
    assert "Use <i> (embeddings): it is ahead" in printed and "Skipped 100 labels" in printed
    assert "<i>" not in page and "<b>$" not in page and "=&lt;b&gt;$x_$" in page
    assert "\n=" not in (tmp_path / "out/tables/scores.csv").read_text()
    assert json.loads((tmp_path / "out/metrics.json").read_text())["best"] == ["<i> (embeddings)"]


def test_a_finished_task_is_kept_until_its_data_recipe_or_model_changes(cohort, models, tmp_path, caplog):
    caplog.set_level(logging.INFO, "parcelle")
    model, made = (
        parcelle.load(models[0]),
        {"recipe": "age", "synth": {"scans": 30, "regions": 20, "seed": 7}},
    )

    def kept(models, *tasks):
        caplog.clear()
        file, few = suite(tmp_path, *tasks), [*QUICK, "label_counts=[]"]
        results = parcelle.benchmark(file, models, tmp_path / "out", few, overwrite=True)
        return results, ["kept" in each for each in caplog.messages if f"/{len(tasks)} " in each]

    given = {"recipe": "age", "corpus": str(cohort)}
    first, were_kept = kept([model, model], given)
    assert were_kept == [False] and "cannot be told apart" in findings(first, "verdict")[0]
    older = edited(cohort, tmp_path / "older", lambda index: index.assign(age=index["age"] ** 2))
    renamed = replace(model, facts={"name": "renamed"})
    again, were_kept = kept(
        [model, renamed], given, given | {"seed": 1}, given | {"corpus": str(older)}, made
    )
    assert were_kept == [True, False, False, False]
    assert list(again.by_task["cohort-age"].values()) == list(first.by_task["cohort-age"].values())
    assert kept([model, tiny_model(cohort)], given)[1] == [False]


def test_seen_labels_in_the_last_task_are_refused_before_the_first_is_scored(cohort, models, tmp_path):
    seen = {"name": "seen", "recipe": "synthetic", "corpus": str(models[0].parent / "source")}
    file = suite(tmp_path, {"recipe": "age", "corpus": str(cohort)}, seen)
    with pytest.raises(ParcelleError, match=r"Task seen: .* the labels of 120 of these people"):
        parcelle.benchmark(file, models, tmp_path / "out", [*FEW, f"storage={tmp_path / 'kept'}"])
    assert not (tmp_path / "out").exists() and not (tmp_path / "kept").exists()
