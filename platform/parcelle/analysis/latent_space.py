"""How the latents go with the nine measures of a graph (geometry paper, sections 3.2.2 and 3.3.2).

There are two views: the latents' principal components, and a reduced-rank regression of the measures on the latents.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, validation_curve
from sklearn.preprocessing import StandardScaler

from parcelle.analysis.profiles import MEASURES, LeftOut, Profiles

_COMPONENTS = 3
ENOUGH_R2 = 0.5
_FOLDS = 5


@dataclass(frozen=True)
class LatentMap:
    scores: pd.DataFrame
    """A row for each scan, and the columns PC1, PC2 and so on."""
    explained: np.ndarray
    correlations: pd.DataFrame
    """Measures by components."""


def latent_map(profiles: Profiles) -> LatentMap:
    scans, latents = profiles.latents.shape
    if scans <= _COMPONENTS or latents < 2 or not profiles.latents.std(axis=0).any():
        raise LeftOut(f"It needs more than {_COMPONENTS} scans that differ, and 2 or more latents.")
    pca = PCA(min(_COMPONENTS, latents), svd_solver="full").fit(profiles.latents)
    scores = pd.DataFrame(pca.transform(profiles.latents)).rename(columns=lambda at: f"PC{at + 1}")
    together = scores.join(pd.DataFrame(profiles.measures, columns=MEASURES)).replace(
        [np.inf, -np.inf], np.nan
    )
    return LatentMap(
        scores, pca.explained_variance_ratio_, together.corr().loc[list(MEASURES), scores.columns]
    )


@dataclass(frozen=True)
class ReducedRank:
    rank: int
    scores: pd.DataFrame
    """For each `rank`, the `cross_validated` R² among the fitting people and the `test` R²."""
    factors: pd.DataFrame
    """Each measure's weight in each of the chosen factors."""
    test_people: int
    tested_on_unseen: bool


class ReducedRankRegression(BaseEstimator):
    """Least squares on standardised outputs, with the predictions kept to their first `rank` principal axes."""

    def __init__(self, rank: int = 1) -> None:
        self.rank = rank

    def fit(self, inputs: np.ndarray, outputs: np.ndarray) -> Self:
        self.scaler_ = StandardScaler().fit(outputs)
        self.regression_ = LinearRegression().fit(inputs, self.scaler_.transform(outputs))
        self.factors_ = np.linalg.svd(self.regression_.predict(inputs), full_matrices=False)[2][: self.rank]
        return self

    def score(self, inputs: np.ndarray, outputs: np.ndarray) -> float:
        """The multivariate R² of the standardised outputs."""
        predicted = self.regression_.predict(inputs) @ self.factors_.T @ self.factors_
        return r2_score(self.scaler_.transform(outputs), predicted, multioutput="variance_weighted")


def reduced_rank(profiles: Profiles, seed: int) -> ReducedRank:
    """The least rank whose cross-validated R² reaches 0.5, or else the best, scored on other people."""
    usable = np.isfinite(profiles.measures).all(axis=1)
    x, y, unseen = profiles.latents[usable], profiles.measures[usable], profiles.unseen[usable]
    people, least = profiles.scans["_group"].to_numpy()[usable], 2 * max(x.shape[1], len(MEASURES))
    if len(x) < 1.25 * least or len(set(people)) < 2 * _FOLDS:
        raise LeftOut(
            f"It needs {1.25 * least:.0f} or more scans, from {2 * _FOLDS} or more unrelated people."
        )
    fit, test = np.flatnonzero(~np.isin(people, people[unseen])), np.flatnonzero(unseen)
    on_unseen = len(fit) >= least and len(set(people[fit])) >= _FOLDS and len(test) >= 10
    if not on_unseen:
        fit, test = next(GroupShuffleSplit(1, test_size=0.2, random_state=seed).split(x, groups=people))
    ranks = np.arange(1, min(x.shape[1], y.shape[1]) + 1)

    def r2_by_rank(rows: np.ndarray, splits: object) -> np.ndarray:
        settings = {"param_name": "rank", "param_range": ranks, "groups": people[rows], "cv": splits}
        return validation_curve(ReducedRankRegression(), x[rows], y[rows], **settings)[1].mean(axis=1)

    validated = r2_by_rank(fit, GroupKFold(_FOLDS, shuffle=True, random_state=seed))
    tested = r2_by_rank(np.arange(len(x)), [(fit, test)])
    rank = 1 + int(np.argmax(validated >= ENOUGH_R2 if validated.max() >= ENOUGH_R2 else validated))
    factors = ReducedRankRegression(rank).fit(x[fit], y[fit]).factors_
    factors = factors * np.sign(factors[np.arange(rank), np.abs(factors).argmax(axis=1)])[:, None]
    return ReducedRank(
        rank,
        pd.DataFrame({"rank": ranks, "cross_validated": validated, "test": tested}),
        pd.DataFrame(factors.T, MEASURES, [f"factor {at + 1}" for at in range(rank)]),
        profiles.scans["person"][usable].iloc[test].nunique(),
        on_unseen,
    )
