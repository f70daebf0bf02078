"""Calibrated ridge on fixed features. The model's probe and every baseline are this one method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from parcelle.heads.calibration import calibrate
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.linear_score import DESIGN, LinearScore, Score
from parcelle.heads.method import Fit, mean_over_atlases
from parcelle.heads.priors import prior_weights
from parcelle.heads.ridge import ExactRidge
from parcelle.study.confounds import Design
from parcelle.study.study import Study

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone


class Probe:
    """A ridge for each atlas, so that a scan on any one of them can be scored alone.

    With a prior, the earlier heads' scores are added to the ridge's, as far as the training labels support.
    """

    def __init__(
        self,
        study: Study,
        feature_sets: Mapping[str, FeatureSet],
        backbone: "Backbone | None" = None,
        regress: bool = True,
    ) -> None:
        """Confounds are regressed out if the recipe asks for that, unless `regress` is false."""
        self._study, self._feature_sets, self._backbone = study, feature_sets, backbone
        self._confounds = study.regressed if regress else study.confounds[[]]
        self._train: np.ndarray | None = None

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        if self._train is None or not np.array_equal(train, self._train):
            self._decompose(train)
        fitted, held_out, rules = [], [], {}
        for atlas, solver in self._solvers.items():
            units = self._feature_sets[atlas].units
            own_fitted, own_held_out, rule = solver.fit(labels[units[solver.rows]])
            fitted.append((units, own_fitted))
            held_out.append((units, own_held_out))
            if rule:
                rules[atlas] = rule
        shape = (len(labels), self._study.target.outputs)
        return Fit(
            mean_over_atlases(shape, held_out),
            mean_over_atlases(shape, fitted),
            rules,
            self._design,
            self._backbone,
            references={
                atlas: each.reference for atlas, each in self._feature_sets.items() if each.reference
            },
            ridges=(self,),
        )

    def smoother(self, penalty: float) -> np.ndarray:
        count = len(self._study.units)
        total, atlases = np.zeros((count, count), np.float32), np.zeros((count, 1), np.float32)
        for atlas, solver in self._solvers.items():
            assert isinstance(solver.ridge, ExactRidge)
            units = self._feature_sets[atlas].units[solver.rows]
            total[np.ix_(units, units)] += solver.ridge.smoother(penalty)
            atlases[units] += 1
        return total / np.maximum(atlases, 1)

    def carried(self) -> np.ndarray | None:
        outputs = self._study.target.outputs
        parts = [
            (features.units, self._solvers[atlas].heads[:, :outputs])
            for atlas, features in self._feature_sets.items()
            if atlas in self._solvers and features.prior and features.prior.validity
        ]
        return mean_over_atlases((len(self._study.units), outputs), parts) if parts else None

    def _decompose(self, train: np.ndarray) -> None:
        """The work that needs no labels. It is reused between fits on the same units."""
        self._train, self._design = train, Design.fit(self._confounds.iloc[train])
        nuisance, self._solvers = self._design(self._confounds), {}
        for atlas, features in self._feature_sets.items():
            rows = np.flatnonzero(np.isin(features.units, train))
            if len(rows) > 1:  # A few labels of a learning curve may all lack this atlas.
                self._solvers[atlas] = _Solver(self._study, features, rows, nuisance[features.units])


class _Solver:
    """Ridge and prior on one atlas's feature set, trained on its `rows`."""

    def __init__(self, study: Study, features: FeatureSet, rows: np.ndarray, nuisance: np.ndarray) -> None:
        self.rows, self._target, self._features, self._nuisance = rows, study.target, features, nuisance
        prior = features.prior
        scores = prior.scores if prior else np.empty((len(nuisance), 0))
        self._validity, self._prior_mean = prior.validity if prior else None, scores[rows].mean(axis=0)
        groups, centred = study.groups[features.units[rows]], scores - self._prior_mean
        self.ridge = features.ridge(rows, nuisance[rows], groups)
        self._people = study.related[features.units[rows]].count
        self._untried = bool(
            prior and prior.untried is not None and prior.untried[features.units[rows]].mean() > 0.5
        )
        self._explained = self.ridge.explained(centred[rows])
        self.heads = centred - nuisance @ self._explained
        """The earlier heads' scores, less what the nuisance explains."""

    def fit(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, LinearScore | None]:
        """Calibrated scores of all units as fitted, the same with training units held out, and their rule."""
        target, rows, features, heads = self._target, self.rows, self._features, self.heads
        solution = self.ridge.fit(target.indicators(labels))
        own, carried = prior_weights(
            target, labels, solution.held_out, heads[rows], self._validity, self._people, self._untried
        )

        def weighted(local: Score, theirs: Score) -> Score:
            return local * own + theirs @ carried

        calibration = calibrate(target, labels, raw := weighted(solution.held_out, heads[rows]))
        fitted = calibration(weighted(solution.products - self._nuisance @ solution.offset, heads))
        held_out = fitted.copy()
        held_out[rows] = calibration(raw)
        if features.centre is None or solution.weights is None:
            return fitted, held_out, None

        weights = solution.weights.astype(float)
        ridge = LinearScore({features.input: weights, DESIGN: -solution.offset}, -features.centre @ weights)
        prior = LinearScore({DESIGN: -self._explained}, -self._prior_mean)
        if features.prior and features.prior.rule:
            prior += features.prior.rule
        return fitted, held_out, calibration(weighted(ridge, prior))
