"""Which scans get a score and a prediction."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle import ParcelleError
from parcelle.cli.main import main
from parcelle.corpus.restored import Restored
from parcelle.corpus.selection import select
from parcelle.heads.sites import at_given_site
from parcelle.heads.status import statuses
from parcelle.study.recipe import load_recipe
from parcelle.study.study import build_study
from tests.support.carried import FOLDS, QUICK, arrays
from tests.support.cohorts import tiny_model


def test_people_whose_labels_it_has_seen_get_no_score(model, source, lab):
    by_digest = model.predict(arrays(source), target="age")
    assert (by_digest["status"] == "seen").all() and by_digest[["score", "prediction"]].isna().all(axis=None)
    # An ID is no proof: a stranger who has a training person's is scored.
    scans, subjects = (arrays(source)[0][10:], arrays(lab)[0]), [source.scans["subject"].iloc[0]]
    named = [model.predict([scan], target="age", site="site1", subjects=subjects) for scan in scans]
    assert [each["status"][0] for each in named] == ["seen", "ok"]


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


def test_another_pipeline_is_only_ranked_by_predict_embed_and_evaluate(
    model, other_pipeline, tmp_path, capsys
):
    alone = model.predict(arrays(other_pipeline, count=1), target="synthetic", site="site1")
    assert alone["status"].item() == "shifted" and "global signal" in alone["reason"].item()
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


@pytest.mark.parametrize("embed", [lambda model: model.embed, lambda model: model.transformer().transform])
def test_embedding_refuses_mostly_junk_and_names_a_little(model, lab, embed, caplog):
    real, noise = arrays(lab, count=3), list(np.random.default_rng(0).normal(size=(4, 150, 116)))
    assert len(embed(model)([*real, noise[0]])) == 4 and "1 of 4 scans fail the checks (3)" in caplog.text
    with pytest.raises(ParcelleError, match=r"4 of 7 scans fail the checks \(3, 4, 5, 6\).*noise"):
        embed(model)([*real, *noise])


def test_embedding_refuses_one_of_schaefers_orders_as_the_other(model, lab):
    with pytest.raises(ParcelleError, match="another order"):
        model.embed(arrays(lab, "schaefer100x7"), "schaefer100x17")


def test_predict_from_python_applies_the_filters(model, lab):
    said = model.predict(lab, target="age", overrides=["data.atlases=[aal]", "data.where=age < 20"])
    assert said["scan"].tolist() == lab.scans.query("atlas == 'aal' and age < 20")["scan"].tolist()
    with pytest.raises(ParcelleError, match="no scan is on atlas all"):
        model.predict(lab, target="age", overrides=["data.atlases=[all]"])


def test_a_head_that_did_not_beat_chance_gives_scores_and_no_prediction(tmp_path):
    null = parcelle.synth(tmp_path / "null", 80, regions=20, sites=1, effect=0)
    settings = [*FOLDS, "data.where=subject <= 'synthetic-00060'"]
    start = parcelle.pretrain("default", null, "null-heads", [*QUICK, *settings[2:], "targets=[synthetic]"])
    results = parcelle.finetune(
        "synthetic", tiny_model(null), null, tmp_path / "out", settings, register=False
    )
    assert not results.metrics()["against_chance"]["beats"]
    for model in map(parcelle.load, (start, tmp_path / "out/model")):
        said = model.predict(null)[60:]
        assert set(said["status"]) == {"unproven"} and said["score"].notna().all()
        assert said[["prediction", "probability"]].isna().all(axis=None)


def test_a_head_records_what_its_card_needs(model, source):
    summary = model.summary()["heads"]["synthetic"]
    auc, low, high = summary["scores"]["auc"]
    assert (
        summary["beats_chance"]
        and 0.5 < low < auc < high
        and {"sensitivity", "specificity"} < {*summary["scores"]}
    )
    assert summary["class_counts"] == {"control": 120, "patient": 120}
    assert summary["age"] == pytest.approx(
        {"mean": source.scans["age"].mean(), "sd": source.scans["age"].std()}
    )
    assert (summary["sites"], summary["denoising"]) == (
        ["site1", "site2", "site3", "site4"],
        ["global signal kept"],
    )


def test_a_head_scores_only_the_kind_of_matrix_that_it_was_trained_on(model, lab, tmp_path):
    matrices = [lab.matrix(scan) for scan in lab.scans.query("atlas == 'aal'")["scan"][:6]]
    other = parcelle.ingest(
        matrices, tmp_path / "other", atlas="aal", subjects=range(6), matrix_kind="coherence"
    )
    said = model.predict(other, target="age")
    assert set(said["status"]) == {"unfamiliar"} and said["score"].isna().all()
    assert said["reason"].str.contains("kind coherence").all()


def test_two_kinds_of_matrix_are_refused_before_any_fold(lab, tmp_path):
    people = lab.scans.query("atlas == 'aal'")[:6]
    matrices, labels = list(map(lab.matrix, people["scan"])), people[["subject", "diagnosis"]]
    other = parcelle.ingest(
        matrices, tmp_path, labels, "aal", subjects=labels["subject"], matrix_kind="coherence"
    )
    with pytest.raises(ParcelleError, match="pearson and coherence"):
        build_study(select([lab, other]), load_recipe("synthetic"))


@pytest.mark.parametrize(
    ("done", "status"),
    [({}, "ok"), ({"shrunk_scans": 6}, "shifted"), ({"carried_from": ["ho"]}, "shifted")],
    ids=["unchanged", "shrunk", "carried"],
)
def test_a_restored_scan_is_shifted_where_its_sites_were_as_measured(model, lab, done, status):
    scans, head = select(lab, "dead_regions == 0", ["aal"]), model.heads["synthetic"]
    scans = at_given_site(scans[np.arange(len(scans)) < 4], "site1")
    note = replace(Restored("", 0, 0, 0, [], {}), **done)
    scans = replace(scans, sources=[replace(scans.sources[0], restored=note)])
    said = statuses(model.backbone, head, scans)
    assert set(said["status"]) == {status}
    assert status == "ok" or said["reason"].str.contains("site's scans were as measured").all()
