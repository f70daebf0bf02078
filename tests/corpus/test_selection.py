import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.corpus.where import matches
from parcelle.models.config import DataConfig
from parcelle.people.groups import groups
from parcelle.training.partition import partition
from parcelle.workflows.synth import synth

TABLE = pd.DataFrame({"motion": [0.1, 0.5, np.nan], "Site": ["NYU", None, "USM"]})


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("motion < 0.3", [0]),
        ("not motion < 0.3", [1]),
        ("-1 < motion <= 0.5 and site != 'USM'", [0]),
        ("motion > 0.3 or site in ['USM']", [1, 2]),
        ("site not in ['USM']", [0]),
    ],
)
def test_a_filter_never_passes_a_missing_value(where, expected):
    assert np.flatnonzero(matches(TABLE, where)).tolist() == expected


@pytest.mark.parametrize(
    "where", ["open('{}', 'w') == motion", "motion.to_csv('{}')", "site == NYU", "site > 3", "motion = 1"]
)
def test_a_filter_is_never_run_as_code(where, tmp_path):
    with pytest.raises(ParcelleError, match=r"data\.where"):
        matches(TABLE, where.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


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


def test_the_planted_disorder_is_where_the_corpus_says(cohort):
    corpus = parcelle.Corpus(cohort)
    matrices = np.array([corpus.matrix(scan) for scan in corpus.scans["scan"]])
    patient = corpus.scans["diagnosis"] == "patient"
    gain = np.nanmean(matrices[patient], axis=0) - np.nanmean(matrices[~patient], axis=0)
    labels = corpus.atlases["synthetic20"].labels
    assert {labels[at] for at in np.argsort(-gain.max(axis=0))[:3]} == set(corpus.notes["planted_regions"])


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


def test_validation_goes_by_person_and_smaller_fractions_nest(cohort, tmp_path):
    scans = select([cohort, synth(tmp_path / "again", 80, regions=12).location])
    training = []
    for fraction in (0.5, 1.0):
        used, held_out = partition(scans, groups(scans), DataConfig(fraction=fraction), seed=0)
        people = used.scans["person"]
        assert people[held_out].nunique() == 8 * fraction
        assert not set(people[held_out]) & set(people[~held_out])
        training.append(set(people[~held_out]))
    assert training[0] < training[1]


def test_a_damaged_shard_is_named(tmp_path):
    synth(tmp_path, 8, regions=12)
    (shard,) = (tmp_path / "shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[500] ^= 1
    shard.write_bytes(content)
    with pytest.raises(ParcelleError, match=shard.name):
        select(tmp_path).read()
