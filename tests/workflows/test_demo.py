import json
import shlex

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle.cli.main import build_parser, main
from parcelle.core.storage import locked


@pytest.mark.slow
def test_the_demo_ends_in_diagnoses_on_a_third_atlas_also_over_earlier_demos(tmp_path, capsys):
    out = tmp_path / "my demo"
    out.mkdir()
    (out / ".parcelle-demo").touch()
    (out / "notes.txt").write_text("mine")
    assert main(["demo", "--out", str(out)]) == 0
    printed = capsys.readouterr()
    shown = [shlex.split(line)[2:] for line in printed.err.splitlines() if line.startswith("$ parcelle ")]
    assert [words[0] for words in shown[-5:]] == ["predict", "calibrate", "predict", "pretrain", "deviations"]
    for words in shown:
        assert all("=" in word for word in build_parser().parse_known_args(words)[1])

    metrics = json.loads((out / "results" / "metrics.json").read_text())
    assert metrics["model"]["auc"] > metrics["baselines"]["tangent"]["auc"] + 0.05
    assert "reach this cohort through the encoder" in (out / "results" / "report.html").read_text()
    assert len(pd.read_parquet(out / "embeddings.parquet")) == len(parcelle.Corpus(out / "corpus").scans)
    site, ranking = parcelle.Corpus(out / "new-site"), pd.read_csv(out / "ranking.csv")
    assert not site.atlases.keys() & parcelle.load(out / "results" / "model").atlases.keys()
    auc = roc_auc_score(site.scans["diagnosis"] == "patient", ranking["score"])
    assert auc > 0.8 and f"AUC {auc:.3f}" in printed.out and ranking["prediction"].isna().all()

    again = parcelle.demo(out)
    assert again.filled.error < 0.9 * again.filled.error_of_mean
    assert f"off by {again.filled.error:.3f}" in printed.out
    own = pd.read_parquet(out / "deviations" / "regions.parquet").query("subject == @again.patient")
    assert f"norm in {own['region'][own['z'].abs().idxmax()]} " in printed.out
    assert set(own.nsmallest(3, "z")["region"]) == set(again.lesion)
    assert again.patient in (out / "deviations" / "person.html").read_text()

    diagnosed = again.diagnosed
    assert diagnosed["status"].value_counts().to_dict() == {"ok": 100, "seen": 20}
    assert (diagnosed["prediction"] == diagnosed["diagnosis"]).sum() > 75
    assert (out / "notes.txt").read_text() == "mine"


def test_the_demo_leaves_a_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "embeddings.parquet").write_text("mine")
    with pytest.raises(parcelle.ParcelleError, match="already exists"):
        parcelle.demo(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["embeddings.parquet"]


def test_a_second_demo_does_not_replace_the_corpora_that_the_first_is_reading(tmp_path):
    with locked(str(tmp_path)), pytest.raises(parcelle.ParcelleError, match="Another command"):
        parcelle.demo(tmp_path)
    assert not list(tmp_path.iterdir())
