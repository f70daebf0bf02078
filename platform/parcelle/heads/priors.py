"""Use the heads that a model brings from other cohorts as features, and weigh them against a fit on local labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parcelle.corpus.columns import matrix_kinds
from parcelle.corpus.selection import Selection
from parcelle.heads.calibration import Mix, Validity, relative
from parcelle.heads.feature_sets import FeatureSet, Prior, tangent_features
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.linear_score import EMBEDDING, TANGENT, LinearScore, Score, side_by_side
from parcelle.study.study import Study
from parcelle.study.target import Target

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

_KEPT = np.linspace(0, 1.2, 25)
"""The shares of its training cohort's correlation that a matching head may keep here."""
_USELESS, _USELESS_IF_UNTRIED = 0.25, 0.9
"""The chance that it keeps none. The second applies at other ages, in other tasks, or in a far narrower range."""
_USUAL_AGES = 2
"""A head has been tried on the ages within this many standard deviations of its training people's mean."""
_NARROW = 0.5
"""Telling apart people who differ by less than this share of its training people's spread is a new task."""
_POSSIBLE = np.linspace(-1, 1, 101)
_OTHER_CHANCES = 0.8 * (_POSSIBLE == 0) + 0.2 * np.exp(-0.5 * (_POSSIBLE / 0.15) ** 2) / 18.8
"""A head for another label most likely tells nothing of this one, and otherwise a little, either way."""
_LOCAL_R, _FEW = 0.15, 20
"""The correlation that ridge usually reaches with `_FEW` people. It grows with the root of their number."""
_WEAK = 0.2
"""A head's correlation below this counts for less than its size, since weak heads can even reverse elsewhere."""


@dataclass(frozen=True)
class Priors:
    """The heads of a model that can serve a study."""

    backbone: "Backbone | None"
    target: Target
    matching: Head | None
    """The head for the study's own label, which counts most."""
    others: tuple[Head, ...]
    untried: np.ndarray | None = None
    """For each unit, whether the matching head has never been shown to work on such people or such scans."""

    @classmethod
    def of(cls, backbone: "Backbone | None", heads: Iterable[Head], study: Study) -> "Priors | None":
        """Those of `heads` that can score some of the study's scans, or None if none can."""
        usable = [head for head in heads if any(head.on(name, backbone) for name in study.scans.atlases)]
        usable = [head for head in usable if (matrix_kinds(study.scans.scans) == head.matrix_kind).all()]
        matching = [head for head in usable if head.target.may_be(study.target)]
        matching.sort(key=lambda head: head.target.same_as(study.target))
        # A network that trains changes its embeddings, on which the other heads' outputs depend.
        others = [
            head for head in usable if not head.target.may_be(study.target) and study.recipe.mode == "probe"
        ]
        if not study.recipe.prior or not (matching or others):
            return None
        head = matching[-1] if matching else None
        return cls(backbone, study.target, head, tuple(others), _untried(head, study) if head else None)

    @property
    def mix(self) -> Mix | None:
        """The matching head's own mix of tangent ridge and network."""
        return next((own.mix for own in self.matching.atlases.values()), None) if self.matching else None

    def start(self, atlas: str) -> LinearScore | None:
        """The matching head's score of embeddings."""
        own = self._own(atlas)
        return self.ordered(own.network.part(EMBEDDING)) if own and own.network else None

    def for_network(self, atlas: str, embeddings: FeatureSet) -> FeatureSet:
        """The `embeddings`, with the heads' scores of them as their prior."""
        start = self.start(atlas)
        if not (columns := [*([start] if start else []), *self._other_columns(atlas)]):
            return embeddings
        rule, validity = side_by_side(columns), self.matching.validity if self.matching and start else None
        return replace(embeddings, prior=Prior(embeddings.scored(rule), validity, rule, self.untried))

    def for_linear(
        self, scans: Selection, embeddings: FeatureSet | None
    ) -> tuple[Prior | None, FeatureSet | None]:
        """The prior for tangent ridge on one atlas and, if the matching head has a ridge there, features in its space.

        A network that trains has no fixed `embeddings`, so then only the head's ridge is carried over.
        """
        (atlas,) = scans.atlases
        own = self._own(atlas)
        if not (own and own.linear and own.reference is not None and self.matching):
            return self.for_network(atlas, embeddings).prior if embeddings else None, None
        tangent = tangent_features(scans, own.atlas, own.reference)
        if embeddings is None:
            rule = self.ordered(own.linear.part(TANGENT))
            return Prior(tangent.scored(rule), self.matching.validity, rule, self.untried), tangent
        rule = side_by_side([self.ordered(own.rule.part(TANGENT, EMBEDDING)), *self._other_columns(atlas)])
        scores = sum(each.scored(rule) for each in (tangent, embeddings) if each.input in rule.weights)
        return Prior(np.asarray(scores), self.matching.validity, rule, self.untried), tangent

    def ordered(self, scores: Score) -> Score:
        """The matching head's scores, with its classes in the study's order."""
        assert self.matching
        theirs = [name.casefold() for name in self.matching.target.classes]
        order = [theirs.index(name.casefold()) for name in self.target.classes]
        return scores @ relative(np.eye(len(order))[:, order]) if order else scores

    def _own(self, atlas: str) -> AtlasHead | None:
        return self.matching.on(atlas, self.backbone) if self.matching else None

    def _other_columns(self, atlas: str) -> list[LinearScore]:
        """The other heads' scores of embeddings. K classes have only K − 1 independent ones."""
        columns = []
        for head in self.others:
            if (own := head.on(atlas, self.backbone)) and own.network:
                score, classes = own.network.part(EMBEDDING), len(head.target.classes)
                columns.append(score @ relative(np.eye(classes))[:, 1:] if classes else score)
        return columns


