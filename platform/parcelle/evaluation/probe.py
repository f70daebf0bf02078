"""Calibrated ridge on fixed features. The model's probe and every baseline are this one method."""

from collections.abc import Mapping

import numpy as np

from parcelle.bundle import Bundle
from parcelle.evaluation.calibration import calibrate
from parcelle.evaluation.confounds import Design
from parcelle.evaluation.method import Fit, Rule, mean_over_atlases
from parcelle.evaluation.ridge import Ridge
from parcelle.evaluation.spaces import Space
from parcelle.evaluation.study import Study
from parcelle.evaluation.target import Prediction, Target


class Probe:
    """A ridge for each atlas, so that a scan on any one of them can be scored alone.

    Where a space has a prior, the ridge fits what that leaves: its weights shrink to the prior's, and not to 0.
    """

    def __init__(
        self, study: Study, spaces: Mapping[str, Space], bundle: Bundle | None = None, regress: bool = True
    ) -> None:
        """Confounds are regressed out if the recipe asks for that, unless `regress` is false."""
        self._study, self._spaces, self._bundle = study, spaces, bundle
        self._confounds = (
            study.confounds if regress and study.recipe.confounds.regress else study.confounds[[]]
        )
        self._train: np.ndarray | None = None

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        if self._train is None or not np.array_equal(train, self._train):
            self._decompose(train)
        target, fitted, held_out, rules = self._study.target, [], [], {}
        for atlas, (rows, ridge) in self._ridges.items():
            space = self._spaces[atlas]
            own = labels[space.units[rows]]
            nuisance, start, scale = (
                self._nuisance[space.units],
                np.zeros((len(space.units), target.outputs)),
                0.0,
            )
            if space.prior_scores is not None:
                scale = _scale_of_prior(target, own, space.prior_scores[rows])
                start = scale * space.prior_scores
            start_offset = ridge.explained(start[rows])
            start -= nuisance @ start_offset
            # The choice of a penalty ignores the scale of the scores, which matters once they are added to a prior.
            solution = ridge.fit(target.indicators(own) - start[rows], choose=space.prior_scores is None)
            calibration = calibrate(target, own, start[rows] + solution.held_out)
            raw = start + space.gram[:, rows] @ solution.dual - nuisance @ solution.offset
            fitted.append((space.units, calibration(raw)))
            raw[rows] = start[rows] + solution.held_out
            held_out.append((space.units, calibration(raw)))
            if space.vectors is not None:
                dual = np.zeros(raw.shape, dtype=space.vectors.dtype)
                dual[rows] = solution.dual
                weights = (space.vectors.T @ dual).astype(float)
                if space.prior_weights is not None:
                    weights += scale * space.prior_weights
                weights *= calibration.slopes
                offsets = -(solution.offset + start_offset) * calibration.slopes
                offsets[0] += calibration.bias - space.centre @ weights
                rules[atlas] = Rule(weights, offsets)
        shape = (len(labels), target.outputs)
        scores = mean_over_atlases(shape, held_out)
        return Fit(scores, mean_over_atlases(shape, fitted), rules, self._design, self._bundle)

    def _decompose(self, train: np.ndarray) -> None:
        """Kept between fits, since a permutation test changes only the labels."""
        self._train, self._design = train, Design.fit(self._confounds.iloc[train])
        self._nuisance = self._design(self._confounds)
        self._ridges = {}
        for atlas, space in self._spaces.items():
            rows = np.flatnonzero(np.isin(space.units, train))
            units = space.units[rows]
            if len(rows) > 1:  # A few labels of a learning curve may all lack this atlas.
                gram = space.gram[np.ix_(rows, rows)]
                self._ridges[atlas] = rows, Ridge(gram, self._nuisance[units], self._study.groups[units])


def _scale_of_prior(target: Target, labels: np.ndarray, scores: np.ndarray) -> float:
    """What takes calibrated scores to the scale of `Target.indicators`. It reads only the classes' shares."""
    if (shares := target.prior(labels)) is None:
        return 1.0
    centred = target.centred(scores)
    shares = np.maximum(shares, 1 / len(labels))
    expected = Prediction(centred, shares).probabilities / shares
    return float(np.vdot(expected, centred) / max(np.vdot(centred, centred), 1e-300))


def confounds_probe(study: Study, train: np.ndarray) -> Probe:
    """Age, sex, site and motion as the only features."""
    design = Design.fit(study.confounds.iloc[train])(study.confounds)
    return Probe(study, {"confounds": Space.of(np.arange(len(design)), design).slim()}, regress=False)


def stacked(study: Study, train: np.ndarray, *fits: Fit) -> Fit:
    """Several methods as one, weighed by their held-out scores of training units."""
    known = train[np.all([np.isfinite(fit.scores[train, 0]) for fit in fits], axis=0)]
    calibration = calibrate(study.target, study.labels[known], *(fit.scores[known] for fit in fits))
    return Fit(calibration(*(fit.scores for fit in fits)), calibration(*(fit.fitted for fit in fits)))
