import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.synthetic import Population
from parcelle.report.diagnosis import findings
from tests.support.boards import results_of
from tests.support.cohorts import alternating, study_of, table

PEOPLE = 80
PATIENT = np.arange(PEOPLE) % 2 == 1
RECIPE = {"label": {"column": "diagnosis", "positive": "patient"}, "folds": {"repeats": 1}}


def healthy(effect=0):
    population = Population(20, sites=1, volumes=200, effect=effect)
    return [population.person(at)[1] for at in range(PEOPLE)]


def finetuned(series, **columns):
    ages = np.random.default_rng(0).uniform(20, 60, PEOPLE)
    people = pd.DataFrame({"diagnosis": alternating(PEOPLE), "age": ages} | columns)
    return parcelle.finetune(RECIPE, data=series, atlas="toy", phenotypes=people)


def shortened(series, patient):
    return series[:25] if patient else series


def without_a_region(series, patient):
    return series * (np.arange(20) != (3 if patient else 11))


@pytest.mark.parametrize(("damage", "confound"), [(shortened, "volumes"), (without_a_region, "dead_regions")])
def test_the_length_and_the_dead_regions_are_confounds(damage, confound):
    results = finetuned(list(map(damage, healthy(), PATIENT)))
    assert confound in results.study.confounds
    assert results.against_confounds.alone > 0.99
    assert results.answers.confounds == "not shown"


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"scanner": 3, "space": 5}, ["scanner", "space"]),
        (
            {"site": 2, "Hospital": 3, "MRI scanner ID": 5, "centre": 7},
            ["site", "Hospital", "MRI scanner ID", "centre"],
        ),
        ({"site": 6, "Manufacturer": 3}, ["site"]),
        ({"hospital_days": 3, "scanner_anxiety": 5, "label": 2}, []),
    ],
)
def test_every_column_of_scanners_is_a_confound_unless_it_repeats_the_site(columns, found):
    values = {name: np.arange(420) % levels for name, levels in columns.items()}
    study = study_of(table(diagnosis=alternating(420), **values))
    assert sorted(study.confounds) == sorted(found)
    assert study.confounds.select_dtypes("number").empty


def test_a_model_that_reads_missing_motion_does_not_beat_the_confounds():
    random = np.random.default_rng(0)
    motion = random.uniform(0, 1, PEOPLE) + PATIENT
    series = [
        each + size * each.std() * random.normal(size=(200, 1))
        for each, size in zip(healthy(), motion, strict=True)
    ]
    results = finetuned(series, motion=np.where(np.arange(PEOPLE) < 36, motion, np.nan))
    assert results.board.compare("model_and_confounds", "confounds").difference > 0.05
    assert (results.answers.chance, results.answers.confounds) == ("yes", "not shown")
    assert "Among the 36 people with no missing motion" in findings(results, "verdict")[1]


@pytest.mark.parametrize(("known", "outcome"), [(np.arange(PEOPLE) > 8, "better"), (PATIENT, "unknown")])
def test_a_disorder_beats_the_confounds_if_enough_of_them_are_known(known, outcome):
    results = finetuned(
        healthy(effect=2), motion=np.where(known, np.random.default_rng(1).random(PEOPLE), np.nan)
    )
    assert results.metrics()["added_to_confounds"]["outcome"] == outcome
    assert ("Unknown." in findings(results, "verdict")[1]) == (outcome == "unknown")


def test_the_interval_of_the_gain_over_the_confounds_does_not_go_by_the_repeats():
    random, widths = np.random.default_rng(0), []
    ages, scores = random.normal(size=PEOPLE), random.normal(PATIENT)
    for repeats in (1, 5):
        study = study_of(table(diagnosis=alternating(PEOPLE), age=30 + ages), f"folds.repeats={repeats}")
        added = results_of(study, model=scores, confounds=ages, model_and_confounds=scores).added_to_confounds
        widths.append(added.high - added.low)
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


@pytest.mark.parametrize(("confounded", "answer"), [(False, "yes"), (True, "not shown")])
def test_a_model_that_only_reads_the_confounds_does_not_beat_the_linear_one(confounded, answer):
    random = np.random.default_rng(0)
    noise, scores = random.normal(size=PEOPLE), random.normal(3 * PATIENT)
    study = study_of(table(diagnosis=alternating(PEOPLE), age=30 + noise))
    alone = scores if confounded else noise
    results = results_of(study, model=scores, tangent=noise, confounds=alone, model_and_confounds=scores)
    assert (results.verdict.outcome, results.answers.linear) == ("better", answer)
    assert ("that gain may be theirs" in findings(results, "verdict")[2]) == confounded
