"""What release 0.1.0 stored opens whole, and gives what it gave then. See freeze_0_1_0.py."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import parcelle
from parcelle.bundle.migrations import former_config
from parcelle.models.catalogue import load_config
from parcelle.workflows.generate import generate
from parcelle.workflows.models import list_models, show_model
from parcelle.workflows.predict import predict
from parcelle.workflows.pretrain import pretrain

RELEASE = Path(__file__).with_name("0.1.0")
OUTPUTS = np.load(RELEASE / "outputs.npz")
BUNDLES = sorted(folder.name for folder in (RELEASE / "bundles").iterdir())
RUNS = json.loads((RELEASE / "runs.json").read_text())


def same(found, name):
    np.testing.assert_allclose(found, OUTPUTS[name], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def series():
    corpus = parcelle.Corpus(RELEASE / "new-people")
    return [corpus.series(scan) for scan in corpus.scans["scan"]]


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    home = shutil.copytree(RELEASE / "home", tmp_path / "home")
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        database.executescript((home / "mlflow.sql").read_text().replace("/HOME", str(home)))
    monkeypatch.setenv("PARCELLE_HOME", str(home))
    return home


def test_no_fixture_holds_a_local_path():
    for file in filter(Path.is_file, RELEASE.rglob("*")):
        assert not [each for each in (b"/tmp/", b"/work/", b"/home/", b"/root/") if each in file.read_bytes()]


def test_the_corpus_opens():
    corpus = parcelle.Corpus(RELEASE / "corpus")
    assert len(corpus.scans) == 40 and {"site", "diagnosis", "age"} <= set(corpus.scans)
    same(corpus.matrix(corpus.scans["scan"][0]), "matrix")
    assert all(corpus.series(scan).shape == (30, 12) for scan in corpus.scans["scan"])


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_the_same_embeddings_also_once_saved_again(name, series, tmp_path):
    model = parcelle.load(RELEASE / "bundles" / name)
    same(model.embed(series), f"embeddings/{name}")
    model.save(tmp_path)
    same(parcelle.load(tmp_path).embed(series), f"embeddings/{name}")


@pytest.mark.parametrize("name", [name for name in BUNDLES if name.startswith("finetuned")])
def test_a_fine_tuned_model_gives_the_same_predictions(name):
    table = predict(RELEASE / "bundles" / name, RELEASE / "new-people")
    same(table.get("probability", table["prediction"]).to_numpy(float), f"predictions/{name}")


def test_the_generator_draws_the_same_scans(tmp_path):
    corpus = generate(
        RELEASE / "bundles" / "autoencoder", 3, tmp_path / "generated", seed=1, as_patient_data=True
    )
    same([corpus.matrix(scan) for scan in corpus.scans["scan"]], "generated")


@pytest.mark.parametrize("config", RUNS)
def test_the_same_command_resumes_a_checkpoint_to_the_same_end(config, series, old_home):
    version = pretrain(config, RELEASE / "corpus", f"stopped-{config}", RUNS[config])
    assert show_model(version.uri)["resumed_from_step"] == 10
    same(parcelle.load(version.uri).embed(series), f"resumed/{config}")


def test_the_registry_lists_and_loads_its_models(series, old_home):
    import mlflow.pyfunc

    assert [(each.name, each.aliases) for each in list_models()] == [
        ("brain", ("champion",)),
        ("brain-synthetic", ()),
    ]
    same(parcelle.load("brain@champion").embed(series), "embeddings/default")
    same(predict("brain-synthetic", RELEASE / "new-people")["probability"], "predictions/finetuned")
    served = mlflow.pyfunc.load_model(
        str(old_home / "artifacts" / list_models()[0].run_id / "artifacts/model")
    )
    same(served.predict(series, params={"atlas": "synthetic12"}), "embeddings/default")


@pytest.mark.parametrize(("config", "name"), [("default", "default"), ("transformer", "transformer")])
def test_start_from_goes_by_the_stored_config(config, name, series):
    barely = ["cluster.engine=torch", "train.epochs=1", "train.learning_rate=1e-9"]
    version = pretrain(
        config, RELEASE / "corpus", f"after-{name}", [f"start_from={RELEASE / 'bundles' / name}", *barely]
    )
    same(parcelle.load(version).embed(series), f"embeddings/{name}")


def test_a_fine_tuned_model_is_checked_with_what_it_stores(series):
    model = parcelle.load(RELEASE / "bundles" / "finetuned")
    assert set(model.predict(RELEASE / "corpus", target="synthetic")["status"]) == {"seen"}
    said = model.predict([series[0], series[0][:10], series[0] * (np.arange(12) < 5)])
    assert said["status"].tolist() == ["ok", "unfamiliar", "unfamiliar"]


@pytest.mark.parametrize("name", ["brain-hypergfm-diff", "gdt-diff"])
def test_a_config_that_now_follows_the_paper_resumes_with_its_released_losses(name):
    stored, former = parcelle.load(RELEASE / "bundles" / name).config, former_config(name, [])
    assert (former.gmae, former.gcl) == (stored.gmae, stored.gcl)
    assert former.gmae != load_config(name).gmae
