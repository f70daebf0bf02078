from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.selection import select
from parcelle.people.cohorts import tell_apart
from tests.support.people import corpus_of, ids, on_two_atlases, random_labels, scan_of, visit_of


def two_corpora(folder, first, second, **columns):
    """Each is (series, atlas), and both folders are called corpus."""
    return [
        corpus_of(folder / name / "corpus", series, atlas=atlas, **columns)
        for name, (series, atlas) in zip("ab", (first, second), strict=True)
    ]


@pytest.mark.parametrize(("others", "people"), [(range(20), 20), (range(20, 40), 40)])
def test_corpora_of_one_name_hold_the_same_people_only_if_the_scans_agree(tmp_path, others, people):
    first, second = [visit_of(at, 0) for at in range(20)], [visit_of(at, 1) for at in others]
    corpora = two_corpora(tmp_path, (first, "toy"), (second, "toy"), diagnosis=random_labels(20))
    assert parcelle.inspect(corpora).people == people
    assert tell_apart(select(corpora, "subject < 'sub-02'")).scans["person"].nunique() == people / 10


@pytest.mark.parametrize(("said", "cohorts"), [("same", ["corpus"]), ("different", ["corpus", "corpus-2"])])
def test_what_nothing_can_tell_is_refused_until_the_user_says(tmp_path, said, cohorts):
    corpora = two_corpora(
        tmp_path, *(([scan_of(at, size) for at in range(5)], f"toy{size}") for size in (20, 30))
    )
    assert tell_apart(select(corpora)).scans["person"].nunique() == 5
    with pytest.raises(parcelle.ParcelleError, match=r"data\.shared_ids=same"):
        tell_apart(select(corpora), must_tell=True)
    assert tell_apart(select(corpora), said, must_tell=True).scans["cohort"].unique().tolist() == cohorts


@pytest.mark.parametrize(
    ("people", "options", "refusal", "total"),
    [
        (range(20), {}, None, 20),
        (range(20, 40), {}, "say that they are other people", 20),
        (range(20, 40), {"cohort": "second"}, None, 40),
        (range(20, 40), {"cohort": "corpus"}, None, 20),
        (range(20, 22), {}, "cannot tell", 20),
    ],
)
def test_ingest_adds_to_stored_ids_only_scans_of_the_same_people(tmp_path, people, options, refusal, total):
    def add(numbers, visit, column, **options):
        (source := tmp_path / f"study{visit}").mkdir()
        for subject, number in zip(ids(len(numbers)), numbers, strict=True):
            np.save(source / f"{subject}_ses-{visit}_timeseries.npy", visit_of(number, visit))
        table = pd.DataFrame({"subject": ids(len(numbers)), column: 1})
        parcelle.ingest(source, tmp_path / "corpus", table, "toy", **options)

    add(range(20), 0, "first")
    with (
        pytest.raises(parcelle.ParcelleError, match=f"{refusal}.*--cohort corpus")
        if refusal
        else nullcontext()
    ):
        add(people, 1, "second", **options)
    scans = select(tmp_path / "corpus").scans
    assert scans["person"].nunique() == total and ("second" in scans) == (refusal is None)


def test_ingest_knows_its_people_on_another_atlas(tmp_path):
    for at, atlas in enumerate(["aal", "ho"]):
        corpus_of(tmp_path / "corpus", [on_two_atlases(number)[at] for number in range(6)], atlas=atlas)
    assert len(select(tmp_path / "corpus")) == 12
