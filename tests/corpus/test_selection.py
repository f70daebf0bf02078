import numpy as np
import pytest

import parcelle
from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.workflows.synth import synth


def test_a_corpus_gives_back_numpys_correlations_in_any_order(cohort):
    corpus, population = parcelle.Corpus(cohort), Population(20, effect=2.0)
    assert corpus.synthetic
    for number in range(80):
        with np.errstate(invalid="ignore"):
            expected = np.corrcoef(population.person(number)[1].T)
        np.testing.assert_allclose(corpus.matrix(corpus.scans["scan"][number]), expected, atol=1e-6)
    scans, order = select(cohort), [70, 3, 41, 4]
    shuffled = type(scans)(scans.sources, scans.scans.iloc[order])
    np.testing.assert_array_equal(shuffled.read().triangles, scans.read().triangles[order])


def test_regions_are_aligned_by_label_and_a_missing_one_is_masked():
    atlas, series = Population(20).atlas, Population(20).person(0)[1]
    order = np.random.default_rng(0).permutation(20)[1:]
    other = Atlas(atlas.name, 19, tuple(atlas.labels[at] for at in order))
    aligned = Connectomes.from_series(other, [series[:, order]]).aligned_to(atlas)
    expected = Connectomes.from_series(atlas, [series * np.isin(np.arange(20), order)])
    np.testing.assert_allclose(aligned.triangles, expected.triangles, atol=1e-6)
    np.testing.assert_array_equal(aligned.present, expected.present)
    with pytest.raises(ParcelleError, match="stranger"):
        atlas.order_of(Atlas(atlas.name, 20, ("stranger", *atlas.labels[1:])))


def test_a_damaged_shard_is_named(tmp_path):
    synth(tmp_path, 8, regions=12)
    (shard,) = (tmp_path / "shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[500] ^= 1
    shard.write_bytes(content)
    with pytest.raises(ParcelleError, match=shard.name):
        select(tmp_path).read()
