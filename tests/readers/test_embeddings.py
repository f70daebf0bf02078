import numpy as np
import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.readers.embeddings import read_embeddings
from parcelle.workflows.embed import embed
from parcelle.workflows.finetune import finetune
from tests.support.cohorts import QUICK, tiny_model

SCANS = pd.DataFrame({"scan": ["a", "b", "c"], "subject": ["sub-007", "sub-008", "sub-009"], "cohort": "x"})


@pytest.mark.parametrize(
    "text",
    [
        "subject,e0,e1\n8,3,4.5\n7,1,2\n",
        "Embeddings\n\nParticipant ID;age;DIM_1;dim_2\n8;30;3;4,5\n\n7;41;1;2\n",
        "\tsubject\tscan\t0\t1\tdx1\n0\tnobody\tb\t3\t4.5\t1\n1\tnobody\ta\t1\t2\t0\n",
    ],
)
def test_rows_go_by_id_and_only_the_numbered_columns_are_features(text, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    vectors, rows = read_embeddings(tmp_path / "table.csv", SCANS)
    assert (vectors.tolist(), rows.tolist()) == ([[3, 4.5], [1, 2]], [1, 0, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,age,iq\n7,1,2\n", "no embeddings"),
        ("subject,e0,e1\n7,1,2\n8,,4\n", "Column e0 .* row 3"),
        ("subject,e0,e1\n7,1,2\n7,3,4\n", "Keep one row"),
        ("subject,e0,e1\n1,1,2\n", "any of these people"),
    ],
)
def test_a_table_that_cannot_be_scored_says_why(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ParcelleError, match=message):
        read_embeddings(tmp_path / "table.csv", SCANS)


def test_a_models_own_embeddings_score_as_its_network_and_noise_at_chance(cohort, tmp_path):
    tiny_model(cohort).save(tmp_path / "model")
    embed(tmp_path / "model", cohort, tmp_path / "own.parquet")
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 5)), select(cohort).scans["subject"])
    noise.to_csv(tmp_path / "noise.csv")
    noise[1:].to_parquet(tmp_path / "short.parquet")

    def run(**files):
        settings = [f"embeddings.{name}={tmp_path / file}" for name, file in files.items()]
        return finetune(
            "synthetic", tmp_path / "model", cohort, tmp_path / "out", QUICK + settings, register=False
        )

    with pytest.raises(ParcelleError, match="no embedding for 1 of"):
        run(short="short.parquet")
    metrics = run(own="own.parquet", noise="noise.csv").metrics()
    assert metrics["embeddings"]["own"]["auc"] == pytest.approx(metrics["network"]["auc"])
    assert metrics["embeddings"]["noise"]["auc"] < 0.65
