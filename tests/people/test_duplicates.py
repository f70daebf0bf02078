import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.selection import select
from parcelle.people import fingerprints
from parcelle.people.groups import Kinship
from parcelle.people.roster import Roster
from parcelle.readers.in_memory import select_arrays
from tests.support.people import ages, corpus_of, ids, on_two_atlases, scan_of

SHARED = [("first/10", "second/0"), ("first/11", "second/1")]


def duplicates(scans):
    return Kinship.of(scans).duplicates


def test_a_recording_is_known_through_another_pipeline_and_searched_for_once(studies, monkeypatch):
    scans = select(studies)
    assert duplicates(scans) == SHARED
    monkeypatch.delattr(fingerprints, "_take")
    assert duplicates(scans[scans.scans["person"] != "first/10"]) == SHARED[1:]


def test_fingerprints_are_taken_once_for_the_search_and_for_a_models_record(studies, monkeypatch):
    duplicates(select(studies[0]))
    monkeypatch.delattr(fingerprints, "_take")
    assert len(Roster.of(select(studies[0])).fingerprints[0].values) == 60


def test_the_user_overrules_a_pair_either_way(studies):
    parcelle.inspect(studies, different=[("second/0", "first/10")], same=[("50", "second/5")])
    assert duplicates(select(studies)) == [SHARED[1], ("first/50", "second/5")]
    with pytest.raises(parcelle.ParcelleError, match="first/3, second/3"):
        parcelle.inspect(studies, different=[("3", "50")])


@pytest.mark.parametrize(("people", "regions"), [(3, 30), (8, 100), (400, 8), (300, 40)])
def test_synthetic_strangers_do_not_match(people, regions, tmp_path):
    assert duplicates(select(parcelle.synth(tmp_path / "corpus", people, regions))) == []


def test_strangers_with_the_same_dead_regions_do_not_match(tmp_path):
    scans = [scan_of(number) for number in range(60)]
    scans[0][:, :25] = scans[1][:, :25] = 0
    assert duplicates(select(corpus_of(tmp_path / "corpus", scans))) == []


def test_a_copy_is_found_between_two_people(tmp_path):
    assert duplicates(select(corpus_of(tmp_path / "two", [scan_of(0)] * 2, ["a", "b"]))) == [
        ("two/a", "two/b")
    ]


def test_arrays_are_searched_without_writing_anything(tmp_path):
    arrays = [*map(scan_of, range(30)), scan_of(4)[12:]]
    assert duplicates(select_arrays(arrays, {}, "toy", subjects=ids(31))) == [("/sub-04", "/sub-30")]
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


@pytest.mark.parametrize("part", [4000, 16])
def test_people_are_found_on_another_atlas_under_other_ids(tmp_path, monkeypatch, part):
    for module in ("fingerprints", "duplicates"):
        monkeypatch.setattr(f"parcelle.people.{module}.PEOPLE_PER_PART", part)
    aal = corpus_of(tmp_path / "aal", [on_two_atlases(at)[0] for at in range(30)], ids(30, "a"), "aal")
    ho = corpus_of(tmp_path / "ho", [on_two_atlases(at)[1] for at in range(20, 50)], ids(30, "h"), "ho")
    assert duplicates(select([aal, ho])) == [(f"aal/a{20 + at}", f"ho/h{at:02d}") for at in range(10)]


@pytest.mark.parametrize(("seed", "pairs"), [(0, 20), (1, 0)])
def test_on_atlases_that_cannot_be_compared_equal_ids_need_equal_ages(tmp_path, seed, pairs):
    one = corpus_of(tmp_path / "one", [scan_of(at, 20) for at in range(20)], atlas="x", age=ages(20))
    other = corpus_of(
        tmp_path / "other", [scan_of(at, 24) for at in range(20)], atlas="y", age=ages(20, seed)
    )
    assert len(duplicates(select([one, other]))) == pairs


def test_the_known_duplicates_of_abide_and_cni_are_found_and_no_others(shared, tmp_path):
    for name in ("abide", "cni"):
        parcelle.ingest(shared / name / "scans.tsv", tmp_path / name, atlas="cc200")
    scans = select([tmp_path / "abide", tmp_path / "cni"])
    pairs = pd.DataFrame(duplicates(scans))
    across = pairs[pairs[1].str.startswith("cni")]
    assert pairs.drop(across.index).values.tolist() == [["abide/50279", "abide/50286"]]
    age = scans.scans.set_index("person")["age"]
    assert len(across) == 10 and np.array_equal(age[across[0]], age[across[1]])


def test_each_part_of_one_pass_has_the_fingerprints_of_its_people_alone(cohort, monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "PEOPLE_PER_PART", 30)
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "together"))
    scans = select(cohort)
    (atlas,) = scans.atlases.values()
    reference = fingerprints.reference_of(scans, atlas)
    parts = list(fingerprints.take_fingerprints(scans, atlas, reference))
    assert [len(part.people) for part in parts] == [30, 30, 20]
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "alone"))
    (alone,) = fingerprints.take_fingerprints(
        scans[scans.scans["person"].isin(parts[1].people)], atlas, reference
    )
    np.testing.assert_array_equal(alone.values, parts[1].values)
