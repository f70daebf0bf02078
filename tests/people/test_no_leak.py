"""Each way in which the same person could stand on both sides of a test, tried through the commands."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.core.storage import Location, home
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.pretraining.chosen_settings import note_choice
from parcelle.study.target import Target
from tests.support.people import ages, corpus_of, ids, on_two_atlases, random_labels, scan_of, visit_of

WITH_HEAD = ["train.epochs=0", "targets=[synthetic]"]
SEEN = "trained on, or chosen by, the labels of"


def with_head(corpus, *overrides):
    return parcelle.load(parcelle.pretrain("default", corpus, "heads", [*WITH_HEAD, *overrides]).uri)


@pytest.fixture
def study(tmp_path):
    columns = {"diagnosis": random_labels(30), "copy": np.where(random_labels(30) == "patient", "yes", "no")}
    return corpus_of(tmp_path / "a/corpus", [scan_of(at, 40) for at in range(30)], age=ages(30), **columns)


@pytest.mark.parametrize("prefix", ["sub-", "other"])
def test_a_head_is_not_tested_on_its_people_on_another_atlas(tmp_path, prefix):
    series, labels = [on_two_atlases(at) for at in range(30)], random_labels(30)
    model = with_head(
        corpus_of(tmp_path / "aal", [each[0] for each in series], atlas="aal", diagnosis=labels)
    )
    again = corpus_of(tmp_path / "ho", [each[1] for each in series], ids(30, prefix), "ho", diagnosis=labels)
    with pytest.raises(parcelle.ParcelleError, match=f"{SEEN} 30 of these people"):
        parcelle.evaluate(model, again, tmp_path / "out")
    assert set(model.predict(again)["status"]) == {"seen"}


def test_a_head_is_not_tested_on_its_peoples_twins(tmp_path):
    series = [visit_of(at, twin, 30) for twin in (0, 1) for at in range(20)]
    columns = {
        "diagnosis": np.tile(random_labels(20), 2),
        "family": np.arange(40) % 20,
        "half": np.arange(40) // 20,
    }
    twins = corpus_of(tmp_path / "twins", series, **columns)
    model = with_head(twins, "data.where=half == 0")
    with pytest.raises(parcelle.ParcelleError, match="relatives of 20 of these people"):
        parcelle.evaluate(model, twins, tmp_path / "out", ["data.where=half == 1"])
    assert "seen" not in set(parcelle.predict(model, twins, overrides=["data.where=half == 1"])["status"])


def test_an_export_recognises_cropped_copies_and_holds_no_id_or_age(study, tmp_path):
    parcelle.export_model(with_head(study), tmp_path / "export", as_patient_data=True)
    shutil.rmtree(home() / "runs")
    series = [scan_of(at, 40)[15:] for at in range(30)]
    cropped = corpus_of(tmp_path / "cropped", series, ids(30, "new"), diagnosis=random_labels(30))
    with pytest.raises(parcelle.ParcelleError, match=f"{SEEN} 30 of these people"):
        parcelle.evaluate(tmp_path / "export", cropped, tmp_path / "out")
    stored = (tmp_path / "export/people.json").read_text()
    (roster,) = json.loads(stored)["rosters"].values()
    assert roster["members"]["columns"] == ["cohort", "subject", "families"] and "sub-" not in stored


def test_an_encoder_is_never_tested_on_people_whose_label_it_learned(study, tmp_path):
    quick = ["folds.count=2", "folds.repeats=1", "train.epochs=1", "train.refit=false"]
    parcelle.finetune(
        "synthetic",
        data=study,
        out=tmp_path / "tuned",
        model=with_head(study, "targets=[]"),
        overrides=[*quick, "mode=full"],
    )
    assert not (home() / "finetuned").exists()
    renamed = ["label.column=copy", "label.classes=['no','yes']", "label.positive='yes'"]
    with pytest.raises(parcelle.ParcelleError, match=f"{SEEN} 30 of these people"):
        parcelle.finetune(
            "synthetic",
            data=study,
            out=tmp_path / "again",
            model=tmp_path / "tuned/model",
            overrides=[*quick, *renamed],
        )


@pytest.mark.parametrize(
    ("won", "again", "chosen"),
    [
        (["train.learning_rate=0.01234"], ["train.learning_rate=0.012", "seed=3"], True),
        (["train.learning_rate=0.01234"], ["train.learning_rate=0.02"], False),
        ([], [], True),
        ([], ["train.batch_size=7"], True),
        (["train.batch_size=7"], [], False),
    ],
)
def test_a_sweeps_winning_setting_remembers_who_chose_it(study, tmp_path, won, again, chosen):
    winner = with_head(study, "targets=[]", *won)
    target, folder = Target("diagnosis", ("control", "patient")), Location.of(home() / "runs/sweep-0")
    record = winner.record.with_labels([(target.to_json(), select(study))], "selection")
    replace(winner, record=record, facts={"sweep": "sweep"}).save(folder / "model")
    note_choice(folder, winner.config, ["train.learning_rate"], load_config("default"))
    model = parcelle.load(parcelle.pretrain("default", study, "again", ["train.epochs=0", *again]).uri)
    assert len(model.recognition(select(study)).labelled(model.labels_like(target))) == 30 * chosen
    assert not model.labels_like(Target("age"))


def test_a_shipped_config_that_wins_is_not_taken_to_be_chosen(tmp_path):
    note_choice(
        Location.of(tmp_path), load_config("default", ["seed=1"]), ["train.epochs"], load_config("default")
    )
    assert not (tmp_path / "choice.json").exists()


def test_another_study_with_the_same_ids_and_folder_name_is_scored(study, tmp_path):
    series = [scan_of(at, 40) for at in range(100, 130)]
    other = corpus_of(tmp_path / "b/corpus", series, diagnosis=random_labels(30), age=ages(30, seed=1))
    model = with_head(study)
    assert "seen" not in set(model.predict(other)["status"])
    assert (parcelle.predict(model, [study, other])["status"] == "seen").sum() == 30
    overlap = parcelle.evaluate(model, other, tmp_path / "out").candidates["model"].overlap
    assert (overlap.people, overlap.by_fingerprint, overlap.labels_checked) == (0, True, True)


def test_nyu_on_cc200_is_recognised_on_ho_under_other_ids(shared, tmp_path):
    table = pd.read_csv(shared / "abide/scans.tsv", sep="\t").query("site == 'NYU'")

    def nyu(atlas, rows, prefix):
        series = [np.load(shared / "abide" / path) for path in table.query("atlas == @atlas")["path"][rows]]
        return corpus_of(
            tmp_path / atlas, series, ids(len(series), prefix), atlas, diagnosis=random_labels(len(series))
        )

    status = with_head(nyu("cc200", slice(60), "a")).predict(nyu("ho", slice(30, 90), "b"))["status"]
    assert (status == "seen").tolist() == [True] * 30 + [False] * 30
