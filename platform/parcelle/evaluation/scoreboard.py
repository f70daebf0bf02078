"""Scores as means over folds, with the 95% intervals that every command reports.

A bootstrap over people measures the luck of who was tested, and serves alone for a frozen model. In
cross-validation everyone is also trained on, which at most doubles that variance. There the variance is
the larger of this and the spread over folds, corrected for their overlapping training sets (Nadeau and
Bengio, 2003): that alone is too small whenever a few folds agree by chance.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.evaluation.methods import ByMethod, Method, Which
from parcelle.evaluation.metrics import METRICS, explained_variance, main_metric, measure
from parcelle.people.groups import Groups
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target

DRAWS = 400
LEVEL = 0.95
POWER = 0.8
_WEIGHTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """The first method's score less the second's, on the same people in the same folds."""

    metric: str
    difference: float
    low: float
    high: float
    p: float
    smallest_detectable_gain: float
    """The true gain that would be called better with probability `POWER`. NaN between a method and itself."""
    outcome: Literal["better", "worse", "not distinguishable", "unknown"]


@dataclass(frozen=True)
class Mean:
    """A mean over folds, with its standard error and degrees of freedom."""

    value: float
    error: float
    freedom: int

    def estimate(self, metric: str) -> Estimate:
        reach, bounds = self.error * scipy.special.stdtrit(self.freedom, (1 + LEVEL) / 2), METRICS[metric]
        return Estimate(
            *np.clip([self.value, self.value - reach, self.value + reach], bounds.least, bounds.most).tolist()
        )

    def comparison(self, metric: str) -> Comparison:
        """For a mean of paired differences."""
        critical, powered = scipy.special.stdtrit(self.freedom, [(1 + LEVEL) / 2, POWER]).tolist()
        gain, reach = METRICS[metric].sign * self.value, critical * self.error
        return Comparison(
            metric,
            self.value,
            self.value - reach,
            self.value + reach,
            float(2 * scipy.special.stdtr(self.freedom, -abs(self.value) / max(self.error, 1e-300))),
            (critical + powered) * self.error or np.nan,
            "better" if gain > reach else "worse" if gain < -reach else "not distinguishable",
        )


class Scoreboard:
    """Several methods' predictions for the same test people."""

    def __init__(
        self,
        target: Target,
        labels: np.ndarray,
        groups: Groups,
        folds: Sequence[Fold],
        predictions: Mapping[Method, Sequence[Prediction]],
        ranks_only: bool = False,
        weights: np.ndarray | None = None,
    ) -> None:
        """`predictions` has, for each method, one for the test units of each fold.

        With `ranks_only`, as for scans that a model is not calibrated for, only AUC and r have values.
        `weights` say how much each unit counts. By default they count equally.
        """
        self.target, self.labels, self.groups = target, labels, groups
        self.folds, self.predictions = folds, ByMethod(predictions)
        self.ranks_only, self.weights = ranks_only, np.ones(len(labels)) if weights is None else weights
        self.metric = ("auc" if target.classes else "r") if ranks_only else main_metric(target)
        self._measured: dict[Method, dict[str, np.ndarray]] = {}

    @property
    def methods(self) -> list[Method]:
        """In the order of a report's table."""
        return sorted(self.predictions, key=lambda method: method.place)

    def weighted(self, metric: str, weights: np.ndarray) -> "Scoreboard":
        """The same predictions, judged by another main metric and with a weight for each unit."""
        return self._with(self.folds, self.predictions, metric, weights)

    def tested_on(self, keep: np.ndarray) -> "Scoreboard":
        """The same folds, with only some of their test units."""
        places = [at for at, fold in enumerate(self.folds) if keep[fold.test].any()]
        folds = [
            replace(self.folds[at], test=self.folds[at].test[keep[self.folds[at].test]]) for at in places
        ]
        predictions = {
            method: [_joined([said[at]], keep[self.folds[at].test]) for at in places]
            for method, said in self.predictions.items()
        }
        return self._with(folds, predictions, self.metric, self.weights)

    def _with(
        self,
        folds: Sequence[Fold],
        predictions: Mapping[Method, Sequence[Prediction]],
        metric: str,
        weights: np.ndarray,
    ) -> "Scoreboard":
        board = Scoreboard(
            self.target, self.labels, self.groups, folds, predictions, self.ranks_only, weights
        )
        board.metric = metric
        return board

    def by_fold(self, method: Which, metric: str | None = None) -> np.ndarray:
        return self._measure(method)[metric or self.metric][:, 0]

    def estimates(self, method: Which) -> dict[str, Estimate]:
        return {metric: self.estimate(method, metric) for metric in self._measure(method)}

    def estimate(self, method: Which, metric: str | None = None) -> Estimate:
        metric = metric or self.metric
        # Bins that hold a few people each would show an error even for perfect probabilities.
        board = self.pooled if metric == "calibration_error" else self
        return board._summarise(board._measure(method)[metric], metric).estimate(metric)

    def compare(self, first: Which, second: Which) -> Comparison:
        return self.mean(first, second).comparison(self.metric)

    def mean(self, method: Which, less: Which | None = None, over_folds: bool = True) -> Mean:
        """A method's score or, with `less`, its paired difference from another's.

        Without `over_folds`, the error is the doubled bootstrap's alone, which does not go by the number of folds.
        """
        subtracted = self._measure(less)[self.metric] if less else 0
        mean = self._summarise(self._measure(method)[self.metric] - subtracted, self.metric, over_folds)
        if less and np.isfinite(mean.value) and self.same(method, less):
            return Mean(0.0, 0.0, mean.freedom)
        return mean

    def joined(self, method: Which) -> Prediction:
        """A method's predictions in every fold, one after the other."""
        return _joined(self.predictions[method], slice(None))

    def same(self, first: Which, second: Which) -> bool:
        """Whether two methods give the same scores to everyone in every fold, to within rounding."""
        pairs = zip(self.predictions[first], self.predictions[second], strict=True)
        return all(np.allclose(one.scores, other.scores, rtol=0, atol=1e-6) for one, other in pairs)

    def estimate_among(self, keep: np.ndarray, method: Which) -> Estimate:
        return self.mean_among(keep, method).estimate(self.metric)

    def mean_among(self, keep: np.ndarray, method: Which, less: Which | None = None) -> Mean:
        """As `mean`, among some of the units and with the folds pooled. Its error can stand beside the whole cohort's.

        Their bootstrap measures only the luck of who was tested. The luck of training is shared by everyone: it is the
        part of the whole cohort's variance that the same bootstrap does not explain, and it is added here.
        """
        own, everyone, tested = (each.mean(method, less) for each in (self.among(keep), self, self.pooled))
        training = np.fmax(everyone.error**2 - tested.error**2, 0)
        freedom = min(own.freedom, everyone.freedom) if np.isfinite(everyone.error) else own.freedom
        return Mean(own.value, float(np.sqrt(own.error**2 + training)), freedom)

    @cached_property
    def pooled(self) -> "Scoreboard":
        return self.among(np.ones(len(self.labels), dtype=bool))

    def among(self, keep: np.ndarray) -> "Scoreboard":
        """Some of the units, with the folds of each repeat as one. Its intervals are the bootstrap's alone."""
        folds, predictions = [], {method: list[Prediction]() for method in self.predictions}
        for repeat in sorted({fold.repeat for fold in self.folds}):
            places = [place for place, fold in enumerate(self.folds) if fold.repeat == repeat]
            test = np.concatenate([self.folds[place].test for place in places])
            folds.append(Fold(repeat, "all", test[:0], test[keep[test]]))
            for method, said in self.predictions.items():
                predictions[method].append(_joined([said[place] for place in places], keep[test]))
        return self._with(folds, predictions, self.metric, self.weights)

    @cached_property
    def _tested(self) -> np.ndarray:
        return np.unique(self.groups[np.concatenate([fold.test for fold in self.folds])])

    def _draws(self) -> Iterator[np.ndarray]:
        """A row of ones, then a Bayesian bootstrap, in which no draw loses a class: [1 + draws, groups], in parts."""
        random, groups = np.random.default_rng(0), len(self._tested)
        step = max(_WEIGHTS_AT_ONCE // groups, 1)
        for start in range(0, DRAWS, step):
            draws = random.exponential(size=(min(step, DRAWS - start), groups))
            yield draws if start else np.vstack([np.ones(groups), draws])

    def _measure(self, which: Which) -> dict[str, np.ndarray]:
        """Each metric, as [folds, 1 + draws]."""
        method = self.predictions.method(which)
        if method not in self._measured:
            self._measured[method] = self._resample(method)
        return self._measured[method]

    def _resample(self, method: Method) -> dict[str, np.ndarray]:
        folds = list(zip(self.folds, self.predictions[method], strict=True))
        parts = [[self._score_fold(*each, draws) for each in folds] for draws in self._draws()]
        return {
            name: np.hstack([[fold[name] for fold in part] for part in parts])
            * (1 if self._defined(method, name) else np.nan)
            for name in parts[0][0]
        }

    def _defined(self, method: Method, metric: str) -> bool:
        if self.ranks_only:
            return metric == self.metric
        return method.scores != "ranks" or metric not in ("brier", "calibration_error")

    def _score_fold(self, fold: Fold, prediction: Prediction, draws: np.ndarray) -> dict[str, np.ndarray]:
        labels = self.labels[fold.test]
        weights = draws[:, self._tested.searchsorted(self.groups[fold.test])] * self.weights[fold.test]
        if self.metric == "r2":
            centre = np.average(self.labels, weights=self.weights)
            return {"r2": explained_variance(labels - centre, prediction.decisions - centre, weights)}
        return measure(self.target, labels, prediction, weights)

    def _summarise(self, values: np.ndarray, metric: str, over_folds: bool = True) -> Mean:
        """The mean of [folds, 1 + draws] `values` over the folds that have one, with its standard error."""
        values, people = values[np.isfinite(values[:, 0])], len(self._tested)
        if not len(values):
            return Mean(np.nan, np.nan, 1)
        error, freedom = values[:, 1:].mean(axis=0).std(), max(people - 1, 1)
        trained = sum(len(fold.train) for fold in self.folds)
        if trained and len(values) > 1:
            error *= np.sqrt(2)
            if over_folds:
                overlap = sum(len(fold.test) for fold in self.folds) / trained
                error = max(error, values[:, 0].std(ddof=1) * np.sqrt(1 / len(values) + overlap))
                freedom = min(freedom, len(values) - 1)
        if np.isfinite(METRICS[metric].most):
            # A perfect score has no spread, but is still uncertain by one person.
            error = max(error, 1 / people)
        return Mean(float(values[:, 0].mean()), float(error), freedom)


class Averaged(Scoreboard):
    """The mean of several boards on the same folds, such as draws of a few labels. They do not count as more folds."""

    def __init__(self, boards: Sequence[Scoreboard]) -> None:
        first, self._boards = boards[0], boards
        super().__init__(
            first.target, first.labels, first.groups, first.folds, first.predictions, first.ranks_only
        )

    def same(self, first: Which, second: Which) -> bool:
        return all(board.same(first, second) for board in self._boards)

    def _resample(self, method: Method) -> dict[str, np.ndarray]:
        parts = [board._measure(method) for board in self._boards]
        return {name: np.mean([part[name] for part in parts], axis=0) for name in parts[0]}


def _joined(parts: Sequence[Prediction], keep: np.ndarray | slice) -> Prediction:
    priors = [np.broadcast_to(part.prior, part.scores.shape) for part in parts if part.prior is not None]
    scores = np.concatenate([part.scores for part in parts])
    return Prediction(scores[keep], np.concatenate(priors)[keep] if priors else None)
