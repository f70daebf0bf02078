import shutil
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus
from tests.support.releases import FIRST
from tests.workflows.test_ingest import add


def flip(file, place, bit=1):
    content = bytearray(file.read_bytes())
    content[place] ^= bit
    file.write_bytes(content)


def everything(folder):
    scans = select(folder)
    read = scans.read(series=True)
    arrays = [each.tobytes() for each in (read.triangles, read.present, *read.series)]
    return arrays, scans.scans.drop(columns=["_shard", "_row"]).to_csv(), scans.atlases, scans.synthetic


@pytest.mark.parametrize("pattern", ["manifest.json", "scans-*", "shards/*"])
def test_no_flipped_bit_is_used_as_if_it_were_right(tmp_path, pattern):
    add(tmp_path, [1, 2])
    right, (file,) = everything(tmp_path), tmp_path.glob(pattern)
    random, refused = np.random.default_rng(0), 60
    for place, bit in zip(
        random.integers(file.stat().st_size, size=60), 2 ** random.integers(8, size=60), strict=True
    ):
        flip(file, place, bit)
        with suppress(ParcelleError):
            assert everything(tmp_path) == right
            refused -= 1
        flip(file, place, bit)
    assert refused > 30


def test_the_index_of_a_0_1_0_corpus_is_checked_too(tmp_path):
    (index,) = shutil.copytree(FIRST.folder / "corpus", tmp_path / "corpus").glob("scans-*")
    flip(index, 200)
    with pytest.raises(ParcelleError, match=f"{index.name} is missing or damaged"):
        len(Corpus(tmp_path / "corpus").scans)


@pytest.mark.parametrize("damage", [lambda file: flip(file, 500), lambda file: file.unlink()])
def test_repeating_the_ingest_mends_a_shard(tmp_path, damage):
    add(tmp_path, [1, 2, 3], phenotypes=pd.DataFrame({"subject": [1, 2, 3], "age": [7, 8, 9]}))
    (shard,) = (tmp_path / "shards").iterdir()
    fingerprint, right = add(tmp_path, [4]).fingerprint, everything(tmp_path)
    damage(shard)
    with pytest.raises(ParcelleError, match=f"(?s){shard.name}.*repeat the ingest"):
        everything(tmp_path)
    add(tmp_path, [2])
    assert add(tmp_path, [1, 2, 3]).fingerprint == fingerprint
    assert everything(tmp_path) == right and not shard.exists()
