"""Whether a model adds to the confounds: a ridge on them alone, against that ridge together with the model.

A model can read a confound such as motion from the scans. Where its value is missing, the model would win by that
alone. So both are fitted on, and compared among, the people whose confounds are all known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcelle.evaluation.chance import chance_level
from parcelle.evaluation.methods import Method, Training
from parcelle.evaluation.scoreboard import Comparison, Scoreboard
from parcelle.heads.blend import stacked
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.method import Fit, Learner
from parcelle.heads.probe import Probe
from parcelle.study.confounds import Design
from parcelle.study.study import Study

_LEAST_PER_CLASS = 3
_LEAST_PEOPLE = 10
"""With fewer in a training fold, the answer is unknown."""


@dataclass(frozen=True)
class AgainstConfounds:
    alone: float
    """The score of the confounds alone."""
    added: Comparison
    """What the model adds to it. The outcome is "unknown" if too few people's confounds are known."""
    below_chance: bool
    """Whether they rank the classes the wrong way round, as they do in a matched cohort."""
    missing: list[str]
    """The confounds that some people lack."""
    people: int
    """Those who lack none."""


def confound_methods(study: Study, model: Method) -> list[Method]:
    """The confounds alone, and together with `model`. There are none if no confound varies."""
    if not len(study.confounds.columns):
        return []
    alone = Method.baseline("confounds", lambda _: _ConfoundsAlone(study))

    def together(training: Training) -> Learner:
        return _Stack(study, (training.learner(model), training.learner(alone)))

    return [alone, Method("model and confounds", "model_and_confounds", together, trains=model.trains)]


def against_confounds(study: Study, board: Scoreboard, beats_chance: bool) -> AgainstConfounds:
    """A model that does not beat chance cannot be better."""
    known = _known(study)
    missing = [str(name) for name, values in study.confounds.items() if values.hasnans]
    people = study.units["person"][known].nunique()
    if missing:
        board = board.tested_on(known)
        enough = [_enough(study, fold.train[known[fold.train]]) for fold in board.folds]
        if not (enough and all(enough) and np.isfinite(board.mean("confounds").value)):
            unknown = Comparison(board.metric, np.nan, np.nan, np.nan, np.nan, np.nan, "unknown")
            return AgainstConfounds(np.nan, unknown, False, missing, people)
    alone, chance = board.mean("confounds").value, chance_level(board, board.metric)
    # The spread over a few folds would make the answer depend on how often they are repeated.
    added = board.mean("model_and_confounds", "confounds", over_folds=False).comparison(board.metric)
    together = board.mean("model_and_confounds", over_folds=False).estimate(board.metric)
    # In a matched cohort confounds score below chance, and even a coin would improve on them.
    if added.outcome == "better" and (not beats_chance or together.low <= chance):
        added = replace(added, outcome="not distinguishable")
    return AgainstConfounds(alone, added, bool(alone < chance), missing, people)


def _known(study: Study) -> np.ndarray:
    return study.confounds.notna().all(axis=1).to_numpy()


def _enough(study: Study, units: np.ndarray) -> bool:
    labels, groups = study.labels[units], study.related[units]
    sizes = [groups[labels == each].count for each in range(len(study.target.classes))]
    return groups.count >= _LEAST_PEOPLE and min(sizes, default=_LEAST_PER_CLASS) >= _LEAST_PER_CLASS


def _complete(study: Study, train: np.ndarray) -> np.ndarray:
    """The training units whose confounds are all known or, if those are too few to answer from, all of them."""
    known = train[_known(study)[train]]
    return known if _enough(study, known) else train


@dataclass(frozen=True)
class _ConfoundsAlone:
    study: Study

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        study, confounds = self.study, self.study.confounds.copy()
        train = _complete(study, train)
        if "volumes" in confounds:  # A correlation's noise falls with the root of the length.
            confounds["volumes"] **= -0.5
        if "dead_regions" in confounds:  # One scan with a hundred would otherwise set the scale.
            confounds["dead_regions"] = np.log1p(confounds["dead_regions"])
        columns = Design.fit(confounds.iloc[train])(confounds)
        columns = columns if study.dead is None else np.hstack([columns, study.dead])
        features = FeatureSet.of(np.arange(len(columns)), columns).slim()
        return Probe(study, {"confounds": features}, regress=False).fit(train, labels)


@dataclass(frozen=True)
class _Stack:
    study: Study
    learners: Sequence[Learner]

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        fits = (each.fit(train, labels) for each in self.learners)
        return stacked(self.study, _complete(self.study, train), *fits)
