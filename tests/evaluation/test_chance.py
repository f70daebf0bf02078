import numpy as np

from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target
from tests.support.boards import by_role, results_of
from tests.support.cohorts import study_of, table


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
