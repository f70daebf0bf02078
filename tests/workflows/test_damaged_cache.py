"""Whatever is cached can be made again, so damage there never reaches the user."""

from itertools import count

import pandas as pd

import parcelle
from tests.support.graphs import assert_same_weights


def test_every_truncated_file_of_the_cache_is_made_again(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))
    stranger, names = parcelle.synth(tmp_path / "new", 20, regions=20, seed=5), count()

    def whole_job():
        parcelle.inspect(cohort)
        settings = ["train.epochs=1", "targets=[synthetic]"]
        model = parcelle.load(parcelle.pretrain("default", cohort, f"run{next(names)}", settings))
        return model.backbone.objective.state_dict(), parcelle.predict(model, [cohort, stranger])

    weights, predictions = whole_job()
    files = [file for file in (tmp_path / "home/cache").rglob("*") if file.is_file()]
    assert {file.relative_to(tmp_path).parts[2] for file in files} >= {
        "features",
        "duplicates",
        "fingerprints",
    }
    for file in files:
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        again = whole_job()
        assert_same_weights(again[0], weights)
        pd.testing.assert_frame_equal(again[1], predictions)
        if "features" in file.parts:
            assert file.read_bytes() == whole
