import numpy as np
import pytest

from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.report.headline import answers
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target
from tests.support.boards import by_role, results_of
from tests.support.cohorts import alternating, study_of, table

PEOPLE = 400


def headline(model, tangent, confounds, both):
    """Each argument is how far that method sets the classes apart. Equal ones give the same scores."""
    study = study_of(table(diagnosis=alternating(PEOPLE), age=np.arange(PEOPLE) % 41 + 20))
    noise = np.random.default_rng(0).normal(size=PEOPLE)
    signals = {"model": model, "tangent": tangent, "confounds": confounds, "model_and_confounds": both}
    return answers(results_of(study, **{key: noise + each * study.labels for key, each in signals.items()}))


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ((2, 1, 0.2, 2), ["Yes", "Yes", "Yes"]),
        ((1, 2, 1, 1), ["Yes", "Not in this cohort", "No"]),
        ((0, -1, -1, 0), ["Not in this cohort"] * 3),  # A coin that beats worse rivals has shown nothing.
    ],
)
def test_chance_the_confounds_and_the_linear_model_are_answered_in_order(signals, expected):
    found = headline(*signals)
    assert [each.question.split()[-1] for each in found] == ["chance?", "confounds?", "model?"]
    assert [each.text.split(".")[0] for each in found] == expected


def test_the_linear_model_is_not_compared_with_itself():
    chance, _, linear = headline(2, 2, 0, 2)
    assert chance.tone == "good"
    assert linear.text.startswith("It is the linear model") and "difference" not in linear.text


def test_a_measurement_beats_chance_by_its_correlation():
    random = np.random.default_rng(0)
    study = study_of(table(age=random.uniform(20, 60, 200)), recipe="age")
    noise = random.normal(40, 10, 200)
    assert results_of(study, model=noise + study.labels - 40).against_chance.beats
    assert not results_of(study, model=noise).against_chance.beats


def test_folds_that_lack_classes_raise_the_level_of_chance():
    labels, everyone = np.tile([0, 1], 200) + np.repeat([0, 2], 200), np.arange(400)
    halves = np.split(everyone, 2)
    folds = [Fold(0, at, halves[1 - at], halves[at]) for at in (0, 1)]
    # It knows which classes a fold has, and nothing else.
    guesses = [Prediction(np.eye(4)[np.full(200, first)], np.full(4, 0.25)) for first in (0, 2)]
    found = against_chance(
        Scoreboard(Target("task", tuple("abcd")), labels, everyone, folds, by_role(model=guesses))
    )
    assert (found.value, found.chance, found.beats) == (0.5, 0.5, False)


def test_confounds_below_chance_are_said_to_inflate_the_gain():
    assert ["inflates" in headline(2, 1, signal, 2)[1].text for signal in (-1, 1)] == [True, False]
