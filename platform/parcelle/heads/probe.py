"""Calibrated ridge on fixed features. The model's probe and every baseline are this one method."""

from collections.abc import Mapping

import numpy as np

from parcelle.heads.calibration import calibrate
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.method import Fit, Rule, mean_over_atlases
from parcelle.heads.prior_weights import trusted
from parcelle.models.backbone import Backbone
from parcelle.study.confounds import Design
from parcelle.study.study import Study


class Probe:
    """A ridge for each atlas, so that a scan on any one of them can be scored alone.

    With a prior, the earlier heads' scores are added to the ridge's, as far as the training labels support.
    """

    def __init__(
        self,
        study: Study,
        feature_sets: Mapping[str, FeatureSet],
        backbone: Backbone | None = None,
        regress: bool = True,
    ) -> None:
        """Confounds are regressed out if the recipe asks for that, unless `regress` is false."""
        self._study, self._feature_sets, self._backbone = study, feature_sets, backbone
        self._confounds = (
            study.confounds if regress and study.recipe.confounds.regress else study.confounds[[]]
        )
        self._train: np.ndarray | None = None
        self._last: tuple[np.ndarray, Fit] | None = None

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        """The last fit is kept, since tangent ridge is both a baseline and where a model starts."""
        if self._train is None or not np.array_equal(train, self._train):
            self._decompose(train)
        elif self._last and np.array_equal(labels, self._last[0]):
            return self._last[1]
        fitted, held_out, rules = [], [], {}
        for atlas, solver in self._solvers.items():
            units = self._feature_sets[atlas].units
            own_fitted, own_held_out, rule = solver.fit(labels[units[solver.rows]])
            fitted.append((units, own_fitted))
            held_out.append((units, own_held_out))
            if rule:
                rules[atlas] = rule
        shape = (len(labels), self._study.target.outputs)
        scores = mean_over_atlases(shape, held_out)
        self._last = (
            labels,
            Fit(scores, mean_over_atlases(shape, fitted), rules, self._design, self._backbone),
        )
        return self._last[1]

    def _decompose(self, train: np.ndarray) -> None:
        """Kept between fits, since a permutation test changes only the labels."""
        self._train, self._design = train, Design.fit(self._confounds.iloc[train])
        nuisance, self._solvers = self._design(self._confounds), {}
        for atlas, features in self._feature_sets.items():
            rows = np.flatnonzero(np.isin(features.units, train))
            if len(rows) > 1:  # A few labels of a learning curve may all lack this atlas.
                self._solvers[atlas] = _Solver(self._study, features, rows, nuisance[features.units])


class _Solver:
    """One feature set, and the `rows` of it that train."""

    def __init__(self, study: Study, features: FeatureSet, rows: np.ndarray, nuisance: np.ndarray) -> None:
        self.rows, self._target, self._features, self._nuisance = rows, study.target, features, nuisance
        prior = features.prior
        scores = prior.scores if prior else np.empty((len(nuisance), 0))
        self._validity, self._prior_mean = prior.validity if prior else None, scores[rows].mean(axis=0)
        self._prior, self._people = scores - self._prior_mean, len(set(study.groups[features.units[rows]]))
        self._ridge = features.ridge(rows, nuisance[rows], study.groups[features.units[rows]])

    def fit(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, Rule | None]:
        """Calibrated scores of all units as fitted, the same with training units held out, and their rule."""
        target, rows, features = self._target, self.rows, self._features
        solution, explained = (
            self._ridge.fit(target.indicators(labels)),
            self._ridge.explained(self._prior[rows]),
        )
        heads = self._prior - self._nuisance @ explained
        own, trust = trusted(target, labels, solution.held_out, heads[rows], self._validity, self._people)
        carried = heads @ trust
        calibration = calibrate(target, labels, carried[rows] + own * solution.held_out)
        raw = carried + own * (solution.products - self._nuisance @ solution.offset)
        fitted = calibration(raw)
        raw[rows] = carried[rows] + own * solution.held_out
        if features.centre is None or solution.weights is None:
            return fitted, calibration(raw), None

        own, trust = own * calibration.slopes, trust * calibration.slopes
        weights, embedded = solution.weights.astype(float) * own, None
        offsets = -solution.offset * own - explained @ trust
        offsets[0] += calibration.bias - features.centre @ weights - self._prior_mean @ trust
        if prior := features.prior:
            weights = weights if prior.own is None else weights + prior.own @ trust
            embedded = None if prior.embedded is None else prior.embedded @ trust
        return fitted, calibration(raw), Rule(weights, offsets, embedded)


def confounds_probe(study: Study, train: np.ndarray) -> Probe:
    """Age, sex, site and motion as the only features."""
    design = Design.fit(study.confounds.iloc[train])(study.confounds)
    return Probe(study, {"confounds": FeatureSet.of(np.arange(len(design)), design).slim()}, regress=False)


def stacked(study: Study, train: np.ndarray, *fits: Fit) -> Fit:
    """Several methods as one, weighed by their held-out scores of training units."""
    known = train[np.all([np.isfinite(fit.scores[train, 0]) for fit in fits], axis=0)]
    calibration = calibrate(study.target, study.labels[known], *(fit.scores[known] for fit in fits))
    return Fit(calibration(*(fit.scores for fit in fits)), calibration(*(fit.fitted for fit in fits)))
