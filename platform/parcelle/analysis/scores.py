"""The predictions of an analysis, scored by the code that scores `finetune`. Here each scan is a unit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from parcelle.analysis.columns import PLAIN_RECIPE
from parcelle.corpus.selection import Selection
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.people.groups import groups_in
from parcelle.study.folds import Fold
from parcelle.study.study import Study
from parcelle.study.target import Target


def person_weights(people: pd.Series) -> np.ndarray:
    """Each scan's share of its person."""
    return 1 / people.map(people.value_counts()).to_numpy(float)


def score_in_folds(
    scans: pd.DataFrame, target: Target, labels: np.ndarray, methods: Sequence[Method], splitter: Any
) -> Scoreboard:
    """`scans` has each one's `person` and `_group`. The scikit-learn `splitter` must keep groups whole."""
    units = pd.DataFrame({"person": scans["person"].to_numpy(), "label": labels, "site": None})
    selection = Selection((), units.assign(_unit=units.index, atlas=""))
    study = Study(
        PLAIN_RECIPE,
        target,
        selection,
        units,
        groups_in(scans),
        groups_in(scans),
        units[[]],
        pd.DataFrame(),
        {},
    )
    splits = splitter.split(labels, labels, study.groups)
    return cross_validate(study, methods, [Fold(0, at, *split) for at, split in enumerate(splits)]).board


def by_person(board: Scoreboard, people: pd.Series) -> dict[str, float]:
    """Each method's AUC or R², and the `difference` of the first less the second, each with `_low` and `_high`.

    The folds are pooled, and each person counts once, however many scans they have.
    """
    board = board.weighted("auc" if board.target.classes else "r2", person_weights(people))
    everyone, (first, second, *_) = np.ones(len(people), dtype=bool), board.predictions
    found: dict[str, float] = {}
    for method in board.predictions:
        score = board.mean_among(everyone, method).estimate(board.metric)
        found |= _with_interval(method.name, score.value, score.low, score.high)
    gain = board.mean_among(everyone, first, second).comparison(board.metric)
    return found | _with_interval("difference", gain.difference, gain.low, gain.high)


def _with_interval(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def out_of_fold(board: Scoreboard, method: Method) -> np.ndarray:
    """[scans, K] scores, each from the fold that tested the scan."""
    (pooled,), (fold,) = board.pooled.predictions[method], board.pooled.folds
    return pooled.scores[fold.test.argsort()]
