"""Whether a model beats chance: one permutation test, and the smallest score that it could have shown.

The test correlates the labels with held-out scores, within sites, for the real labels and for shuffles of them. It
does so for each part of the model (tangent ridge, the network, a carried head), and the best part counts, under
every shuffle too (Nichols and Holmes, 2002).

Ridge is linear in its labels, so refitting it on all shuffles, with each group of people left out in turn, is one
matrix product. That uses no folds, so the answer depends neither on their number nor on their repeats. A part that
cannot be refitted so cheaply keeps its scores from the first repeat, and its variance is doubled: every pair of
people counts twice, once with each of them in training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.evaluation.methods import Which
from parcelle.evaluation.scoreboard import LEVEL, POWER, Scoreboard
from parcelle.heads.method import Fit
from parcelle.heads.ridge import MOST_EXACT
from parcelle.people.groups import Groups, shuffled_labels
from parcelle.study.study import Study
from parcelle.study.target import Target

FEWEST_SHUFFLES = 2_000
TESTED_PENALTIES = (10.0, 0.1)
"""A strong penalty is best for a weak and widespread effect, and a light one finds what large signals would drown."""
MULTIPLES = (1, 2, 4)
"""The sizes of cohort, as multiples of this one, for which the smallest detectable score is given."""
_LABELS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class AgainstChance:
    metric: str
    value: float
    low: float
    high: float
    chance: float
    p: float
    """One-sided. NaN if no shuffle can change the labels, as when each site has one class."""
    beats: bool
    """Whether p is 0.05 or less, and `value` is above `chance`."""
    shuffles: int
    within: str | None
    """What the labels were shuffled within: "sites", "scanners", both, "people", or None for the whole cohort."""
    refitted: bool
    """Whether ridge was refitted for each shuffle."""
    doubled: bool
    """Whether a part kept its cross-validated scores, with their variance doubled."""
    smallest_detectable: dict[int, float]
    """By the number of people: the true score that the test would find with probability `POWER`. NaN if none would."""


@dataclass(frozen=True)
class _Part:
    """A part of the model. It has either a `smoother` or fixed `scores`."""

    smoother: np.ndarray | None = None
    """[units, units]: times any labels, it gives the held-out scores of a fit on those labels."""
    scores: np.ndarray | None = None
    """[units, C]."""
    inflation: float = 1.0
    """How much more its correlation varies by chance than shuffles show."""


def chance_level(board: Scoreboard, metric: str) -> float:
    """What guessing scores. MAE has no such level."""
    if metric != "balanced_accuracy":
        return {"auc": 0.5, "r": 0.0}.get(metric, np.nan)
    # A fold that lacks some classes, as a site may, is easier to guess.
    present = [len(np.unique(board.labels[fold.test])) for fold in board.folds]
    return float(np.mean([1 / count for count in present if count > 1] or np.nan))


def against_chance(study: Study, board: Scoreboard, fit: Fit | None = None) -> AgainstChance:
    """Test the board's model. `fit` is that model fitted on all the units, if it was trained on them."""
    target, metric = study.target, board.metric if study.target.classes else "r"
    parts = _parts(study, board, fit)
    doubled = any(part.inflation > 1 for part in parts)
    shuffler = _Shuffler.of(study, _first_repeat(board) if doubled else None)
    count = max(study.recipe.report.permutations, FEWEST_SHUFFLES)
    truth = _Part(scores=_contrasts(target, study.labels))
    found = [
        _correlations([*parts, truth], target, labels, shuffler) for labels in shuffler.labellings(count)
    ]
    r, unchanged = np.split(np.hstack(found), [-1])
    spreads = r.std(axis=1) * [part.inflation for part in parts]
    score, chance, p = board.estimate("model", metric), chance_level(board, metric), np.nan
    detectable = dict.fromkeys((study.people * each for each in MULTIPLES), np.nan)
    if (varied := spreads > 1e-6).any():
        z = (r - r.mean(axis=1, keepdims=True))[varied] / spreads[varied, None]
        shuffled = (z * np.array([part.inflation for part in parts])[varied, None])[:, 1:].max(axis=0)
        p = float(1 + (shuffled >= z[:, 0].max() - 1e-4).sum()) / (1 + count)
        needed = (np.quantile(shuffled, LEVEL) + scipy.special.ndtri(POWER)) * spreads[varied][0]
        # A group that has no like to exchange with keeps its labels, so its part of an effect is no evidence.
        needed /= 1 - unchanged.mean()
        spread = float(np.square(shuffler.centred(_contrasts(target, study.labels))).sum(axis=1).mean())
        detectable = {
            study.people * each: _score_at(needed / np.sqrt(each), metric, target.outputs, spread)
            for each in MULTIPLES
        }
    return AgainstChance(
        metric,
        score.value,
        score.low,
        score.high,
        chance,
        p,
        bool(p <= 1 - LEVEL and score.value > chance),
        count,
        shuffler.within,
        any(part.smoother is not None for part in parts),
        doubled,
        detectable,
    )


