from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population
from parcelle.models.catalogue import load_config
from parcelle.people.groups import LARGEST_LIKELY_GROUP, Groups, groups, list_groups, stored_groups
from parcelle.pretraining import preparation
from parcelle.pretraining.preparation import Pretraining, plan_run
from parcelle.pretraining.request import resolve_request
from parcelle.pretraining.stages import record
from parcelle.privacy.stored_parts import split_of
from parcelle.study.folds import make_folds
from tests.support.cohorts import study_of, table
from tests.support.people import corpus_of, ids, random_labels, visit_of

NULL = Population(30, sites=1, effect=0)
UNTRAINED = ["train.epochs=0", "data.validation=0.2"]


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
    assert listed[0] == ["twins/sub-00", "twins/sub-01"]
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
    assert (strangers["status"] == "unproven").sum() > 30 and strangers["prediction"].isna().all()
    assert strangers["score"].abs().max() < np.log(3)  # Odds of 3 to 1.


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


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Thirty people on a coarse atlas with no geometry, each under two IDs, whom the user's folds divide."""
    series = [visit_of(number, visit, regions=50) for visit in (0, 1) for number in range(30)]
    columns = {"diagnosis": np.tile(random_labels(30), 2), "split": np.repeat([0, 1], 30)}
    return corpus_of(tmp_path_factory.mktemp("visits") / "visits", series, **columns)


def test_visits_too_faint_to_report_still_share_a_dealt_fold(visits):
    study = study_of(visits)
    assert study.people == 60 and study.related.count > 55
    together = [
        np.isin(fold.test + 30, [*fold.test, *fold.test + 60]) | (fold.test >= 30)
        for fold in make_folds(study)
    ]
    assert np.concatenate(together).mean() > 0.9


def test_likely_pairs_leave_the_users_folds_alone(visits):
    study = study_of(visits, "folds.column=split")
    moved = 60 - study.related.count
    assert study.groups.count < 40
    assert [len(fold.test) for fold in make_folds(study)] == [30 + moved, 30 - moved]
    assert all(len(fold.train) + len(fold.test) == 60 for fold in make_folds(study))


def test_likely_pairs_never_refuse_a_study(visits):
    study = study_of(visits)
    all_patients_alike = replace(
        study, groups=study.groups[np.where(study.labels == 1, study.labels.argmax(), np.arange(60))]
    )
    assert len(make_folds(all_patients_alike)) == 15


def test_a_crowd_that_is_alike_makes_groups_of_bounded_size(tmp_path):
    artefact = np.random.default_rng(0).normal(size=(150, 1)) * (np.arange(30) < 10)
    series = [NULL.person(number)[1] + 2 * artefact * (number < 25) for number in range(120)]
    sizes = np.bincount(groups(select(corpus_of(tmp_path / "crowd", series, ids(120)))))
    assert 1 < sizes.max() <= LARGEST_LIKELY_GROUP


def test_every_pair_of_visits_in_stages_shares_a_group(shared, tmp_path):
    table = pd.read_csv(shared / "stages/scans.tsv", sep="\t", dtype=str).query("atlas == 'schaefer300'")
    series = [np.load(shared / "stages" / path) for path in table["path"]]
    grouped = groups(select(corpus_of(tmp_path / "stages", series)))
    assert (pd.Series(grouped).groupby(table["subject"].to_numpy()).nunique() == 1).all()
    assert grouped.count >= 50


@pytest.mark.parametrize(("prefix", "count"), [("twin", 20), ("sub-", 40)])
def test_equal_family_ids_join_two_cohorts_unless_each_numbers_its_own_people(prefix, count):
    cohorts, families = np.repeat(["a", "b"], 20), np.tile(ids(20, "fam"), 2)
    assert groups(table(cohort=cohorts, subject=ids(20) + ids(20, prefix), family=families)).count == count
