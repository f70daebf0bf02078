import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import parcelle
from parcelle.core.storage import Location, home
from parcelle.corpus.selection import select
from parcelle.people import duplicates, fingerprints
from parcelle.people.roster import save_fingerprints
from parcelle.people.training_record import Met, Recognition, TrainingRecord
from parcelle.readers.in_memory import select_arrays
from tests.support.people import ages, corpus_of, ids, on_two_atlases, scan_of, visit_of

LABEL = {"name": "diagnosis", "classes": ["control", "patient"]}


def record_of(corpus, where=None):
    """As a saved model would give it back."""
    settings, arrays = TrainingRecord().with_labels([(LABEL, select(corpus, where))]).to_stored()
    return TrainingRecord.from_stored(json.loads(json.dumps(settings)), arrays)


def met(record, scans, said=None):
    return Recognition(record, replace(scans, shared_ids=said), None, None).met(record.labels)


def in_folder(record, name):
    """The record as releases up to 0.2.0 kept it."""
    return replace(record, labels=(replace(record.labels[0], rosters=(name,)),), rosters={})


def test_a_record_recognises_its_people_through_another_pipeline_and_names_nobody(studies):
    record, second = record_of(studies[0]), select(studies[1])
    assert met(record, second) == Met({"second/0", "second/1"})
    assert met(record, second[second.scans["subject"] == "1"]).seen == {"second/1"}
    assert "first" not in json.dumps(record.to_stored()[0])
    duplicates.overrule("first/10", "second/0", same=False)
    assert met(record, second).seen == {"second/1"}


def test_fingerprints_in_a_folder_outlive_their_corpus_and_their_loss_is_not_zero(
    studies, tmp_path, monkeypatch
):
    monkeypatch.setattr(fingerprints, "PEOPLE_PER_PART", 32)
    copy, folder = shutil.copytree(studies[0], tmp_path / "copy"), Location.of(home() / "finetuned/old")
    record = in_folder(record_of(copy), "finetuned/old")
    save_fingerprints(select(copy), folder)
    shutil.rmtree(copy)
    assert met(record, select(studies[1])) == Met({"second/0", "second/1"})
    (folder / "fingerprints/0-1.safetensors").write(b"cut")
    lost = met(record, select(studies[1]))
    assert not lost.checked and not lost.seen and len(lost.doubtful) == 40


@pytest.mark.parametrize("count", [5, 30])
def test_people_are_recognised_on_another_atlas_whatever_their_ids(tmp_path, count):
    record = record_of(corpus_of(tmp_path / "aal", [on_two_atlases(at)[0] for at in range(30)], atlas="aal"))
    series = [on_two_atlases(at)[1] for at in (*range(count), *range(30, 30 + count // 2))]
    found = met(record, select(corpus_of(tmp_path / "ho", series, ids(len(series), "h"), "ho")))
    assert found == Met({f"ho/{subject}" for subject in ids(count, "h")})


@pytest.mark.parametrize(
    ("folder", "people", "seen"),
    [
        ("corpus", range(20), 20),
        ("other", range(20), 20),
        ("corpus", range(20, 40), 0),
        ("other", range(20, 40), 0),
    ],
)
def test_equal_ids_mean_the_same_people_only_if_the_scans_agree(tmp_path, folder, people, seen):
    record = record_of(corpus_of(tmp_path / "a/corpus", [visit_of(at, 0) for at in range(20)]))
    found = met(record, select(corpus_of(tmp_path / "b" / folder, [visit_of(at, 1) for at in people])))
    assert (len(found.seen), found.doubtful) == (seen, set())


@pytest.mark.parametrize(
    ("columns", "said", "seen", "doubtful"),
    [
        ({}, None, 0, 20),
        ({}, "same", 20, 0),
        ({}, "different", 0, 0),
        ({"age": ages(20)}, None, 20, 0),
        ({"age": ages(20, seed=1)}, None, 0, 0),
    ],
)
def test_on_an_atlas_that_cannot_be_compared_ages_or_the_user_decide(tmp_path, columns, said, seen, doubtful):
    record = record_of(
        corpus_of(tmp_path / "one", [scan_of(at, 20) for at in range(20)], atlas="x", age=ages(20))
    )
    other = corpus_of(tmp_path / "other", [scan_of(at, 24) for at in range(20)], atlas="y", **columns)
    found = met(record, select(other), said)
    assert (len(found.seen), len(found.doubtful), found.checked) == (seen, doubtful, False)


def test_one_array_is_seen_by_its_scan_and_not_by_its_id(tmp_path):
    record = record_of(corpus_of(tmp_path / "corpus", [visit_of(at, 0) for at in range(40)]))

    def share_seen(series, subjects):
        one_by_one = (
            select_arrays([each], {}, "toy", subjects=[who])
            for each, who in zip(series, subjects, strict=True)
        )
        return np.mean([bool(met(record, scans).seen) for scans in one_by_one])

    assert share_seen([visit_of(at, 0)[10:] for at in range(10)], ids(10, "new")) == 1
    assert share_seen([visit_of(at, 1) for at in range(10)], ids(10)) >= 0.9
    assert share_seen([visit_of(at, 1) for at in range(50, 70)], ids(20)) <= 0.1


def test_a_later_visit_in_the_training_corpus_is_seen_however_unlike_it_is(tmp_path):
    for visit in (0, 1):
        for at in range(12):
            np.save(tmp_path / f"sub-{at}_ses-{visit}_timeseries.npy", scan_of(at + 20 * visit, 20))
    corpus = parcelle.ingest(tmp_path, tmp_path / "corpus", atlas="toy", include="*.npy")
    assert len(met(record_of(corpus, "visit == '0'"), select(corpus, "visit == '1'")).seen) == 12


@pytest.mark.parametrize(
    ("people", "prefix", "relatives"),
    [(range(40), "twin", 40), (range(40, 80), "x", 0), (range(40, 80), "sub-", 0)],
)
def test_equal_family_ids_mean_relatives_unless_they_are_another_studys(tmp_path, people, prefix, relatives):
    families = {"family": [f"fam{at}" for at in range(40)]}
    record = record_of(corpus_of(tmp_path / "first", [visit_of(at, 0, 30) for at in range(40)], **families))
    others = corpus_of(
        tmp_path / "second", [visit_of(at, 1, 30) for at in people], ids(40, prefix), **families
    )
    assert len(met(record, select(others)).relatives) == relatives


def test_a_record_forgets_the_people_of_the_labels_that_it_drops(studies):
    scans = select(studies[0])
    record = TrainingRecord().with_labels([(LABEL, scans[np.arange(60) < 20]), (LABEL, scans)])
    (roster,) = record.keeping(record.labels[:1]).rosters.values()
    assert len(roster.members) == len(roster.fingerprints[0].values) == 20
    assert not record.without_heads().rosters
