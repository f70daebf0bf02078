import numpy as np
import pytest
from scipy.spatial.distance import cdist

import parcelle
from parcelle.atlases.fit import misfits
from parcelle.cli.main import main
from parcelle.connectome.correlation import pack
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.synthetic import PLACES, PlacedPopulation, built_in_atlases


def matrices(corpus, rows):
    return np.nan_to_num([corpus.matrix(scan) for scan in rows["scan"]])


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("placed") / "corpus"
    main(["synth", "--scans", "160", "--atlas", "aal", "--atlas", "schaefer100x7", "--out", str(path)])
    return parcelle.Corpus(path)


def test_a_cohort_without_atlases_is_the_one_of_release_0_1_0(tmp_path):
    corpus = parcelle.synth(tmp_path / "corpus", 3, regions=10, seed=4)
    assert corpus.scans.loc[2, ["scan", "cohort", "age", "sex"]].tolist() == [
        "synthetic-00003_synthetic10",
        "synthetic-seed4",
        67.0,
        "F",
    ]
    assert corpus.matrix("synthetic-00002_synthetic10")[0, 1:4] == pytest.approx(
        [0.398827, 0.308895, 0.130993], abs=1e-5
    )


@pytest.mark.parametrize("name", ["ho", "cc200", "dosenbach160", "schaefer100x17", "glasser360", "4S156"])
def test_scans_fit_their_geometry_and_no_other_order(name):
    population = PlacedPopulation(built_in_atlases([name]))
    (atlas,), series = population.atlases, [population.acquisition(number)[1][0] for number in range(8)]
    for step in (1, -1):
        scans = Connectomes.from_series(atlas, [each[:, ::step] for each in series])
        assert list(misfits(atlas.geometry, scans.triangles, scans.present)) == [step < 0] * 8


@pytest.mark.parametrize("phenotype", PLACES)
@pytest.mark.parametrize("atlas", ["aal", "schaefer100x7"])
def test_each_effect_lies_at_its_places_on_every_atlas(corpus, atlas, phenotype):
    rows = corpus.scans.query("atlas == @atlas")
    values = rows[phenotype].rank().to_numpy()
    edges = pack(matrices(corpus, rows))
    strength = (values - values.mean()) @ edges / edges.std(axis=0)
    near = cdist(corpus.atlases[atlas].geometry.centres, PLACES[phenotype]).min(axis=1) < 20
    among = pack(np.outer(near, near))
    assert among.mean() < 0.1
    assert among[np.argsort(-strength)[:5]].mean() > 0.5


def test_one_acquisition_is_on_every_atlas(corpus, tmp_path):
    assert corpus.scans.groupby("acquisition")["atlas"].nunique().eq(2).all()
    first, second = (corpus.series(f"synthetic-00001_{name}") for name in corpus.atlases)
    nearest = cdist(*(atlas.geometry.centres for atlas in corpus.atlases.values())).argmin(axis=0)
    assert np.median((first[:, nearest] * second).mean(axis=0)) > 0.6

    alone, others = (parcelle.synth(tmp_path / str(seed), 1, atlases="aal", seed=seed) for seed in (0, 1))
    assert np.array_equal(alone.series("synthetic-00001_aal"), first)
    assert abs((others.series("synthetic-00001_aal") * first).mean()) < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atlases": ["mine"]}, "'mine' is not built in"),
        ({"atlases": ["aal"], "regions": 9}, "not both"),
        ({"atlases": ["aal"], "hubs": True}, "not both"),
    ],
)
def test_an_atlas_that_cannot_be_made_is_refused(tmp_path, options, message):
    with pytest.raises(parcelle.ParcelleError, match=message):
        parcelle.synth(tmp_path / "corpus", 4, **options)
    assert not (tmp_path / "corpus").exists()


def test_overwrite_replaces_a_synthetic_cohort_and_nothing_else(tmp_path):
    out = tmp_path / "corpus"
    parcelle.synth(out, 4)
    (out / "shards" / "mine.txt").write_text("mine")
    for people in (3, 2):
        with pytest.raises(parcelle.ParcelleError, match="add --overwrite"):
            parcelle.synth(out, people)
        made = parcelle.synth(out, people, overwrite=True)
        assert {f"shards/{file.name}" for file in out.glob("shards/*")} == {
            *made.index["_shard"],
            "shards/mine.txt",
        }
    real = parcelle.ingest(
        [made.series(made.scans["scan"][0])], tmp_path / "real", atlas="toy", subjects=["a"]
    )
    with pytest.raises(parcelle.ParcelleError, match="did not write it"):
        parcelle.synth(real, 2, overwrite=True)


def test_the_planted_disorder_is_where_the_corpus_says(cohort):
    corpus = parcelle.Corpus(cohort)
    matrices = np.array([corpus.matrix(scan) for scan in corpus.scans["scan"]])
    patient = corpus.scans["diagnosis"] == "patient"
    gain = np.nanmean(matrices[patient], axis=0) - np.nanmean(matrices[~patient], axis=0)
    labels = corpus.atlases["synthetic20"].labels
    assert {labels[at] for at in np.argsort(-gain.max(axis=0))[:3]} == set(corpus.notes["planted_regions"])
