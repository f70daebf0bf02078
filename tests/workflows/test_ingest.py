import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from parcelle.cli.main import main
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus import additions
from parcelle.corpus.store import Corpus
from parcelle.workflows.ingest import ingest


def series(seed, volumes=40):
    return np.random.default_rng(seed).normal(size=(volumes, 12))


def add(out, seeds, **options):
    return ingest([series(seed) for seed in seeds], out, **{"atlas": "toy", "subjects": seeds} | options)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def listed(tmp_path):
    """Writes a scans table whose rows are given without their paths, and a series for each row."""

    def write(header, *rows):
        for number in range(len(rows)):
            np.save(tmp_path / f"file{number}.npy", series(number, volumes=(76, 296)[number % 2]))
        lines = [f"path,{header}", *(f"file{number}.npy,{row}" for number, row in enumerate(rows))]
        (tmp_path / "scans.csv").write_text("\n".join(lines))
        return tmp_path / "scans.csv"

    return write


def test_a_scans_table_gives_whole_scans_and_their_phenotypes(listed, tmp_path, capsys):
    table = listed("subject,atlas,age,dx", "01,toy,8.5,ASD", "1,toy,n/a,control")
    assert main(["ingest", str(table), "--out", str(tmp_path / "study")]) == 0
    assert "2 scans of 2 people" in capsys.readouterr().out
    corpus = Corpus(tmp_path / "study")
    assert corpus.scans[["cohort", "subject", "dx", "volumes"]].values.tolist() == [
        ["study", "01", "ASD", 76],
        ["study", "1", "control", 296],
    ]
    assert_allclose(corpus.scans["age"], [8.5, np.nan])
    assert_allclose(corpus.matrix("01_toy"), np.corrcoef(series(0, 76).T), atol=1e-6)
    assert_allclose(corpus.matrix("1_toy"), np.corrcoef(series(1, 296).T), atol=1e-6)


def test_listed_files_of_one_person_are_each_a_scan(listed, tmp_path):
    ingest(listed("subject,atlas", "a,toy"), tmp_path / "corpus")
    corpus = ingest(listed("subject,atlas", "a,toy", "a,toy"), tmp_path / "corpus")
    assert corpus.scans["scan"].tolist() == ["a_toy", "a_file1_toy"]


def test_a_scans_table_has_one_diagnosis_for_each_visit(listed, tmp_path):
    with pytest.raises(ParcelleError, match="a has diagnosis MCI and AD"):
        ingest(listed("subject,atlas,run,diagnosis", "a,toy,1,MCI", "a,toy,2,AD"), tmp_path / "corpus")
    corpus = ingest(listed("subject,atlas,visit,diagnosis", "a,toy,1,MCI", "a,toy,2,AD"), tmp_path / "corpus")
    assert corpus.scans["diagnosis"].tolist() == ["MCI", "AD"]


def test_a_scans_table_names_each_runs_events(listed, tmp_path):
    (tmp_path / "timing.tsv").write_text("onset\tduration\ttrial_type\n20\t40\tfaces\n")
    corpus = ingest(listed("subject,atlas,TR,events", "a,toy,2,timing.tsv"), tmp_path / "corpus", events=True)
    assert_allclose(corpus.matrix("a_block-1_toy"), np.corrcoef(series(0, 76)[10:30].T), atol=1e-6)


def test_cohorts_keep_equal_ids_apart(listed, tmp_path):
    table = listed("subject,atlas,cohort,dx", "01,toy,leeds,ASD", "01,toy,york,control")
    assert ingest(table, tmp_path / "corpus").scans["scan"].tolist() == ["01_toy", "york/01_toy"]
    assert len(ingest(table, tmp_path / "corpus").scans) == 2
    with pytest.raises(ParcelleError, match="--cohort"):
        add(tmp_path / "corpus", [5])


def test_arrays_come_with_labels_and_a_data_frame(tmp_path):
    people = pd.DataFrame({"age": [9, 7]}, pd.Index([8, 3], name="subject"))
    corpus = add(tmp_path / "corpus", [3, 8], phenotypes=people, labels=["Background", *"abcdefghijkl"], tr=2)
    assert corpus.scans[["subject", "age", "tr"]].values.tolist() == [["3", 7, 2], ["8", 9, 2]]
    assert corpus.atlases["toy"].labels == tuple("abcdefghijkl")
    assert_allclose(corpus.matrix("8_toy"), np.corrcoef(series(8).T), atol=1e-6)


