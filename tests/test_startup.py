"""What is quick must not wait for the slow imports."""

import json
import subprocess
import sys

import pytest

import parcelle


def said_without(modules, command, folder):
    script = (
        "import sys; from parcelle.cli.main import main; main(sys.argv[1:]);"
        f"sys.exit(' '.join({modules} & set(sys.modules)) or 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *command.split()], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("atlases", "schaefer400x7"),
        ("pretrain default --data none --name none train.epoch=2", "train.epochs"),
        ("pretrain autoencoder --data none --name none autoencoder.latnt=2", "autoencoder.latent"),
        ("finetune abide --model none --data none --out none folds.repeat=2", "folds.repeats"),
        ("embed none --data none --out none.parquet data.atlas=ho", "data.atlases"),
        ("sweep kernel --data none --out none train.epoch=2", "train.epochs"),
    ],
)
def test_listing_and_refusing_import_neither_torch_nor_pandas(command, said, tmp_path):
    assert said in said_without({"torch", "pandas"}, command, tmp_path)


def test_a_model_is_shown_without_torch_as_it_is_once_loaded(cohort, tmp_path):
    version = parcelle.pretrain("default", cohort, "shown", ["train.epochs=0"])
    shown = said_without({"torch", "sklearn", "scipy.stats"}, f"models show {version.uri} --json", tmp_path)
    assert json.loads(shown) == json.loads(json.dumps(parcelle.load(version).summary()))


def test_pretraining_and_listing_wait_for_nothing_that_they_do_not_use(cohort, tmp_path):
    said_without({"torch._dynamo", "ray"}, f"pretrain default --data {cohort} --name quick", tmp_path)
    assert "quick" in said_without({"torch", "parcelle.model"}, "models list", tmp_path)
