"""A command gives the same whether its blocks are done here or in other processes."""

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.core import helpers, parallel
from parcelle.corpus.selection import select

CONTROLS = "diagnosis == 'control'"


@pytest.fixture
def only_in_a_helper(monkeypatch):
    """Gives a function that sends every later item to a helper, and the list of those items."""
    sent = []

    def elsewhere(function, items, _):
        sent.extend(items)
        pickled = helpers.cloudpickle.dumps(function)
        with helpers.ProcessPoolExecutor(1) as pool:
            yield from [pool.submit(helpers._call, pickled, item).result()[0] for item in items]

    def start():
        monkeypatch.setattr(helpers, "shared_map", elsewhere)
        monkeypatch.setattr(parallel, "_SCANS_PER_HELPER", 1)
        return sent

    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr("parcelle.corpus.selection.scans_per_block", lambda _: 16)
    monkeypatch.setattr("parcelle.readers.write.shards.scans_per_block", lambda _: 16)
    return start


def ingesting(cohort, folder):
    corpus = parcelle.Corpus(cohort)
    rows = corpus.scans[:40]
    for scan in rows["scan"]:
        np.savetxt(folder / f"{scan}.tsv", corpus.series(scan), delimiter="\t")
    rows[["subject", "atlas"]].assign(path=rows["scan"] + ".tsv").to_csv(folder / "scans.csv", index=False)
    return lambda out: select(parcelle.ingest(folder / "scans.csv", out)).read().triangles


def restoring(cohort, folder):
    model = parcelle.pretrain("restorer", cohort, "steady", ["train.epochs=0"])
    return lambda out: select(parcelle.restore(model, cohort, out, shrink=True)).read().triangles


def comparing(cohort, folder):
    model = parcelle.pretrain("default", cohort, "normal", ["train.epochs=0", f"norms.where={CONTROLS}"])
    new = parcelle.synth(folder / "new", 40, regions=20, sites=1, seed=9)

    def z(out):
        parcelle.deviations(model, new, out, CONTROLS)
        return np.stack(pd.read_parquet(out / "connections.parquet")["z"])

    return z


@pytest.mark.parametrize("prepare", [ingesting, restoring, comparing])
def test_the_result_is_the_same(prepare, cohort, only_in_a_helper, tmp_path):
    command = prepare(cohort, tmp_path)
    alone, sent = command(tmp_path / "alone"), only_in_a_helper()
    np.testing.assert_allclose(command(tmp_path / "helped"), alone, atol=1e-5)
    assert len(sent) > 1
