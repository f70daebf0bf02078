"""Which scans get a score and a prediction."""

import json

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.cli.main import main
from tests.support.carried import arrays


def test_people_whose_labels_it_has_seen_get_no_score(model, source, lab):
    by_digest = model.predict(arrays(source), target="age")
    assert (by_digest["status"] == "seen").all() and by_digest[["score", "prediction"]].isna().all(axis=None)
    named = model.predict(arrays(lab, count=2), target="age", subjects=["synthetic-00007", "new"])
    assert named["status"].tolist() == ["seen", "shifted"]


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
