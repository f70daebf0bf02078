"""Fit every method on each fold's training people, and score its test people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import threaded_map
from parcelle.evaluation.method_suite import MethodSuite, network_key
from parcelle.evaluation.metrics import main_metric, measure
from parcelle.evaluation.permutation import permuted_labels
from parcelle.evaluation.scoreboard import Averaged, Scoreboard
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.method import Fit, Method
from parcelle.heads.probe import stacked
from parcelle.study.folds import Fold, reference_runs
from parcelle.study.sampling import subsample
from parcelle.study.study import Study
from parcelle.study.target import Prediction

WITH_CONFOUNDS = "model_and_confounds"
_NOT_IN_CURVES = ("tangent_reference", "confounds")

MapTasks = Callable[[Callable[[Any, Any], Any], Any, Sequence[Any]], list[Any]]
"""Calls function(shared, item) for each item, here or on a cluster."""


@dataclass(frozen=True)
class CrossValidation:
    board: Scoreboard
    fitted: list[Prediction]
    """The first model's scores of each fold's own training units."""
    curve: dict[int, Scoreboard]
    """By the number of labelled people."""
    permuted: np.ndarray
    """The first model's score over all folds, under each shuffle of the labels."""
    shares: list[float]
    """The network's share in the first model, in each fold. Empty if it does not start from the linear one."""


@dataclass(frozen=True)
class _FoldResult:
    predictions: dict[str, Prediction]
    fitted: Prediction
    curve: dict[int, list[dict[str, Prediction]]]
    permuted: list[float]
    share: float | None


def _in_turn(function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]) -> list[Any]:
    return [function(shared, item) for item in items]


def cross_validate(
    suite: MethodSuite,
    folds: Sequence[Fold],
    map_tasks: MapTasks = _in_turn,
    draws: int = 1,
    ranks_only: bool = False,
) -> CrossValidation:
    """Each of the recipe's label counts is drawn `draws` times in each fold. `ranks_only` scores by AUC or r."""
    study = suite.study
    shuffles = permuted_labels(study, study.recipe.report.permutations)
    runs = reference_runs(study, folds)
    if not suite.light:
        runs = [(units, [place]) for units, places in runs for place in places]
    tasks = [(units, [folds[place] for place in places]) for units, places in runs]
    done = list(chain(*map_tasks(_run_folds, (suite.slim(), shuffles, draws), tasks)))
    order = np.argsort([place for _, places in runs for place in places])
    results: list[_FoldResult] = [done[turn] for turn in order]

    def board(said: list[dict[str, Prediction]]) -> Scoreboard:
        by_method = {method: [each[method] for each in said] for method in said[0]}
        return Scoreboard(study.target, study.labels, study.groups, folds, by_method, ranks_only)

    def point(count: int) -> Scoreboard:
        return Averaged([board([result.curve[count][draw] for result in results]) for draw in range(draws)])

    return CrossValidation(
        board([result.predictions for result in results]),
        [result.fitted for result in results],
        {count: point(count) for count in results[0].curve},
        np.nanmean([result.permuted for result in results], axis=0),
        [result.share for result in results if result.share is not None],
    )


def most_labels(study: Study, folds: Sequence[Fold]) -> int:
    """The people in the smallest training fold."""
    return min(_people(study, fold.train) for fold in folds)


def check_label_counts(study: Study, folds: Sequence[Fold]) -> None:
    most = most_labels(study, folds)
    if max(study.recipe.report.label_counts, default=0) > most:
        raise ParcelleError(
            f"report.label_counts cannot exceed {most}, the people in the smallest training fold."
        )


def _people(study: Study, units: np.ndarray) -> int:
    return study.units["person"].iloc[units].nunique()


def _run_folds(
    shared: tuple[MethodSuite, np.ndarray, int], task: tuple[np.ndarray, list[Fold]]
) -> list[_FoldResult]:
    """Folds that share a reference. Light ones get a thread each, since BLAS shares out small matrices badly."""
    (suite, shuffles, draws), (reference, folds) = shared, task
    run = partial(_run_fold, suite, suite.spaces(reference), shuffles, draws)
    return list((threaded_map if suite.light else map)(run, folds))


def _run_fold(
    suite: MethodSuite, spaces: dict[str, FeatureSet], shuffles: np.ndarray, draws: int, fold: Fold
) -> _FoldResult:
    study, labels = suite.study, suite.study.labels
    methods = suite.methods(fold.train, spaces)
    fits = _fit_all(methods, fold.train, labels)
    if "confounds" in fits:
        fits[WITH_CONFOUNDS] = stacked(study, fold.train, fits["model"], fits["confounds"])
    predictions = {key: _predict(study, fit, labels[fold.train], fold) for key, fit in fits.items()}
    permuted = [_score(study, methods["model"], each, fold) for each in shuffles]
    curved = {key: each for key, each in methods.items() if key not in _NOT_IN_CURVES}
    curve = {
        count: _with_fewer(study, curved, count, fold, draws)
        for count in sorted(study.recipe.report.label_counts)
    }
    fitted = Prediction(fits["model"].fitted[fold.train], predictions["model"].prior)
    mix = fits["model"].mix
    return _FoldResult(predictions, fitted, curve, permuted, mix.share if mix else None)


def _fit_all(methods: dict[str, Method], train: np.ndarray, labels: np.ndarray) -> dict[str, Fit]:
    fits = {key: method.fit(train, labels) for key, method in methods.items()}
    return fits | {network_key(key): fit.network for key, fit in fits.items() if fit.network}


def _predict(study: Study, fit: Fit, trained_on: np.ndarray, fold: Fold) -> Prediction:
    return Prediction(fit.scores[fold.test], study.target.prior(trained_on))


def _score(study: Study, method: Method, labels: np.ndarray, fold: Fold) -> float:
    said = _predict(study, method.fit(fold.train, labels), labels[fold.train], fold)
    scores = measure(study.target, labels[fold.test], said, np.ones((1, len(fold.test))))
    return scores[main_metric(study.target)][0]


def _with_fewer(
    study: Study, methods: dict[str, Method], count: int, fold: Fold, draws: int
) -> list[dict[str, Prediction]]:
    """Predictions from the labels of about `count` people. The whole training fold's scans stay in use."""
    random = np.random.default_rng([study.recipe.seed, fold.repeat, int(fold.test[0]), count])
    share, drawn = count / _people(study, fold.train), []
    for _ in range(draws):
        some = subsample(study, fold.train, study.labels, share, random, least=2)
        fits = _fit_all(methods, some, study.labels)
        drawn.append({key: _predict(study, fit, study.labels[some], fold) for key, fit in fits.items()})
    return drawn