def test_adding_in_steps_equals_ingesting_at_once(tmp_path):
    people = pd.DataFrame({"subject": [1, 2, 3], "age": [5, 6.5, None], "dx": [None, "a", "b"]})
    add(tmp_path / "steps", [1], phenotypes=people, cohort="study")
    steps = add(tmp_path / "steps", [1, 2, 3], phenotypes=people)
    assert (
        steps.fingerprint == add(tmp_path / "once", [1, 2, 3], phenotypes=people, cohort="study").fingerprint
    )
    assert_allclose(steps.matrix("3_toy"), np.corrcoef(series(3).T), atol=1e-6)


def test_the_same_ingest_again_changes_nothing(tmp_path):
    people = pd.DataFrame({"subject": [1, 2], "age": [5, None], "dx": ["a", None], "empty": None})
    add(tmp_path / "corpus", [1, 2], phenotypes=people)
    before = files_in(tmp_path / "corpus")
    add(tmp_path / "corpus", [1, 2], phenotypes=people)
    add(tmp_path / "corpus", [2])
    assert files_in(tmp_path / "corpus") == before


def test_a_corrected_table_updates_its_people_and_keeps_the_rest(tmp_path):
    add(
        tmp_path / "corpus", [1, 2], phenotypes=pd.DataFrame({"subject": [1, 2], "dx": [1, 2], "age": [5, 6]})
    )
    corpus = add(
        tmp_path / "corpus",
        [3],
        phenotypes=pd.DataFrame({"subject": [2, 3], "DX": ["ASD", "ASD"]}),
        update_phenotypes=True,
    )
    assert corpus.scans["dx"].tolist() == ["1", "ASD", "ASD"]
    assert_allclose(corpus.scans["age"], [5, 6, np.nan])


def test_other_values_under_a_stored_name_are_refused(tmp_path):
    add(tmp_path / "corpus", [1])
    before = files_in(tmp_path / "corpus")
    with pytest.raises(ParcelleError, match="already has scan 1_toy"):
        add(tmp_path / "corpus", [7, 8], subjects=[2, 1])
    assert files_in(tmp_path / "corpus") == before


def test_an_interrupted_ingest_leaves_the_corpus_as_it_was(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    add(tmp_path / "corpus", [1])
    before = files_in(tmp_path)
    monkeypatch.setattr(additions, "commit_corpus", interrupt)
    for out in ("corpus", "new"):
        with pytest.raises(KeyboardInterrupt):
            add(tmp_path / out, [2, 3])
    assert files_in(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_an_ingest_that_was_killed_can_be_run_again(listed, tmp_path):
    table, out = listed("subject,atlas", "a,toy", "b,toy"), tmp_path / "corpus"
    script = (
        "import os, sys; from parcelle.corpus import additions; from parcelle.workflows.ingest import ingest;"
        "additions.commit_corpus = lambda *_, **__: os._exit(9); ingest(*sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", script, table, out]).returncode == 9
    (orphan,) = (out / "shards").iterdir()
    assert len(ingest(table, out).scans) == 2
    assert not orphan.exists()


def test_only_a_real_corpus_is_added_to_and_by_one_ingest_at_a_time(tmp_path, cohort):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(ParcelleError, match="already exists"):
        add(tmp_path, [1])
    with pytest.raises(ParcelleError, match="synthetic"):
        add(cohort, [1])
    with (
        additions.adding_to(Location.of(tmp_path / "corpus")),
        pytest.raises(ParcelleError, match="Another command"),
    ):
        add(tmp_path / "corpus", [1])


def test_a_corpus_that_lost_its_manifest_keeps_its_shards(tmp_path):
    add(tmp_path / "corpus", [1])
    (tmp_path / "corpus/manifest.json").unlink()
    before = files_in(tmp_path)
    with pytest.raises(ParcelleError, match="already exists"):
        add(tmp_path / "corpus", [2])
    assert files_in(tmp_path) == before
