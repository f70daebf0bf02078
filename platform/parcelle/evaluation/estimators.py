"""A scikit-learn estimator as a method: a clone is fitted in each fold, on each atlas."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
from scipy.special import log_softmax
from sklearn.base import clone, is_classifier, is_regressor

from parcelle.connectome.correlation import unpack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.evaluation.methods import BASELINES, LINEAR_MODEL, Method, Role
from parcelle.heads.method import Fit, mean_over_atlases
from parcelle.readers.in_memory import ArraySelection
from parcelle.study.study import Study
from parcelle.study.target import Target

_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Examples:
    """What an estimator reads on one atlas. A unit may have several rows."""

    units: np.ndarray
    rows: np.ndarray | list[np.ndarray]
    per_row: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Arguments of `fit` that have a value for each row, such as `sample_weight`."""

    def take(self, chosen: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Copies, since an estimator may write to its input."""
        return (
            self.rows[chosen]
            if isinstance(self.rows, np.ndarray)
            else [self.rows[at].copy() for at in chosen]
        )


def check_estimators(estimators: Any, target: Target) -> None:
    """Refuse a `methods=` that could not be scored, before any work."""
    if not isinstance(estimators, Mapping):
        raise ParcelleError(
            "methods= must name its estimators.", 'Give a dict, as in methods={"mine": pipeline}.'
        )
    kind, fits = ("classifier", is_classifier) if target.classes else ("regressor", is_regressor)
    for name, estimator in estimators.items():
        if not isinstance(name, str) or name in (*get_args(Role), *BASELINES.values(), LINEAR_MODEL):
            raise ParcelleError(
                f"methods=: {name!r} cannot be the name of an estimator.",
                "Use a text that is not the name of one of parcelle's own methods.",
            )
        if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__") or not fits(estimator):
            raise ParcelleError(
                f"methods=: {name} is not a scikit-learn {kind}, which {target.name} needs.",
                f"Give an instance of a {kind}, or a pipeline that ends in one.",
            )


def own_methods(study: Study, estimators: Mapping[str, Any]) -> list[Method]:
    """The user's estimators, on each atlas's series or, where a scan has none, its matrices."""
    on_atlases = [study.scans.on(atlas) for atlas in study.scans.atlases]
    examples = [Examples(scans.scans["_unit"].to_numpy(), _inputs(scans)) for scans in on_atlases]
    return [estimator_method(name, each, study.target, examples) for name, each in estimators.items()]


def _inputs(scans: Selection) -> np.ndarray | list[np.ndarray]:
    """A list of time × region series, or [scans, regions, regions] Pearson matrices."""
    if scans.scans["volumes"].notna().all():
        if isinstance(scans, ArraySelection):
            return [scans.given[row] for row in scans.scans.index]
        series = [each for block in scans.blocks() for each in block.read(series=True).series]
        if all(each is not None for each in series):
            return [np.asarray(each, dtype=float) for each in series]
    return np.concatenate(
        [unpack(block.read().triangles, diagonal=1) for block in scans.blocks()], dtype=float
    )


def estimator_method(name: str, estimator: Any, target: Target, examples: list[Examples]) -> Method:
    learner = _Estimator(name, estimator, target, examples)
    scores: Any = "probabilities" if hasattr(estimator, "predict_proba") else "ranks"
    return Method(name, "own", lambda _: learner, scores=scores)


@dataclass(frozen=True)
class _Estimator:
    name: str
    estimator: Any
    target: Target
    examples: list[Examples]

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        """A unit's score is the mean over its rows, and then over its atlases. Training units get none."""
        parts = []
        for each in self.examples:
            trains = np.isin(each.units, train)
            learn, test = np.flatnonzero(trains), np.flatnonzero(~trains)
            if len(learn) and len(test):
                units, places, counts = np.unique(each.units[test], return_inverse=True, return_counts=True)
                sums = np.zeros((len(units), self.target.outputs))
                np.add.at(sums, places, self._fit_and_score(each, learn, test, labels))
                parts.append((units, sums / counts[:, None]))
        scores = mean_over_atlases((len(labels), self.target.outputs), parts)
        scores[train] = np.nan
        return Fit(scores, scores)

    def _fit_and_score(
        self, examples: Examples, learn: np.ndarray, test: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        arguments = {name: values[learn] for name, values in examples.per_row.items()}
        try:
            fitted = clone(self.estimator).fit(
                examples.take(learn), labels[examples.units[learn]], **arguments
            )
            scores = self._scores(fitted, examples.take(test))
        except Exception as error:
            given = "a list of time × region series" if isinstance(examples.rows, list) else "an array"
            raise ParcelleError(
                f"The estimator {self.name} failed with {type(error).__name__}: {error}",
                f"It is given {given}, with {np.shape(examples.rows[0])} as the first scan's shape. A step such as "
                "nilearn's ConnectivityMeasure(vectorize=True), or sym_matrix_to_vec for matrices, makes features.",
            ) from error
        if not np.isfinite(scores).all():
            raise ParcelleError(
                f"The estimator {self.name} gave scores that are not finite.",
                "Check how it treats dead regions.",
            )
        return scores

    def _scores(self, fitted: Any, rows: Any) -> np.ndarray:
        """[rows, K] log probabilities or the like, or predicted values. A class that did not train gets the least."""
        if not self.target.classes:
            return np.reshape(fitted.predict(rows), (len(rows), 1))
        scores = np.full((len(rows), self.target.outputs), np.log(_LEAST_PROBABILITY))
        if hasattr(fitted, "predict_proba"):
            scores[:, fitted.classes_] = np.log(
                np.maximum(fitted.predict_proba(rows), _LEAST_PROBABILITY, dtype=float)
            )
        elif hasattr(fitted, "decision_function"):
            margins = np.reshape(fitted.decision_function(rows), (len(rows), -1))
            scores[:, fitted.classes_] = log_softmax(
                margins * [0, 1] if margins.shape[1] == 1 else margins, axis=1
            )
        else:
            scores[np.arange(len(rows)), fitted.predict(rows)] = 0
        return scores