def _parts(study: Study, board: Scoreboard, fit: Fit | None) -> list[_Part]:
    # The user's own folds, or sites, may keep apart people whom leaving out one group at a time would not.
    if not (fit and fit.ridges and study.recipe.folds.random and len(study.units) <= MOST_EXACT):
        return [_as_tested(board, "model")]
    parts = [_Part(smoother=ridge.smoother(penalty)) for ridge in fit.ridges for penalty in TESTED_PENALTIES]
    if fit.network and not fit.network.ridges:
        parts.append(_as_tested(board, "network"))
    carried = [scores for ridge in fit.ridges if (scores := ridge.carried()) is not None]
    return parts + [_Part(scores=_in_contrasts(study.target, scores)) for scores in carried[:1]]


def _as_tested(board: Scoreboard, method: Which) -> _Part:
    """The method's scores in the first repeat. Each fold has its own calibration, so each is standardised."""
    scores = np.zeros((len(board.labels), board.target.outputs))
    for fold, said in zip(board.folds, board.predictions[method], strict=True):
        if fold.repeat == board.folds[0].repeat:
            centred = board.target.centred(said.scores)
            scores[fold.test] = centred / max(centred.std(), 1e-12)
    trained = len(board.folds[0].train) > 0
    return _Part(scores=_in_contrasts(board.target, scores), inflation=np.sqrt(2) if trained else 1)


def _first_repeat(board: Scoreboard) -> np.ndarray:
    """Each unit's fold."""
    places = np.zeros(len(board.labels), int)
    for place, fold in enumerate(board.folds):
        if fold.repeat == board.folds[0].repeat:
            places[fold.test] = place
    return places


@dataclass(frozen=True)
class _Shuffler:
    """Exchanges labels within strata, so that a difference between strata is no evidence."""

    study: Study
    strata: np.ndarray
    within: str | None

    @classmethod
    def of(cls, study: Study, folds: np.ndarray | None) -> "_Shuffler":
        """Where people go through the classes themselves, as with tasks, each person is a stratum."""
        units = study.units
        if study.target.classes and (units.groupby("person")["label"].nunique() > 1).mean() > 0.5:
            return cls(study, pd.factorize(units["person"])[0], "people")
        keys = study.confounds.filter(["site", *study.scanners]).assign(fold=0 if folds is None else folds)
        strata = keys.groupby(list(keys), dropna=False).ngroup().to_numpy()
        within = ["sites"] * ("site" in keys) + ["scanners"] * bool(study.scanners)
        return cls(study, strata, " and ".join(within) or None)

    def labellings(self, count: int) -> Iterator[np.ndarray]:
        """The real labels and then `count` shuffles, as [some, units] at a time."""
        study, random = self.study, np.random.default_rng(self.study.recipe.seed)
        groups = np.arange(len(self.strata)).view(Groups) if self.within == "people" else study.groups
        step = max(_LABELS_AT_ONCE // (len(self.strata) * study.target.outputs), 1)
        yield study.labels[None]
        for start in range(0, count, step):
            yield shuffled_labels(study.labels, groups, self.strata, min(step, count - start), random)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """[units, ...] less each stratum's mean."""
        sizes, units = np.bincount(self.strata), np.arange(len(self.strata))
        averages = scipy.sparse.csr_array(
            ((1 / sizes[self.strata]).astype(values.dtype), (self.strata, units))
        )
        return values - (averages @ values.reshape(len(units), -1))[self.strata].reshape(values.shape)


def _correlations(
    parts: Sequence[_Part], target: Target, labellings: np.ndarray, shuffler: _Shuffler
) -> np.ndarray:
    """Each part's correlation with each of [L, units] labellings: -> [parts, L]."""
    wanted = shuffler.centred(_contrasts(target, labellings.T)).astype(np.float32)
    found = []
    for part in parts:
        if part.scores is None:
            assert part.smoother is not None
            said = (part.smoother @ wanted.reshape(len(wanted), -1)).reshape(wanted.shape)
        else:
            said = part.scores[:, None].astype(np.float32)
        said = shuffler.centred(said)
        products = [
            np.einsum("nlc,nlc->l", a, b) for a, b in ((said, wanted), (said, said), (wanted, wanted))
        ]
        found.append(products[0] / np.sqrt(products[1] * products[2]).clip(1e-6))
    return np.array(found, float)


def _contrasts(target: Target, labels: np.ndarray) -> np.ndarray:
    """Labels [...] as [..., C]: a measurement in standard deviations, or K classes in their K − 1 dimensions."""
    if target.classes:
        return scipy.linalg.helmert(target.outputs).T.astype(np.float32)[labels]
    return ((labels - labels.mean()) / labels.std())[..., None]


def _in_contrasts(target: Target, scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.mean(axis=0)
    return scores @ scipy.linalg.helmert(target.outputs).T if target.classes else scores


def _score_at(r: float, metric: str, classes: int, spread: float) -> float:
    """The score that goes with a correlation, if each class's scores are normal and the classes are equally far apart.

    `spread` is the variance of the labels' contrasts.
    """
    if r >= 1:
        return np.nan
    if metric == "r":
        return float(r)
    lead = r / np.sqrt(1 - r**2) * np.sqrt((classes - 1) / spread)  # Of the true class, in units of noise.
    if metric == "auc":
        return float(scipy.special.ndtr(lead * np.sqrt(classes / (classes - 1) / 2)))
    noise = scipy.special.ndtri((np.arange(1_000) + 0.5) / 1_000)
    return float(np.mean(scipy.special.ndtr(noise + lead) ** (classes - 1)))
