"""Fit each method on every fold's training people, and score it on the fold's test people."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import Work, threaded_map
from parcelle.core.progress import with_progress
from parcelle.evaluation.methods import Method, Training
from parcelle.evaluation.scoreboard import Averaged, Scoreboard
from parcelle.heads.method import Learner
from parcelle.heads.ridge import MOST_EXACT
from parcelle.study.folds import Fold, reference_runs, subsample
from parcelle.study.study import Study
from parcelle.study.target import Prediction

_NOT_IN_CURVES = ("tangent_reference", "confounds", "model_and_confounds")


@dataclass(frozen=True)
class CrossValidation:
    board: Scoreboard
    curve: dict[int, Scoreboard]
    """The scores with fewer labels, by the number of labelled people."""
    fitted: list[Prediction]
    """The first method's scores of each fold's own training units."""
    shares: list[float]
    """The network's share in the first method, in each fold. Empty if it is no mix of ridge and a network."""


def cross_validate(
    study: Study,
    methods: Sequence[Method],
    folds: Sequence[Fold],
    *,
    draws: int = 1,
    ranks_only: bool = False,
) -> CrossValidation:
    """Score the methods on the same people in the same folds. The first is the one under test.

    Each of the recipe's `report.label_counts` is drawn `draws` times in each fold. `ranks_only` scores by AUC or r
    alone.
    """
    trains = any(method.trains for method in methods)
    # Exact ridges are small, so memory holds many folds at once, and they can share a task.
    light = not trains and len(study.units) <= MOST_EXACT
    runs = reference_runs(study, folds)
    if not light:
        runs = [(units, [place]) for units, places in runs for place in places]
    scorer = _FoldScorer(study, methods, draws, light)
    tasks = [(units, [folds[place] for place in places]) for units, places in runs]
    scored = study.scans.executor.map(scorer.score_folds, tasks, Work("Scoring", gpu=trains))
    done = list(with_progress(chain.from_iterable(scored), "Scoring", len(folds), "folds"))
    results: list[_FoldResult] = [done[turn] for turn in np.argsort([at for _, run in runs for at in run])]

    def board(by_fold: list[dict[Method, Prediction]]) -> Scoreboard:
        predictions = {method: [each[method] for each in by_fold] for method in by_fold[0]}
        return Scoreboard(study.target, study.labels, study.groups, folds, predictions, ranks_only)

    def point(count: int) -> Scoreboard:
        return Averaged([board([result.curve[count][draw] for result in results]) for draw in range(draws)])

    return CrossValidation(
        board([result.predictions for result in results]),
        {count: point(count) for count in results[0].curve},
        [result.fitted for result in results],
        [result.share for result in results if result.share is not None],
    )


def most_labels(study: Study, folds: Sequence[Fold]) -> int:
    """The number of people in the smallest training fold."""
    return min(_people(study, fold.train) for fold in folds)


def check_label_counts(study: Study, folds: Sequence[Fold]) -> None:
    most = most_labels(study, folds)
    if max(study.recipe.report.label_counts, default=0) > most:
        raise ParcelleError(
            f"report.label_counts cannot exceed {most}, the people in the smallest training fold.",
            "Leave out the larger counts, or use more folds.",
        )


def _people(study: Study, units: np.ndarray) -> int:
    return study.units["person"].iloc[units].nunique()


@dataclass(frozen=True)
class _FoldResult:
    predictions: dict[Method, Prediction]
    curve: dict[int, list[dict[Method, Prediction]]]
    fitted: Prediction
    share: float | None


@dataclass(frozen=True)
class _FoldScorer:
    """What all the folds share. On a cluster it is sent to each node once."""

    study: Study
    methods: Sequence[Method]
    draws: int
    light: bool

    def score_folds(self, task: tuple[np.ndarray, list[Fold]]) -> list[_FoldResult]:
        """Folds that share a tangent space. Light ones get a thread each: BLAS shares out small matrices badly."""
        reference, folds = task
        # Preparing uses every core, so it comes before the threads. Each fold is freed once it is scored.
        prepared = deque((fold, self._learners(Training(fold.train, reference))) for fold in folds)
        taken = (prepared.popleft() for _ in folds)
        return list((threaded_map if self.light else map)(lambda each: self._score_fold(*each), taken))

    def _learners(self, training: Training) -> dict[Method, Learner]:
        """The keys lose their `prepare`, so that results do not hold on to features."""
        return {replace(method, prepare=None): training.learner(method) for method in self.methods}

    def _score_fold(self, fold: Fold, learners: Mapping[Method, Learner]) -> _FoldResult:
        study, first = self.study, learners[self.methods[0]]
        predictions = {key: self._predict(key, each, fold.train, fold) for key, each in learners.items()}
        fit = first.fit(fold.train, study.labels)
        fitted = Prediction(fit.fitted[fold.train], study.target.prior(study.labels[fold.train]))
        curved = {method: each for method, each in learners.items() if method.role not in _NOT_IN_CURVES}
        counts = sorted(study.recipe.report.label_counts)
        curve = {count: self._with_fewer_labels(curved, count, fold) for count in counts}
        return _FoldResult(predictions, curve, fitted, fit.mix.share if fit.mix else None)

    def _predict(self, method: Method, learner: Learner, train: np.ndarray, fold: Fold) -> Prediction:
        labels = self.study.labels
        scores, prior = learner.fit(train, labels).scores, self.study.target.prior(labels[train])
        if prior is not None and method.scores != "likelihoods":
            prior = np.full(len(prior), 1 / len(prior))  # An even prior leaves its probabilities as they are.
        return Prediction(scores[fold.test], prior)

    def _with_fewer_labels(
        self, learners: Mapping[Method, Learner], count: int, fold: Fold
    ) -> list[dict[Method, Prediction]]:
        """Predictions from the labels of about `count` people. The whole training fold's scans stay in use."""
        # All of them train, so likely pairs may be parted, which keeps the count close.
        study = replace(self.study, groups=self.study.related)
        random = np.random.default_rng([study.recipe.seed, fold.repeat, int(fold.test[0]), count])
        share, drawn = count / _people(study, fold.train), []
        for _ in range(self.draws):
            some = subsample(study, fold.train, study.labels, share, random, least=2)
            drawn.append({key: self._predict(key, each, some, fold) for key, each in learners.items()})
        return drawn
