"""The package as a new user meets it."""

import inspect
import pkgutil
import typing

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import parcelle
from parcelle.cli.main import build_parser
from scripts.reference import commands


@pytest.mark.parametrize(
    "command", [each.prog.removeprefix("parcelle ") for each in commands(build_parser())]
)
def test_every_command_is_a_documented_typed_function_that_returns_its_result(command):
    listings = {"atlases": "list_atlases", "models list": "list_models"}
    name = listings.get(command) or (f"{command[7:]}_model" if command.startswith("models ") else command)
    function = getattr(parcelle, name)
    assert name in parcelle.__all__ and name not in {
        each.name for each in pkgutil.iter_modules(parcelle.__path__)
    }
    assert inspect.isfunction(function) and not inspect.isgeneratorfunction(function) and function.__doc__
    hints = typing.get_type_hints(function)
    assert hints.keys() == {*inspect.signature(function).parameters, "return"}
    assert hints["return"] is not type(None)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """Other people on the model's atlas, one of whom has a dead region."""
    corpus = parcelle.synth(tmp_path_factory.mktemp("new") / "corpus", 30, atlases="tt", effect=2, seed=1)
    assert corpus.scans["dead_regions"].any()
    return corpus


def test_commands_take_and_give_objects(placed_model, new, tmp_path):
    version, model = placed_model.version, parcelle.load(placed_model.version)
    assert version in parcelle.list_models()
    assert parcelle.promote_model(version, "best").aliases == ("best",)
    assert parcelle.show_model(version)["atlases"] == parcelle.show_model(model)["atlases"] == {"tt": 97}
    table = parcelle.embed(model, new)
    np.testing.assert_array_equal(np.stack(table["embedding"]), model.embed(new))
    written = parcelle.embed(version, [new], tmp_path / "embeddings.parquet")
    pd.testing.assert_frame_equal(written, table.drop(columns="embedding"))
    tuned = parcelle.load(placed_model.tuned)
    pd.testing.assert_frame_equal(parcelle.predict(tuned, new), tuned.predict(new))
    assert parcelle.evaluate(tuned, new, tmp_path / "outside").board.estimate("model").value > 0.8


def test_series_matrices_and_a_corpus_give_the_same(placed_model, new):
    model = parcelle.load(placed_model.tuned)
    embeddings, table = model.embed(new), model.predict(new)
    assert set(table["status"]) == {"ok"}
    series, matrices = ([read(scan) for scan in new.scans["scan"]] for read in (new.series, new.matrix))
    mixed = [*series[:15], *matrices[15:]]
    for scans in (series, matrices, np.stack(matrices), mixed, [pd.DataFrame(each) for each in series]):
        np.testing.assert_allclose(model.embed(scans), embeddings, atol=0.02)
        found = model.predict(scans, phenotypes=new.scans[["site"]])
        pd.testing.assert_series_equal(found["prediction"], table["prediction"])
        np.testing.assert_allclose(found["score"], table["score"], atol=0.02)


def test_a_square_series_is_a_series(placed_model, new):
    model, square = parcelle.load(placed_model.tuned), new.series(new.scans["scan"][0])[:97]
    np.testing.assert_allclose(*model.embed([square, np.corrcoef(square.T)]), atol=0.01)


@pytest.mark.parametrize("atlas", ["schaefer100x17", "schaefer100", "Schaefer2018_100Parcels_17Networks"])
def test_one_scan_on_an_unseen_atlas_is_ranked(placed_model, tmp_path, atlas):
    corpus = parcelle.synth(tmp_path / "corpus", 2, atlases="schaefer100x17", seed=2)
    model, scans = parcelle.load(placed_model.tuned), [corpus.series(corpus.scans["scan"][1])]
    (row,) = model.predict(scans, atlas).itertuples()
    assert row.status == "shifted" and pd.isna(row.prediction)
    assert row.score == pytest.approx(model.predict(corpus)["score"][1], abs=0.02)


def test_people_whom_the_head_has_seen_get_no_score(placed_model, new):
    model, corpus = parcelle.load(placed_model.tuned), placed_model.corpus
    scans = [corpus.matrix(corpus.scans["scan"][0]), new.matrix(new.scans["scan"][0])]
    table = model.predict(scans, site="site1")
    assert table["status"].tolist() == ["seen", "ok"] and table["score"].isna().tolist() == [True, False]


def test_matrices_go_through_a_pipeline(placed_model, new):
    pipeline = make_pipeline(parcelle.load(placed_model.version).transformer("tt"), RidgeClassifier())
    matrices = np.stack([new.matrix(scan) for scan in new.scans["scan"]])
    assert cross_val_score(pipeline, matrices, new.scans["diagnosis"], cv=3, scoring="roc_auc").mean() > 0.7


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda series: series, "One scan goes in a list too"),
        (lambda series: [], "no scan"),
        (lambda series: None, "Give a list"),
        (lambda series: ["sub-01.tsv"], "not an array of numbers"),
        (lambda series: [series.T], "region × time"),
        (lambda series: [series, series[:, 1:]], r"Scan 1 .*time × 97"),
        (lambda series: [series, series[:5]], "Scan 1: .*5 volumes"),
        (lambda series: [np.cov(3 * series.T)], "Scan 0: Its values reach"),
        (lambda series: [np.corrcoef(series.T)[:-3]], "Scan 0: .*truncated"),
        (lambda series: [np.corrcoef(series.T), np.corrcoef(series.T[1:])], "Scan 1 .*97"),
    ],
)
def test_what_is_no_list_of_scans_is_refused(placed_model, new, spoil, message):
    with pytest.raises(parcelle.ParcelleError, match=message):
        parcelle.load(placed_model.tuned).embed(spoil(new.series(new.scans["scan"][0])))
