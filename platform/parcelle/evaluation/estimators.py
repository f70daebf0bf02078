"""A scikit-learn estimator as a method: a clone is fitted in each fold, on each atlas."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from parcelle.evaluation.methods import Method
from parcelle.heads.method import Fit, mean_over_atlases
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
        return self.rows[chosen] if isinstance(self.rows, np.ndarray) else [self.rows[at] for at in chosen]


def estimator_method(name: str, estimator: Any, target: Target, examples: list[Examples]) -> Method:
    return Method(name, "own", lambda _: _Estimator(estimator, target, examples))


@dataclass(frozen=True)
class _Estimator:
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
                arguments = {name: values[learn] for name, values in each.per_row.items()}
                fitted = clone(self.estimator).fit(each.take(learn), labels[each.units[learn]], **arguments)
                units, places, counts = np.unique(each.units[test], return_inverse=True, return_counts=True)
                sums = np.zeros((len(units), self.target.outputs))
                np.add.at(sums, places, self._scores(fitted, each.take(test)))
                parts.append((units, sums / counts[:, None]))
        scores = mean_over_atlases((len(labels), self.target.outputs), parts)
        scores[train] = np.nan
        return Fit(scores, scores)

    def _scores(self, fitted: Any, rows: Any) -> np.ndarray:
        """[rows, K] log probabilities, or predicted values. A class that did not train is never predicted."""
        if not self.target.classes:
            return np.reshape(fitted.predict(rows), (-1, 1))
        probabilities = np.zeros((len(rows), self.target.outputs))
        probabilities[:, fitted.classes_] = fitted.predict_proba(rows)
        return np.log(probabilities.clip(_LEAST_PROBABILITY))
