"""How well the latents predict a phenotype, beside as many of PCA's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from parcelle.analysis.columns import MAX_CLASSES, phenotype_of, values_of
from parcelle.analysis.decoding import FOLDS
from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.analysis.scores import compared, person_weights
from parcelle.study.confounds import Design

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
    values, rare = _usable(phenotype_of(profiles.scans, column), profiles.scans["_group"])
    scans, numeric = profiles.scans.loc[values.index], pd.api.types.is_numeric_dtype(values)
    truth, names = (values.to_numpy(float), [column]) if numeric else pd.factorize(values, sort=True)
    splitter = (GroupKFold if numeric else StratifiedGroupKFold)(FOLDS, shuffle=True, random_state=seed)
    folds = list(splitter.split(truth, truth, scans["_group"]))
    if not numeric and any(len(set(truth[fit])) < len(names) for fit, _ in folds):
        raise LeftOut("One of its classes has too few people for every fold to learn it.")
    features = {"model": profiles.latents[values.index], "pca": profiles.pca_scores[values.index]}
    others = pd.DataFrame({name: values_of(scans[name]) for name in covariates if name != column})
    if (design := Design.fit(others)).names:
        features["covariates"] = design(others)[:, 1:]
    weights = person_weights(scans["person"])
    predictions = {name: _out_of_fold(each, truth, weights, folds) for name, each in features.items()}
    return Relation(
        column,
        values,
        pd.DataFrame(predictions["model"], values.index, names),
        compared(truth, predictions, scans, seed),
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


def _out_of_fold(
    features: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
) -> np.ndarray:
    """Numbers [B] by ridge, or probabilities [B, classes] by logistic regression.

    The penalty is the number of standardised features, which suits a phenotype that they explain up to half of.
    """
    parts, penalty = [], features.shape[1]
    for fit, test in folds:
        spread = features[fit].std(axis=0)
        scaled = (features - features[fit].mean(axis=0)) / np.where(spread > 0, spread, 1)
        if truth.dtype.kind == "f":
            parts.append(Ridge(penalty).fit(scaled[fit], truth[fit], weights[fit]).predict(scaled[test]))
        else:
            # Balanced, so that a fold's share of each class does not shift its scores against the other folds'.
            model = LogisticRegression(C=1 / penalty, class_weight="balanced", max_iter=2000)
            parts.append(model.fit(scaled[fit], truth[fit], weights[fit]).predict_proba(scaled[test]))
    return np.concatenate(parts)[np.argsort(np.concatenate([test for _, test in folds]))]


def _correlations(latents: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    table = pd.DataFrame(latents)
    if classes > 2:
        return (table.groupby(truth).transform("mean").std() / table.std()).to_numpy()
    return table.corrwith(pd.Series(truth)).to_numpy()
