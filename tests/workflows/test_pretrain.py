import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.cli.main import main
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.tracking.client import connect
from parcelle.workflows.embed import embed
from parcelle.workflows.models import export_model, show_model
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth
from tests.support.graphs import SMALL, assert_same_weights

QUICK = [*SMALL, "cluster.engine=torch", "train.epochs=2"]


@pytest.fixture(scope="module")
def other_atlas(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("other"), 37, regions=12, seed=1).location


@pytest.fixture(scope="module")
def version(cohort):
    return pretrain("transformer", cohort, "first", QUICK)


def test_mlflow_gets_the_config_curves_code_and_corpus(version, cohort):
    with connect() as client:
        run = client.get_run(version.run_id)
        curve = client.get_metric_history(version.run_id, "validation_loss")
    assert (run.info.status, run.data.params["train.epochs"], len(curve)) == ("FINISHED", "2", 2)
    assert run.data.tags["corpus_fingerprint"] == select(cohort).fingerprint
    assert run.data.tags["code_version"].startswith(parcelle.__version__)


def test_repeating_does_nothing_and_another_config_leaves_the_first_alone(version, cohort):
    weights = parcelle.load(version.uri).backbone.objective.state_dict()
    assert pretrain("transformer", cohort, "first", QUICK, on_report=pytest.fail).uri == version.uri
    untrained = pretrain("transformer", cohort, "first", [*QUICK, "train.epochs=0"])
    assert (untrained.version, show_model("first")["scans_seen"]) == (version.version + 1, 0)
    assert_same_weights(parcelle.load(version.uri).backbone.objective.state_dict(), weights)


