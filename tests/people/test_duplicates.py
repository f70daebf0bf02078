import shutil

import numpy as np
import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.people import duplicates
from parcelle.people.duplicates import Recognised, find_duplicates, save_fingerprints, seen_in
from parcelle.people.fingerprints import LENGTH, find_matches
from parcelle.workflows.ingest import ingest
from parcelle.workflows.inspect import inspect
from parcelle.workflows.synth import synth


def scan_of(number):
    return Population(60, sites=2).person(number)[1]


def reprocessed(number):
    """The same recording through another pipeline: global signal removed, fewer volumes, more noise."""
    scan = scan_of(number)[8:]
    return scan - scan.mean(axis=1, keepdims=True) + np.random.default_rng(number).normal(0, 0.4, scan.shape)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Two studies that number their people from 0. The second's 0 and 1 are the first's 10 and 11."""
    folder = tmp_path_factory.mktemp("studies")
    ingest([scan_of(n) for n in range(60)], folder / "first", atlas="toy", subjects=range(60))
    ingest(
        [reprocessed(n) for n in (10, 11, *range(100, 138))],
        folder / "second",
        atlas="toy",
        subjects=range(40),
    )
    return folder / "first", folder / "second"


@pytest.fixture(autouse=True)
def own_rulings(tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))


SHARED = [("first/10", "second/0"), ("first/11", "second/1")]


def test_a_recording_is_known_through_another_pipeline_and_searched_for_once(studies, monkeypatch):
    scans = select(studies)
    assert find_duplicates(scans) == SHARED
    monkeypatch.delattr(duplicates, "take_fingerprints")
    assert find_duplicates(scans[scans.scans["person"] != "first/10"]) == SHARED[1:]


def test_fingerprints_are_taken_once_for_the_search_and_for_a_models_record(studies, tmp_path, monkeypatch):
    find_duplicates(select(studies[0]))
    with monkeypatch.context() as patched:
        patched.delattr(duplicates, "take_fingerprints")
        save_fingerprints(select(studies[0]), Location.of(tmp_path / "run"))
    assert seen_in(Location.of(tmp_path / "run"), select(studies[1])).people == {"second/0", "second/1"}


def test_the_user_overrules_a_pair_either_way(studies):
    inspect(studies, different=[("second/0", "first/10")], same=[("50", "second/5")])
    assert find_duplicates(select(studies)) == [SHARED[1], ("first/50", "second/5")]
    with pytest.raises(ParcelleError, match="first/3, second/3"):
        inspect(studies, different=[("3", "50")])


def test_saved_fingerprints_outlive_their_corpus(studies, tmp_path, cohort, monkeypatch):
    monkeypatch.setattr(duplicates, "PEOPLE_PER_FILE", 32)
    run = Location.of(tmp_path / "run")
    assert not seen_in(run, select(studies[1])).whole
    save_fingerprints(select(shutil.copytree(studies[0], tmp_path / "copy")), run)
    shutil.rmtree(tmp_path / "copy")
    second = select(studies[1])
    assert seen_in(run, second).people == {"second/0", "second/1"}
    assert seen_in(run, second[second.scans["subject"] == "1"]).people == {"second/1"}
    assert seen_in(run, second, known={"second/0", "second/7"}) == Recognised(
        frozenset({SHARED[1][::-1]}), True
    )
    assert not seen_in(run, select(cohort)).whole
    duplicates.overrule(*SHARED[0], same=False)
    assert seen_in(run, second).people == {"second/1"}


@pytest.mark.parametrize(("people", "regions"), [(3, 30), (8, 100), (400, 8), (300, 40)])
def test_synthetic_strangers_do_not_match(people, regions, tmp_path):
    synth(tmp_path / "corpus", people, regions)
    assert find_duplicates(select(tmp_path / "corpus")) == []


def test_strangers_with_the_same_dead_regions_do_not_match(tmp_path):
    scans = [scan_of(number) for number in range(60)]
    scans[0][:, :25] = scans[1][:, :25] = 0
    ingest(scans, tmp_path / "corpus", atlas="toy", subjects=range(60))
    assert find_duplicates(select(tmp_path / "corpus")) == []


def test_a_copy_is_found_between_two_people(tmp_path):
    ingest([scan_of(0)] * 2, tmp_path / "two", atlas="toy", subjects="ab")
    assert find_duplicates(select(tmp_path / "two")) == [("two/a", "two/b")]


@pytest.mark.parametrize("start", [0, 2010])
def test_the_shortlist_keeps_a_faint_match_among_thousands_and_beside_a_crowd_that_is_alike(start):
    values = np.random.default_rng(0).standard_normal((3000, LENGTH), dtype=np.float32)
    values[2000:2020] = 0.3 * values[:20] + 0.954 * values[2000:2020]
    values[2600:] = 0.7 * values[2600:] + 0.7 * values[2599]
    found = find_matches(np.clip(values * 24, -127, 127).astype(np.int8)[np.arange(3000) != 2599], start)
    assert {(a, b) for a, b, _ in found if a > b} == {
        (row, row - 2000) for row in range(max(start, 2000), 2020)
    }


def test_the_known_duplicates_of_abide_and_cni_are_found_and_no_others(shared, tmp_path):
    for name in ("abide", "cni"):
        ingest(shared / name / "scans.tsv", tmp_path / name, atlas="cc200")
    scans = select([tmp_path / "abide", tmp_path / "cni"])
    pairs = pd.DataFrame(find_duplicates(scans))
    across = pairs[pairs[1].str.startswith("cni")]
    assert pairs.drop(across.index).values.tolist() == [["abide/50279", "abide/50286"]]
    ages = scans.scans.set_index("person")["age"]
    assert len(across) == 10 and ages[across[0]].tolist() == ages[across[1]].tolist()
