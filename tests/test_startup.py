"""What is quick must not wait for the slow imports."""

import subprocess
import sys

import pytest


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
    script = (
        "import sys; from parcelle.cli.main import main; main(sys.argv[1:]);"
        "sys.exit(' '.join({'torch', 'pandas'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert said in done.stdout + done.stderr