def _untried(head: Head, study: Study) -> np.ndarray:
    """What a head did not record, or the scans do not say, is not held against it."""
    unlike = pd.Series(head.evidence is not None and not head.evidence.beats_chance, study.scans.scans.index)
    if age := head.training.get("age"):
        unlike |= (study.ages - age["mean"]).abs() > _USUAL_AGES * age["sd"]
    if tasks := head.training.get("tasks"):
        unlike |= ~study.tasks.isin(tasks)
    return unlike.groupby(study.scans.scans["_unit"]).mean().to_numpy() > 0.5


def prior_weights(
    target: Target,
    labels: np.ndarray,
    local: np.ndarray,
    heads: np.ndarray,
    validity: Validity | None,
    people: int,
    untried: bool = False,
) -> tuple[float, np.ndarray]:
    """A weight for the ridge's [n, K] held-out scores, and [C, K] for the `heads`' centred [n, C] scores.

    Each is weighted by the correlation with the label to expect of it. A head's record in its training cohort gives
    the prior, and the local labels update that by Bayes' rule. Twenty labels can hardly tell a good head from a
    useless one, so the prior matters, and hundreds overrule it.

    With a `validity`, the first K columns are those of a head for the same label. If it is `untried` on people or
    scans like these, it most likely tells nothing here, and has to earn its weight from the local labels.
    """
    weights = np.zeros((heads.shape[1], target.outputs))
    if not weights.size:
        return 1.0, weights
    wanted, local = _unit(target.centred(target.indicators(labels))), target.centred(local)
    usual = np.exp(-np.abs(_POSSIBLE) / (_LOCAL_R * np.sqrt(people / _FEW))) * (_POSSIBLE >= 0)
    # Held-out people train for each other, which doubles the variance of their correlation.
    own = _posterior_r(local, wanted, people / 2, _POSSIBLE, usual)
    matching = target.outputs if validity else 0
    if validity:
        scores = heads[:, :matching]
        narrow = labels.std() < _NARROW * (validity.label_spread or 0)
        useless = _USELESS_IF_UNTRIED if untried or narrow else _USELESS
        chances = np.where(_KEPT > 0, (1 - useless) / (len(_KEPT) - 1), useless)
        theirs = _discounted(
            _posterior_r(scores, wanted, people, _KEPT * validity.r_among(target, labels), chances)
        )
        alike = np.clip(np.vdot(_unit(local), _unit(scores)) * people / (people + _FEW), 0, 0.9)
        own, theirs = np.array([max(own - alike * theirs, 0.02), max(theirs - alike * own, 0)]) / (
            1 - alike**2
        )
        np.fill_diagonal(weights, theirs / _size(scores))
    rest = wanted - own * _unit(local) - heads @ weights
    for column, output in np.ndindex(len(weights) - matching, target.outputs):
        scores, left = heads[:, matching + column], rest[:, output]
        r = _discounted(_posterior_r(scores, left, people, _POSSIBLE, _OTHER_CHANCES))
        weights[matching + column, output] = r * _size(left) / _size(scores)
    return own / _size(local), weights


def _posterior_r(
    scores: np.ndarray, wanted: np.ndarray, people: float, possible: np.ndarray, chances: np.ndarray
) -> float:
    """The posterior mean of the correlation of `scores` and `wanted`, among `possible` ones with prior `chances`."""
    misfit = people * np.square(np.vdot(_unit(scores), _unit(wanted)) - possible) / 2
    misfit[chances == 0] = np.inf
    posterior = chances * np.exp(misfit.min() - misfit)
    return float(posterior @ possible / posterior.sum())


def _discounted(r: float) -> float:
    return r * min(abs(r) / _WEAK, 1)


def _size(values: np.ndarray) -> float:
    return max(float(np.linalg.norm(values)), 1e-9)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / _size(values)
