import numpy as np
import pytest

from parcelle.report.diagnosis import findings
from tests.support.boards import results_of
from tests.support.cohorts import alternating, study_of, table

PEOPLE = 400


def verdict(model, tangent, confounds, both):
    """Each argument is how far that method sets the classes apart. Equal ones give the same scores."""
    study = study_of(table(diagnosis=alternating(PEOPLE), age=np.arange(PEOPLE) % 41 + 20))
    noise = np.random.default_rng(0).normal(size=PEOPLE)
    signals = {"model": model, "tangent": tangent, "confounds": confounds, "model_and_confounds": both}
    results = results_of(study, **{key: noise + each * study.labels for key, each in signals.items()})
    return dict(line.split("? ", 1) for line in findings(results, "verdict"))


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ((2, 1, 0.2, 2), ["Yes", "Yes", "Yes"]),
        ((1, 2, 1, 1), ["Yes", "Not in this cohort", "No"]),
        ((0, -1, -1, 0), ["Not in this cohort"] * 3),  # A coin that beats worse rivals has shown nothing.
    ],
)
def test_chance_the_confounds_and_the_linear_model_are_answered_in_order(signals, expected):
    found = verdict(*signals)
    assert [question.split()[-1] for question in found] == ["chance", "confounds", "model"]
    assert [answer.split(".")[0] for answer in found.values()] == expected


def test_the_linear_model_is_not_compared_with_itself():
    chance, _, linear = verdict(2, 2, 0, 2).values()
    assert chance.startswith("Yes.")
    assert linear.startswith("It is the linear model") and "difference" not in linear


@pytest.mark.parametrize(("signal", "inflated"), [(-1, True), (1, False)])
def test_confounds_below_chance_are_said_to_inflate_the_gain(signal, inflated):
    assert ("inflates" in verdict(2, 1, signal, 2)["Does it beat the confounds"]) is inflated


@pytest.mark.parametrize(("signal", "explained"), [(2, True), (1, False)])
def test_a_gain_is_split_into_its_causes_only_if_there_is_one(signal, explained):
    study = study_of(table(diagnosis=alternating(PEOPLE)))
    noise = np.random.default_rng(0).normal(size=PEOPLE)
    own, linear = noise + signal * study.labels, noise + study.labels
    (text,) = findings(
        results_of(study, model=own, network=own, untrained=linear, tangent=linear), "contribution"
    )
    assert ("comes from: the features +0.000" in text) is explained
