"""A large job that is stopped goes on from its finished blocks, unless what they depend on has changed."""

from itertools import count

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.core.cache import Entry
from parcelle.corpus.additions import Addition
from parcelle.heads.scoring import Scorer
from parcelle.models.backbone import Backbone
from parcelle.readers.write import shards
from tests.support.large import MODEL, SCANS, write_files


def stop(*_):
    raise KeyboardInterrupt


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_a_killed_ingest_stores_again_only_the_shard_whose_file_has_changed(tmp_path, monkeypatch):
    table, out = write_files(tmp_path), tmp_path / "corpus"
    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(Addition, "commit", stop)
        killed.setattr(Addition, "sweep", lambda *_, **__: None)
        parcelle.ingest(table, out)
    np.save(tmp_path / "300.npy", np.load(tmp_path / "300.npy") * np.resize([1, -1], 12))
    converted = calls_of(monkeypatch, shards, "convert")
    corpus = parcelle.ingest(table, out)
    assert len(converted) == 256 and len(corpus.scans) == SCANS
    assert len(list((out / "shards").iterdir())) == 9
    for number in (0, 300, SCANS - 1):
        with np.errstate(invalid="ignore"):  # A dead region.
            expected = np.corrcoef(np.load(tmp_path / f"{number}.npy").T)
        np.testing.assert_allclose(corpus.matrix(f"p{number}_synthetic12"), expected, atol=1e-5)


@pytest.mark.parametrize("command", [parcelle.embed, parcelle.predict])
@pytest.mark.parametrize(("first", "left"), [(MODEL, 5), (MODEL.with_name("finetuned-network"), 9)])
def test_a_stopped_command_does_only_the_blocks_that_are_left(
    command, first, left, large_cohort, tmp_path, monkeypatch
):
    out, written, write = tmp_path / "out.parquet", count(), Entry.write
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        stopped.setattr(Entry, "write", lambda *given: write(*given) if next(written) < 4 else stop())
        command(first, large_cohort, out)
    embedded = calls_of(
        monkeypatch, *((Backbone, "embed_features") if command is parcelle.embed else (Scorer, "_finish"))
    )
    command(MODEL, large_cohort, out)
    assert len(embedded) == left and list(tmp_path.iterdir()) == [out]
    model, table = parcelle.load(MODEL), pd.read_parquet(out)
    if command is parcelle.embed:
        np.testing.assert_array_equal(np.stack(table["embedding"]), model.embed(large_cohort))
    else:
        assert table["score"].count() > SCANS / 2
        np.testing.assert_array_equal(table["score"], model.predict(large_cohort)["score"])
