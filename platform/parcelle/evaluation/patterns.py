"""The connections that drove a prediction: activation patterns (Haufe et al., 2014).

A model's weights also serve to cancel noise, so they would mislead. A pattern is each connection's covariance with
the model's score over a fold's training people, here scaled to a correlation. Training sets overlap, so
folds agree even on noise: only the test people can confirm a pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.matching import best_names
from parcelle.connectome.correlation import unpack
from parcelle.core.errors import ParcelleError, suggest
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.feature_sets import FeatureSet
from parcelle.readers.region_names import read_region_names
from parcelle.study.study import Study
from parcelle.study.target import Prediction

TOP_CONNECTIONS = 100
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Pattern:
    atlas: str
    towards: str
    """The class, or the measurement, that a positive value goes with."""
    matrix: np.ndarray
    regions: pd.DataFrame
    """Every region's name and strength, in the atlas's order."""
    same_sign: np.ndarray | None
    """For each connection, the share of folds in which it has the sign of their mean. None with one fold."""
    stability: float
    """The mean correlation between the patterns of two folds. NaN with one fold."""
    confirmed: float
    """The share of each fold's strongest connections that go the same way with its test people's labels."""


def region_names(study: Study, known: dict[str, Atlas]) -> dict[str, list[str]]:
    """Names from report.region_names, or else from the corpus, the model's `known` atlases or the geometry."""
    atlases, files = study.scans.atlases, study.recipe.report.region_names
    names = {}
    for name, atlas in atlases.items():
        labels = best_names(atlas.labels or known.get(name, atlas).labels, atlas)
        names[name] = [f"region {label}" if label.isdecimal() else label for label in labels]
    for name, file in files.items():
        if name not in atlases:
            raise ParcelleError(
                f"report.region_names: no scan in use is on atlas {name}.", suggest(name, atlases)
            )
        names[name] = read_region_names(Path(file), atlases[name])
    return names


def find_patterns(
    board: Scoreboard, fitted: Sequence[Prediction], atlas: str, space: FeatureSet, names: Sequence[str]
) -> list[Pattern]:
    """The model's pattern on the tangent features in `space`: one for each class if there are more than two.

    `fitted` has the scores of each fold's training units. A frozen model has none, so its test units are used.
    """
    target, patterns, checks = board.target, [], []
    towards = {1: target.classes[1]} if target.binary else dict(enumerate(target.classes or [target.name]))
    for fold, said in zip(board.folds, fitted or board.predictions["model"], strict=True):
        patterns.append(
            _correlations(space, fold.train if fitted else fold.test, said.margins[:, list(towards)])
        )
        if fitted:
            labels = target.indicators(board.labels[fold.test])
            checks.append(_correlations(space, fold.test, labels[:, list(towards)]))
    return [
        _describe(
            atlas, name, np.array([each[at] for each in patterns]), [each[at] for each in checks], names
        )
        for at, name in enumerate(towards.values())
    ]


def _correlations(space: FeatureSet, units: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The [K, E] correlations of `values` [units, K] with the connections, over the `units` that are on this atlas."""
    assert space.vectors is not None
    here = np.isin(units, space.units)
    if not here.any():
        return np.zeros((values.shape[1], space.vectors.shape[1]))
    vectors, rows = space.vectors, space.units.searchsorted(units[here])
    # The last column sums the features. The others have no mean, so the features need no centring.
    columns = np.column_stack([_unit_columns(values[here]), np.ones(len(rows))]).astype(vectors.dtype)
    products, squares = np.zeros((columns.shape[1], vectors.shape[1])), np.zeros(vectors.shape[1])
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = vectors[rows[start : start + _ROWS_AT_ONCE]]
        block -= vectors[rows[0]]  # So that a connection that does not vary is exactly zero.
        products += columns[start : start + _ROWS_AT_ONCE].T @ block
        squares += np.einsum("ne,ne->e", block, block)
    length = np.sqrt(np.maximum(squares - np.square(products[-1]) / len(rows), 0))
    return (products[:-1] / np.where(length > 1e-6, length, np.inf)).astype(vectors.dtype)


def _unit_columns(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-6, length, np.inf)


def _strength(pattern: np.ndarray) -> np.ndarray:
    """Each region's root mean square over its connections."""
    squares = unpack(np.square(pattern), diagonal=0)
    return np.sqrt(squares.sum(axis=1) / (len(squares) - 1))


def _confirmed(folds: np.ndarray, checks: Sequence[np.ndarray]) -> float:
    count, signs = min(max(folds.shape[1] // 100, 10), TOP_CONNECTIONS), []
    for pattern, check in zip(folds, checks, strict=False):
        strongest = np.argsort(-np.abs(pattern))[:count]
        signs += [sign > 0 for sign in pattern[strongest] * check[strongest] if sign]
    return float(np.mean(signs)) if signs else np.nan


def _describe(
    atlas: str, towards: str, folds: np.ndarray, checks: Sequence[np.ndarray], names: Sequence[str]
) -> Pattern:
    mean, labels = folds.mean(axis=0), np.array(names, dtype=object)
    ranks = np.array([(-_strength(each)).argsort().argsort() for each in folds])
    regions = pd.DataFrame(
        {
            "region": labels,
            "strength": _strength(mean),
            "folds_in_top_tenth": (ranks < max(len(names) // 10, 3)).mean(axis=0),
        }
    )
    same_sign = (np.sign(folds) == np.sign(mean)).mean(axis=0) if len(folds) > 1 else None
    if len(folds) == 1:
        regions = regions.iloc[:, :-1]
    apart = np.tri(len(folds), k=-1, dtype=bool)
    standard = _unit_columns(folds.T)
    stability = float((standard.T @ standard)[apart].mean()) if apart.any() else np.nan
    return Pattern(
        atlas, towards, unpack(mean, diagonal=0), regions, same_sign, stability, _confirmed(folds, checks)
    )
