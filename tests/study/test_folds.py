import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelle.core.errors import ParcelleError
from parcelle.study.folds import make_folds, note_on_moved_people
from tests.support.cohorts import alternating, study_of, table


@given(st.integers(0, 1000), st.integers(5, 30))
def test_folds_test_everyone_once_keep_people_whole_and_share_out_a_rare_class(seed, patients):
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(60), random.integers(1, 4, 60))
    scans = table(subject=person.astype(str), diagnosis=np.where(person < patients, "patient", "control"))
    study = study_of(scans, "unit=scan", f"seed={seed}", "folds.repeats=2")
    folds = make_folds(study)
    for repeat in (folds[:5], folds[5:]):
        assert sorted(np.concatenate([fold.test for fold in repeat])) == list(range(len(person)))
        ill = [len(set(study.groups[fold.test][study.labels[fold.test] == 1])) for fold in repeat]
        assert max(ill) - min(ill) <= 1
    assert all(not set(study.groups[fold.train]) & set(study.groups[fold.test]) for fold in folds)
    assert set(folds[0].test) != set(folds[5].test)


def test_someone_scanned_at_two_sites_is_never_trained_on_when_either_is_left_out(same_person):
    same_person("c/s0000", "c/s0010")
    scans = table(diagnosis=alternating(30), site=np.repeat(list("ABC"), 10))
    folds = make_folds(study_of(scans, "folds.protocol=site"))
    assert [(fold.name, len(fold.test), len(fold.train)) for fold in folds] == [
        ("A", 10, 19),
        ("B", 10, 19),
        ("C", 10, 20),
    ]


def test_the_users_folds_are_kept_but_for_a_duplicate_who_would_leak(same_person):
    same_person("c/s0000", "c/s0029")
    scans = table(diagnosis=alternating(30), split=np.repeat([1.0, 2.0, 10.0], 10))
    study = study_of(scans, "folds.column=split")
    assert {fold.name: list(fold.test) for fold in make_folds(study)} == {
        1: [*range(10), 29],
        2: list(range(10, 20)),
        10: list(range(20, 29)),
    }
    assert "s0029" in note_on_moved_people(study)[0].details


@pytest.mark.parametrize(
    ("columns", "overrides", "message"),
    [
        (
            {"diagnosis": ["patient"] * 4 + ["control"] * 16},
            [],
            "4 unrelated people have class patient.* 5 folds",
        ),
        ({"site": "A"}, ["folds.protocol=site"], "gives 1 folds"),
        ({}, ["folds.protocol=site"], "the site is missing"),
        ({"site": list("ABCD") * 5}, ["folds.protocol=site"], "Every fold has one class only"),
        ({"f": alternating(20)}, ["folds.column=f"], "Without fold control, 0 unrelated people"),
        ({"f": range(20), "subject": list("ab") * 10}, ["folds.column=f"], "subject a in several folds"),
    ],
)
def test_impossible_folds_are_refused_with_the_cause(columns, overrides, message):
    with pytest.raises(ParcelleError, match=message):
        make_folds(study_of(table(**{"diagnosis": alternating(20)} | columns), *overrides))
