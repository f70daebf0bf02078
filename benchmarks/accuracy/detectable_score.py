"""Is the smallest detectable score found 80% of the time? Run: python -m benchmarks.accuracy.detectable_score [TRIALS]

A null cohort gives the figure, for its own size and for four times that. Cohorts of each size are then drawn with an
effect at which ridge, trained on one of them, has that score among new people. The features have a falling spectrum,
as connectomes do. As many cohorts with no effect show the test's level.
"""

import sys

import numpy as np
from scipy.optimize import brentq

from parcelle.evaluation.chance import AgainstChance, against_chance
from parcelle.evaluation.methods import Method
from parcelle.evaluation.metrics import measure
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.probe import Probe
from parcelle.study.folds import Fold
from parcelle.study.study import Study
from parcelle.study.target import Prediction
from tests.support.cohorts import study_of, table

SPREADS = np.arange(1, 301) ** -0.35
NEW_PEOPLE = 2_000
CASES = {"two classes": [1, 1], "one in six": [5, 1], "three classes": [1, 1, 1], "a measurement": []}


def study_with(people: int, shares: list[int]) -> Study:
    if not shares:
        return study_of(table(age=np.random.default_rng(0).normal(50, 10, people)), recipe="age")
    names = np.repeat(["control", "patient", "other"][: len(shares)], shares)
    return study_of(table(diagnosis=np.resize(names, people)), "label.classes=null")


def drawn(study: Study, labels: np.ndarray, effect: float, seed: int) -> np.ndarray:
    """The effect's directions depend on the seed alone."""
    random = np.random.default_rng(seed)
    codes = np.eye(study.target.outputs)[labels] if study.target.classes else (labels[:, None] - 50) / 10
    directions = random.normal(size=(codes.shape[1], len(SPREADS))) / np.sqrt(len(SPREADS))
    return (effect * codes @ directions + random.normal(size=(len(labels), len(SPREADS)))) * SPREADS


def tested(study: Study, effect: float, seed: int) -> AgainstChance:
    everyone, vectors = np.arange(len(study.units)), drawn(study, study.labels, effect, seed)
    fit = Probe(study, {"a": FeatureSet.of(everyone, vectors)}).fit(everyone, study.labels)
    said = {Method.of_model("ridge"): [Prediction(fit.scores, study.target.prior(study.labels))]}
    board = Scoreboard(study.target, study.labels, study.groups, [Fold(0, 0, everyone, everyone)], said)
    return against_chance(study, board, fit)


def true_score(study: Study, effect: float, metric: str) -> float:
    """The mean, over training cohorts, of ridge's score among new people."""
    people, scores = len(study.units), []
    labels = np.r_[study.labels, np.resize(study.labels, NEW_PEOPLE)]
    for seed in range(6):
        vectors = drawn(study, labels, effect, seed)
        features = FeatureSet(np.arange(len(labels)), vectors - vectors[:people].mean(axis=0), None, None)
        ridge = features.ridge(np.arange(people), np.ones((people, 1)), study.groups)
        products = ridge.fit(study.target.indicators(study.labels)).products[people:]
        said = Prediction(products, study.target.prior(study.labels))
        scores.append(measure(study.target, labels[people:], said, np.ones((1, NEW_PEOPLE)))[metric][0])
    return float(np.mean(scores))


def share_found(study: Study, effect: float, trials: int) -> float:
    return float(np.mean([tested(study, effect, 100 + trial).beats for trial in range(trials)]))


def effect_for(study: Study, score: float, metric: str) -> float:
    return brentq(lambda effect: true_score(study, effect, metric) - score, 0, 8, xtol=0.05)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    print(
        "| Label | People | Smallest score | Found at that score | Found with no effect |\n"
        + "|---" * 5
        + "|"
    )
    for people in (60, 240):
        for case, shares in CASES.items():
            null, study = tested(study_with(60, shares), 0, 0), study_with(people, shares)
            score = null.smallest_detectable[people]
            power, level = (
                share_found(study, each, trials) for each in (effect_for(study, score, null.metric), 0)
            )
            print(
                f"| {case} | {people} | {null.metric} {score:.2f} | {power:.0%} | {level:.0%} |", flush=True
            )
