"""The connections that drove a prediction: activation patterns (Haufe et al., 2014).

Weights also serve to cancel noise, so they are not read. A pattern is each connection's covariance with
the model's score, here scaled to a correlation. It is taken over test people: training sets overlap, and
would agree with each other even on noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.connectome.correlation import unpack
from parcelle.data.atlas import Atlas
from parcelle.errors import ParcelleError, suggest
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.evaluation.spaces import Space
from parcelle.evaluation.study import Study

TOP_CONNECTIONS = 100
_LEAST_UNITS = 4


@dataclass(frozen=True)
class Pattern:
    atlas: str
    towards: str
    """The class, or the measurement, that a positive value goes with."""
    matrix: np.ndarray
    regions: pd.DataFrame
    """Every region, strongest first."""
    connections: pd.DataFrame
    stability: float
    """The mean correlation between the patterns of two folds that share no test people. NaN with one fold."""


def region_names(study: Study, known: dict[str, Atlas]) -> dict[str, list[str]]:
    """Names from report.region_names, or else from the corpus, or else from the model's `known` atlases."""
    atlases, files = study.scans.atlases, study.recipe.report.region_names
    names = {}
    for name, atlas in atlases.items():
        labels = atlas.labels or known.get(name, atlas).labels or range(1, atlas.regions + 1)
        names[name] = [f"region {label}" if str(label).isdecimal() else str(label) for label in labels]
    for name, file in files.items():
        if name not in atlases:
            raise ParcelleError(
                f"report.region_names: no scan in use is on atlas {name}. {suggest(name, atlases)}"
            )
        lines = Path(file).read_text("utf-8-sig", errors="replace").splitlines()
        names[name] = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        if len(names[name]) != atlases[name].regions:
            raise ParcelleError(
                f"{file} has {len(names[name])} names, but atlas {name} has {atlases[name].regions} regions. "
                "Give one name a line, in the atlas's order, with no header."
            )
    return names


def find_patterns(board: Scoreboard, atlas: str, space: Space, names: Sequence[str]) -> list[Pattern]:
    """The model's pattern on the tangent features in `space`: one for each class if there are more than two."""
    assert space.vectors is not None
    target, correlations, sizes, repeats = board.target, [], [], []
    towards = {1: target.classes[1]} if target.binary else dict(enumerate(target.classes or [target.name]))
    for fold, said in zip(board.folds, board.predictions["model"], strict=True):
        here = np.isin(fold.test, space.units)
        if here.sum() >= _LEAST_UNITS:
            features = _unit_columns(space.vectors[space.units.searchsorted(fold.test[here])])
            scores = _unit_columns(said.margins[here][:, list(towards)]).astype(features.dtype)
            correlations.append(scores.T @ features)
            sizes.append(here.sum() - 1)
            repeats.append(fold.repeat)
    if not correlations:
        return []
    return [
        _describe(atlas, name, np.array([each[at] for each in correlations]), sizes, np.array(repeats), names)
        for at, name in enumerate(towards.values())
    ]


def _unit_columns(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-6, length, np.inf)


def _strength(pattern: np.ndarray) -> np.ndarray:
    """Each region's root mean square over its connections."""
    squares = unpack(np.square(pattern), diagonal=0)
    return np.sqrt(squares.sum(axis=1) / (len(squares) - 1))


def _describe(
    atlas: str, towards: str, folds: np.ndarray, sizes: list[int], repeats: np.ndarray, names: Sequence[str]
) -> Pattern:
    mean, labels = np.average(folds, axis=0, weights=sizes), np.array(names, dtype=object)
    ranks = np.array([(-_strength(each)).argsort().argsort() for each in folds])
    regions = pd.DataFrame(
        {
            "region": labels,
            "strength": _strength(mean),
            "folds_in_top_tenth": (ranks < max(len(names) // 10, 3)).mean(axis=0),
        }
    )
    top = np.argsort(-np.abs(mean))[:TOP_CONNECTIONS]
    first, second = (ends[top] for ends in np.triu_indices(len(names), k=1))
    connections = pd.DataFrame(
        {
            "region": labels[first],
            "other_region": labels[second],
            "correlation": mean[top],
            "folds_with_same_sign": (np.sign(folds[:, top]) == np.sign(mean[top])).mean(axis=0),
        }
    )
    if len(folds) == 1:
        regions, connections = regions.iloc[:, :-1], connections.iloc[:, :-1]
    apart = np.triu(repeats[:, None] == repeats, k=1)
    standard = _unit_columns(folds.T)
    stability = float((standard.T @ standard)[apart].mean()) if apart.any() else np.nan
    regions = regions.sort_values("strength", ascending=False, ignore_index=True)
    return Pattern(atlas, towards, unpack(mean, diagonal=0), regions, connections, stability)
