"""How well the latents predict a phenotype, beside as many of PCA's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from parcelle.analysis.columns import MAX_CLASSES, phenotype_of, values_of
from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.analysis.scores import by_person, out_of_fold, person_weights, score_in_folds
from parcelle.analysis.tasks import FOLDS
from parcelle.evaluation.estimators import Examples, estimator_method
from parcelle.evaluation.methods import Method
from parcelle.study.confounds import Design
from parcelle.study.target import Target

LEAST_FAMILIES = 20


@dataclass(frozen=True)
class Relation:
    column: str
    values: pd.Series
    """Numbers or classes, for the scans that are used."""
    predicted: pd.DataFrame
    """From the latents, out of fold: the number, or each class's probability."""
    scores: dict[str, float]
    """Of the `model`, `pca`, their `difference` and any `covariates`, each with `_low` and `_high`."""
    correlations: np.ndarray
    """With each latent. For more than two classes, the correlation ratio, which has no sign."""
    people: int
    rare: list[str]
    """Classes with too few people to be in every fold, which are left out."""

    @property
    def classes(self) -> list[str]:
        return [] if pd.api.types.is_numeric_dtype(self.values) else list(self.predicted)

    @property
    def metric(self) -> str:
        return "AUC" if self.classes else "R²"

    def to_json(self) -> dict[str, Any]:
        about = {"metric": "auc" if self.classes else "r2", "people": self.people, "classes": self.classes}
        return about | self.scores


def relate(profiles: Profiles, column: str, covariates: Sequence[str], seed: int) -> Relation:
    """Predict `column` in folds that keep each person and family whole."""
    values, rare = _usable(phenotype_of(profiles.scans, column), profiles.scans["_related"])
    scans, numeric = profiles.scans.loc[values.index], pd.api.types.is_numeric_dtype(values)
    truth, names = (values.to_numpy(float), [column]) if numeric else pd.factorize(values, sort=True)
    splitter = (GroupKFold if numeric else StratifiedGroupKFold)(FOLDS, shuffle=True, random_state=seed)
    folds = splitter.split(truth, truth, scans["_group"])
    if not numeric and any(len(set(truth[fit])) < len(names) for fit, _ in folds):
        raise LeftOut("One of its classes has too few people for every fold to learn it.")
    features = {"model": profiles.latents[values.index], "pca": profiles.pca_scores[values.index]}
    others = pd.DataFrame({name: values_of(scans[name]) for name in covariates if name != column})
    if (design := Design.fit(others)).names:
        features["covariates"] = design(others)[:, 1:]
    target, weights = Target(column, () if numeric else tuple(names)), person_weights(scans["person"])
    methods = [_linear_model(name, each, target, weights) for name, each in features.items()]
    board = score_in_folds(scans, target, truth, methods, splitter)
    predicted = out_of_fold(board, methods[0])
    return Relation(
        column,
        values,
        pd.DataFrame(predicted if numeric else softmax(predicted, axis=1), values.index, names),
        by_person(board, scans["person"]),
        _correlations(features["model"], truth, len(names)),
        scans["person"].nunique(),
        rare,
    )


def _usable(values: pd.Series, groups: pd.Series) -> tuple[pd.Series, list[str]]:
    values, rare = values.dropna(), []
    if not pd.api.types.is_numeric_dtype(values):
        sizes = groups.groupby(values).nunique()
        rare = list(sizes.index[sizes < FOLDS])
        values = values[~values.isin(rare)]
        if not 2 <= values.nunique() <= MAX_CLASSES:
            raise LeftOut(
                f"It needs 2 to {MAX_CLASSES} classes with {FOLDS} or more unrelated people, "
                f"and has {values.nunique()}."
            )
    if (families := groups[values.index].nunique()) < LEAST_FAMILIES:
        raise LeftOut(f"It needs {LEAST_FAMILIES} or more unrelated people with a value, and has {families}.")
    return values, rare


def _linear_model(name: str, features: np.ndarray, target: Target, weights: np.ndarray) -> Method:
    """Ridge for numbers, and logistic regression for classes.

    The penalty is the number of standardised features, which suits a phenotype that they explain up to half of.
    Classes are balanced, so that a fold's share of each does not shift its scores against the other folds'.
    """
    penalty = features.shape[1]
    # The penalty is in the weights, since scikit-learn's versions have different names for it.
    logistic = LogisticRegression(class_weight="balanced", max_iter=2000)
    steps = [("scale", StandardScaler()), ("fit", logistic if target.classes else Ridge())]
    examples = Examples(np.arange(len(features)), features, {"fit__sample_weight": weights / penalty})
    return estimator_method(name, Pipeline(steps), target, [examples])


def _correlations(latents: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    table = pd.DataFrame(latents)
    if classes > 2:
        return (table.groupby(truth).transform("mean").std() / table.std()).to_numpy()
    return table.corrwith(pd.Series(truth)).to_numpy()