def test_models_show_prints_json_alone(version, capsys):
    assert main(["models", "show", version.uri, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["scans_seen"], facts["resumed_from_step"], facts["synthetic"]) == (2 * 72, 0, True)
    assert facts["parameters"] > 0 < facts["validation_loss"]


def test_a_bundle_embeds_the_same_in_a_fresh_process_without_its_corpus(cohort, tmp_path, home):
    corpus = shutil.copytree(cohort, tmp_path / "corpus")
    pretrain("default", corpus, "fresh", ["cluster.engine=torch"])
    assert main(["models", "promote", "fresh", "champion"]) == 0
    export_model("fresh@champion", tmp_path / "exported", as_patient_data=True)
    embed("fresh", corpus, tmp_path / "embeddings.parquet")
    shutil.rmtree(corpus)
    np.save(tmp_path / "series.npy", Population(20, effect=2.0).person(5)[1])
    script = f"""
import sys, numpy as np, parcelle
series = [np.load('series.npy')]
plain = parcelle.load('exported').embed(series, atlas='synthetic20')
from parcelle.cli.main import main
import parcelle.workflows.predict
assert main(['embed', 'exported', '--data', '{cohort}', '--out', 'quick.parquet']) == 0
assert not {{'ray', 'deepspeed', 'mlflow', 'sklearn', 'scipy.sparse', 'torch._dynamo'}} & set(sys.modules)
import mlflow
mlflow.set_tracking_uri('sqlite:///{home}/mlflow.db')
model = mlflow.pyfunc.load_model('models:/fresh@champion')
named = model.predict(series, params={{'atlas': 'synthetic20'}})
np.save('found.npy', [plain, model.predict(series), named, model.predict({{'series': series, 'atlas': 'synthetic20'}})])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = pd.read_parquet(tmp_path / "embeddings.parquet")["embedding"][5]
    np.testing.assert_allclose(np.load(tmp_path / "found.npy")[:, 0], [expected] * 4, atol=1e-3)


def test_several_corpora_and_atlases_train_in_one_run_and_each_scan_embeds_once(
    cohort, other_atlas, tmp_path
):
    options = ["data.where=age > 20", "data.validation=0", "data.weights={synthetic-seed1: 2}"]
    pretrain("gcl", [cohort, other_atlas], "several", [*QUICK, *options, "gcl.negatives=cohort"])
    chosen = select([cohort, other_atlas]).scans.query("age > 20")["cohort"].value_counts()
    assert show_model("several")["scans_seen"] == 2 * (
        chosen["synthetic-seed0"] + 2 * chosen["synthetic-seed1"]
    )
    embed("several", [cohort, other_atlas], tmp_path / "out.parquet")
    assert sorted(pd.read_parquet(tmp_path / "out.parquet")["scan"]) == sorted(
        select([cohort, other_atlas]).scans["scan"]
    )


def test_an_unseen_atlas_is_refused_until_pretraining_continues_on_it(version, other_atlas, tmp_path):
    with pytest.raises(ParcelleError, match=r"parcelle pretrain .*start_from"):
        embed(version.uri, other_atlas, tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ParcelleError, match=r"model\.width=16"):
        pretrain("transformer", other_atlas, "wider", [f"start_from={version.uri}", "model.width=32"])
    barely = ["cluster.engine=torch", "train.epochs=1", "train.learning_rate=1e-9"]
    pretrain("transformer", other_atlas, "wider", [f"start_from={version.uri}", *barely])
    assert len(embed("wider", other_atlas, tmp_path / "out.parquet")) == 37
    series = [Population(20).person(0)[1]]
    np.testing.assert_allclose(
        parcelle.load("wider").embed(series), parcelle.load(version.uri).embed(series), atol=1e-4
    )


def test_embed_replaces_only_embeddings(version, cohort, tmp_path):
    for _ in range(2):
        embed(version.uri, cohort, tmp_path / "out.parquet")
    (tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(ParcelleError, match="not a file of embeddings"):
        embed(version.uri, cohort, tmp_path / "notes.csv")
    assert (tmp_path / "notes.csv").read_text() == "mine"


def test_an_unreachable_mlflow_loses_no_model(cohort, monkeypatch):
    with socket.socket() as silent, monkeypatch.context() as patch:
        silent.bind(("127.0.0.1", 0))  # Ours, and not listening.
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(ParcelleError, match="trained model is safe"):
            pretrain("transformer", cohort, "offline", QUICK)
    assert pretrain("transformer", cohort, "offline", QUICK, on_report=pytest.fail).version == 1


def test_a_full_disk_loses_no_model(cohort, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    script = f"""
import contextlib, pathlib, tempfile
from parcelle.workflows.pretrain import pretrain
tempfile.tempdir = '{tmp_path}'
def fill(report):
    with contextlib.suppress(OSError):
        pathlib.Path('{disk}/filler').write_bytes(bytes(5_000_000))
pretrain('transformer', '{cohort}', 'full', {[*QUICK, f"cluster.storage={disk}"]}, fill)
"""
    said = subprocess.run(
        [*on_small_disk, sys.executable, "-c", script], capture_output=True, text=True
    ).stderr
    (rescued,) = tmp_path.glob("parcelle-full-*")
    assert "No space left" in said
    assert f"so it is in {rescued}" in said and rescued.stat().st_mode & 0o077 == 0
    assert parcelle.load(rescued).facts["epochs"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pretrain defualt --data {cohort} --name a", "Did you mean default"),
        ("pretrain default --data {tmp} --name a", "not a corpus"),
        ("pretrain default --data {cohort} --name a/b", "cannot name a model"),
        ("pretrain default data.atlases=[ho] --data {cohort} --name a seed=1", "no scan is on atlas ho"),
        ("pretrain braingnn --data {cohort} --name a", "mode=scratch"),
        ("embed nobody --data {cohort} --out {tmp}/e.parquet", "nobody is neither"),
        ("models show first@nothing", "no version or alias nothing"),
        ("models promote first latest", "reserved"),
        ("synth --scans 5 --out {cohort}", "already exists"),
        ("synth --scans 5 --out {tmp}/working_dir_files/pkg/corpus", "thrown away"),
    ],
)
def test_a_users_mistake_is_one_message(words, message, version, cohort, tmp_path, capsys):
    assert main(words.format(cohort=cohort, tmp=tmp_path).split()) == 1
    assert message in capsys.readouterr().err
