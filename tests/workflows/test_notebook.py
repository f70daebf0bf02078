"""`finetune` from Python: arrays, a dict as the recipe, and the user's own estimators."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import parcelle
from parcelle import ParcelleError
from tests.support.cohorts import tiny_model
from tests.support.pages import ROOT

FOLDS = {"count": 4, "repeats": 1}
DIAGNOSIS = {"label": {"column": "diagnosis", "positive": "patient"}, "folds": FOLDS}
AGE = {"label.column": "age", "label.task": "regression", "folds": FOLDS}


@pytest.fixture(scope="module")
def given(cohort):
    """Series that are not standardised, and their table, whose index is not 0, 1, 2."""
    corpus = parcelle.Corpus(cohort)
    series = [corpus.series(scan) * np.arange(1.0, 21) + 5 for scan in corpus.scans["scan"]]
    table = corpus.scans[["subject", "diagnosis", "age", "sex", "site"]].set_axis(range(500, 420, -1))
    return {"data": series, "atlas": "mine", "phenotypes": table}


def nilearn(last, kind="correlation"):
    return make_pipeline(ConnectivityMeasure(kind=kind, vectorize=True), last)


@pytest.fixture(scope="module")
def result(given):
    return parcelle.finetune(DIAGNOSIS, **given, methods={"<b>mine": nilearn(LogisticRegression())})


@pytest.mark.parametrize(
    ("recipe", "estimator", "scoring"),
    [
        (DIAGNOSIS, nilearn(LogisticRegression(), "tangent"), {"auc": "roc_auc", "brier": "neg_brier_score"}),
        (DIAGNOSIS, nilearn(LinearSVC(random_state=0)), {"auc": "roc_auc", "accuracy": "accuracy"}),
        (AGE, nilearn(Ridge()), {"mae": "neg_mean_absolute_error"}),
    ],
)
def test_an_estimator_gets_the_scores_that_scikit_learn_gives_it_in_the_same_folds(
    given, recipe, estimator, scoring
):
    found = parcelle.finetune(recipe, **given, methods={"mine": estimator})
    splits = [(fold.train, fold.test) for fold in found.board.folds]
    expected = cross_validate(estimator, given["data"], found.study.labels, cv=splits, scoring=scoring)
    for metric in scoring:
        assert found.scores.loc["mine", metric] == pytest.approx(
            abs(expected[f"test_{metric}"].mean()), abs=1e-6
        )
    assert not hasattr(estimator[-1], "coef_")
    if isinstance(estimator[-1], LinearSVC):
        assert np.isnan(found.scores.loc["mine", "brier"])


def test_arrays_score_as_their_corpus_does_and_its_series_reach_the_estimator(result, cohort):
    stored = parcelle.finetune(DIAGNOSIS, data=cohort, methods={"<b>mine": nilearn(LogisticRegression())})
    rows = ["model", "pearson", "<b>mine"]
    np.testing.assert_allclose(result.scores.loc[rows, "auc"], stored.scores.loc[rows, "auc"], atol=0.02)
    compared = result.comparisons().set_index("against").loc["<b>mine"]
    assert compared["difference"] == pytest.approx(
        result.scores["auc"]["model"] - result.scores["auc"]["<b>mine"]
    )
    assert compared["low"] < compared["difference"] < compared["high"]


def test_matrices_reach_the_estimator_where_there_are_no_series(given, cohort):
    corpus = parcelle.Corpus(cohort)
    matrices = np.array([corpus.matrix(scan) for scan in corpus.scans["scan"]])
    mine = make_pipeline(FunctionTransformer(sym_matrix_to_vec), LogisticRegression())
    found = parcelle.finetune(DIAGNOSIS, **given | {"data": matrices}, methods={"mine": mine})
    assert found.scores.loc["mine", "auc"] > 0.7


@pytest.mark.parametrize("ids", ["column", "index", "none"])
def test_a_persons_scans_are_never_split(given, ids):
    """Without IDs, the copies are found as duplicates."""
    table = pd.concat([given["phenotypes"]] * 2).rename(columns={"subject": "participant_id"})
    table = {"column": table, "index": table.set_index("participant_id"), "none": table.iloc[:, 1:]}[ids]
    found = parcelle.finetune(
        DIAGNOSIS | {"unit": "scan"}, data=given["data"] * 2, atlas="mine", phenotypes=table
    )
    person = found.study.scans.scans.groupby("_unit")["scan"].first().astype(int).to_numpy() % 80
    assert len(person) == 160
    assert all(set(person[fold.train]).isdisjoint(person[fold.test]) for fold in found.board.folds)


def test_nothing_is_written_without_out(given, tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    found = parcelle.finetune(DIAGNOSIS | {"data": {"where": "age > 20"}}, **given)
    assert found.study.people == (given["phenotypes"]["age"] > 20).sum() < 80
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_arrays_go_with_a_pretrained_model_and_give_a_report(given, cohort, tmp_path):
    arguments = given | {"atlas": None, "out": tmp_path / "out", "register": False}
    found = parcelle.finetune(
        DIAGNOSIS, tiny_model(cohort), **arguments, methods={"mine": nilearn(LinearSVC())}
    )
    assert {"network", "untrained", "mine"} < set(found.scores.index)
    assert {f"{name}.svg" for name in found.figures()} == {
        each.name for each in (tmp_path / "out/figures").iterdir()
    }
    assert set(parcelle.load(tmp_path / "out/model").predict(given["data"])["status"]) == {"seen"}


def test_a_result_prints_in_a_few_lines_and_shows_names_as_text(result):
    printed, shown = repr(result), result._repr_html_()
    assert len(printed.splitlines()) < 15 and len(printed) < 1500
    assert printed.count("Does it beat") == shown.count("Does it beat") == 3
    assert f"{result.scores['auc']['<b>mine']:.3f}" in shown and "<b>" not in shown


@pytest.mark.parametrize("plot", ["plot_scores", "plot_predictions", "plot_pattern"])
def test_a_figure_shows_in_a_notebook(result, plot):
    assert getattr(result, plot)()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": 3}, "The recipe is a"),
        ({"recipe": {"label": {"colum": "diagnosis"}}}, "Did you mean label.column"),
        ({"data": None}, "Give data="),
        ({"data": "corpus"}, "describe arrays"),
        ({"atlas": None}, "Name their atlas"),
        ({"phenotypes": None}, "Give phenotypes="),
        ({"phenotypes": {"diagnosis": ["patient"]}}, "80 scans, but phenotypes= has 1"),
        ({"phenotypes": {"subject": [None] * 80}}, "has no subject"),
        ({"model": np.ones((3, 20, 20))}, "Give scans as data="),
        ({"methods": [Ridge()]}, "must name its estimators"),
        ({"methods": {"mine": Ridge()}}, "mine is not a scikit-learn classifier"),
        ({"methods": {"mine": LinearSVC}}, "Give an instance"),
        ({"methods": {"tangent": LinearSVC()}}, "cannot be the name"),
        ({"methods": {"mine": LinearSVC()}}, "(?s)mine failed with ValueError.*ConnectivityMeasure"),
    ],
)
def test_a_mistake_is_named(given, change, message):
    with pytest.raises(ParcelleError, match=message):
        parcelle.finetune(**{"recipe": DIAGNOSIS} | given | change)


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(Path(ROOT, "examples/own_estimator.py")))["result"]
    assert result.scores.loc[["model", "mine"], "auc"].min() > 0.7
    assert not list(tmp_path.iterdir())
