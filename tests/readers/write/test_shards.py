"""Files are read once, unless the first layout proves wrong."""

from collections import Counter

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from parcelle.readers import records

NAMES = list("abcdefghijkl")


def test_only_a_small_sample_of_files_is_read_twice(series, save, run, monkeypatch):
    read, real = Counter(), records.read_file
    monkeypatch.setattr(records, "read_file", lambda file, *rest: read.update([file]) or real(file, *rest))
    for number in range(30):
        save(f"sub-{number:02d}.npy", series())
    assert len(run(atlas="toy").scans) == len(read) == 30
    assert read.total() == 33


def test_a_region_that_only_an_unsampled_scan_has_joins_the_atlas(series, save, run, tmp_path):
    tables = [pd.DataFrame(series(), columns=NAMES) for _ in range(9)]
    for number, table in enumerate(tables):
        save(f"sub-{number}.csv", table if number == 4 else table.drop(columns="e"))
    corpus = run(atlas="toy")
    assert corpus.scans["dead_regions"].tolist() == [1] * 4 + [0] + [1] * 4
    assert_allclose(corpus.matrix("sub-4_toy"), tables[4].corr(), atol=1e-6)
    assert_allclose(np.delete(corpus.matrix("sub-0_toy")[0], 4), tables[0].corr().drop("e")["a"], atol=1e-6)
    assert len(list((tmp_path / "corpus0" / "shards").iterdir())) == 1
