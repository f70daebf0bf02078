from functools import partial

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.models.catalogue import load_config
from parcelle.people.groups import Groups, groups, list_groups, stored_groups
from parcelle.pretraining import preparation
from parcelle.pretraining.preparation import Pretraining, plan_run
from parcelle.pretraining.request import resolve_request
from parcelle.pretraining.stages import record
from parcelle.privacy.stored_parts import split_of

NULL = Population(30, sites=1, effect=0)
UNTRAINED = ["train.epochs=0", "data.validation=0.2"]


def corpus_of(folder, series, **columns):
    subjects = [f"p{at:03d}" for at in range(len(series))]
    table = folder.with_suffix(".csv")
    pd.DataFrame({"subject": subjects, **columns}).to_csv(table, index=False)
    return parcelle.ingest(series, folder, atlas="toy", subjects=subjects, phenotypes=table).location


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    series = [NULL.person(number)[1] for number in range(40)]
    return corpus_of(tmp_path_factory.mktemp("twins") / "twins", series, family=np.arange(40) // 2)


def test_indexing_keeps_the_type_and_arithmetic_does_not(twins):
    grouped = groups(select(twins))
    assert type(grouped[:4]) is Groups and type(grouped == 0) is np.ndarray
    assert grouped[[5, 4, 0]].renumbered().tolist() == [0, 0, 1]


def test_stored_groups_are_the_groups_that_were_listed(twins):
    scans = select(twins)
    listed = list_groups(scans, groups(scans))
    assert listed[0] == ["twins/p000", "twins/p001"]
    assert stored_groups(scans, listed).tolist() == groups(scans).tolist()


def test_a_carried_head_learns_nothing_from_people_who_are_there_twice(tmp_path):
    series = [NULL.person(number)[1] for number in range(80)]
    labels = np.resize(["control", "patient"], 80)
    data = corpus_of(
        tmp_path / "twice", series + [each[10:] for each in series], diagnosis=np.tile(labels, 2)
    )
    version = parcelle.pretrain("default", data, "twice", [*UNTRAINED, "targets=[synthetic]"])
    model = parcelle.load(version.uri)
    assert model.head().validity.r < 0.25
    strangers = model.predict([NULL.person(number)[1] for number in range(100, 140)])
    assert (
        strangers["probability"].count() > 30 and strangers["probability"].dropna().between(0.25, 0.75).all()
    )


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_nobody_in_validation_or_left_out_has_a_twin_in_training(twins, fraction):
    version = parcelle.pretrain("default", twins, "twins", [*UNTRAINED, f"data.fraction={fraction}"])
    split = split_of(parcelle.load(version.uri))
    family = split.scans.scans["family"]
    assert split.member.sum() == 32 * fraction
    assert set(family[split.member]).isdisjoint(family[~split.member])


def test_a_stopped_run_keeps_the_split_that_it_began_with(twins, monkeypatch):
    plan = partial(plan_run, resolve_request("default", UNTRAINED), select(twins), "stopped-twins")
    with monkeypatch.context() as by_id:
        by_id.setattr(preparation, "groups", partial(stored_groups, listed=[]))
        stopped, folder = plan()
    assert plan()[1] != folder
    record(stopped, folder)
    (folder / "checkpoints" / "step").write(b"")
    resumed, same_folder = plan()
    assert same_folder == folder and resumed.held_out.equals(stopped.held_out)
    assert not Pretraining(load_config("default", UNTRAINED), select(twins)).held_out.equals(stopped.held_out)
