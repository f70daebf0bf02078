"""The membership test: how well a statistic tells training people from people who were held out.

Each `trace_` function makes such a statistic for one kind of stored array. It scores a scan by how much better the
array suits that scan than a reference group of other held-out people would explain.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from parcelle.atlases.geometry import soft_polar_factor
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.matrix_functions import TangentSpace, on_eigenvalues

LIMIT = 0.65
"""The AUC above which a part of a model counts as patient data."""
ENOUGH_PEOPLE = 20
"""A pass needs this many training people, and as many held-out ones. With fewer,
the standard error is over 0.065, so a low AUC shows nothing."""
FEWEST_PEOPLE = 4
WEIGHTS = "weights"
_RULED_OUT = 0.8
"""A pass with `ENOUGH_PEOPLE` rules out a true AUC of this much. Weights pass with fewer people if they do too."""
_FOLDS = 10
_ONE_IN_TWENTY, _ONE_IN_A_HUNDRED = 1.645, 2.33
"""The z-scores of a one-sided p of 0.05 and 0.01."""

Statistic = Callable[[np.ndarray], np.ndarray]
"""From a mask of the scans that may serve as a reference, to every scan's score. Members should score higher."""


def membership_auc(statistic: Statistic, member: np.ndarray) -> float:
    """The chance that a member outscores a held-out person, where other held-out people are the reference."""
    outsiders, wins = np.flatnonzero(~member), 0.0
    # Scans may be sorted by site, and a reference that lacked the tested people's site would blur the test.
    for tested in (outsiders[fold::_FOLDS] for fold in range(min(_FOLDS, len(outsiders)))):
        reference = ~member
        reference[tested] = False
        scores = statistic(reference)
        wins += np.sum(1 + np.sign(scores[member, None] - scores[tested])) / 2
    return float(wins / member.sum() / len(outsiders))


@dataclass(frozen=True)
class Membership:
    """The result of the test for one stored part of a model, on one atlas."""

    part: str
    atlas: str
    auc: float | None = None
    """None if it could not be measured."""
    members: int = 0
    held_out: int = 0

    @property
    def verdict(self) -> Literal["passed", "failed", "unknown"]:
        if self.auc is None:
            return "unknown"
        if min(self.members, self.held_out) >= ENOUGH_PEOPLE:
            return "passed" if self.auc <= LIMIT else "failed"
        by_chance = ((self.members + self.held_out + 1) / (12 * self.members * self.held_out)) ** 0.5
        if self.part == WEIGHTS and self.auc <= min(LIMIT, _RULED_OUT - _ONE_IN_TWENTY * by_chance):
            return "passed"
        return "failed" if self.auc > 0.5 + _ONE_IN_A_HUNDRED * by_chance else "unknown"

    def __str__(self) -> str:
        subject = f"{self.part} on {self.atlas}"
        if self.verdict != "unknown":
            return f"{subject}: AUC {self.auc:.2f}, from {self.members} training and {self.held_out} held-out people"
        if not self.members:
            return (
                f"{subject}: unknown, since the training corpora are not at hand or there is no test for it"
            )
        return (
            f"{subject}: unknown, since the test needs {ENOUGH_PEOPLE} people on each side, and had {self.members} "
            f"training and {self.held_out} held-out people"
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"verdict": self.verdict}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> "Membership":
        return cls(**{key: each for key, each in value.items() if key != "verdict"})


def worst_test(tests: Iterable[Membership]) -> Membership | None:
    """The failed test with the highest AUC, or else an unknown one. None if all passed."""
    against = (test for test in tests if test.verdict != "passed")
    return max(against, key=lambda test: (test.verdict == "failed", test.auc or 0), default=None)


_RIDGE = 0.1
_SHRINKAGE = 0.1


def trace_mean(departures: np.ndarray, views: np.ndarray | None = None) -> Statistic:
    """The cosine between a scan and the stored mean, both less the reference's mean.

    `departures` [B, D] are the scans less the stored mean. `views` [B, D] are the same scans in features whose
    noise is more even.
    """
    views = departures if views is None else views

    def statistic(reference: np.ndarray) -> np.ndarray:
        centre = departures[reference].mean(axis=0)
        pull = _ridge_residuals(-centre[None], departures[reference] - centre)[0]
        own = views - views[reference].mean(axis=0)
        return own @ pull / _lengths(own)

    return statistic


def trace_axes(departures: np.ndarray, axes: np.ndarray) -> Statistic:
    """How much more of a scan the stored `axes` [K, D] explain than the reference's scans do."""
    left = _lengths(_ridge_residuals(departures, axes))

    def statistic(reference: np.ndarray) -> np.ndarray:
        own = departures - departures[reference].mean(axis=0)
        return _lengths(_ridge_residuals(own, own[reference])) / left

    return statistic


def trace_copies(scans: np.ndarray, generated: np.ndarray) -> Statistic:
    """How much nearer a scan is to a generated one than to one of the reference."""
    nearest, between = _distances(scans, generated).min(axis=1), _distances(scans, scans)
    return lambda reference: between[:, reference].min(axis=1) / nearest


def trace_alignment(agreements: np.ndarray, projection: np.ndarray) -> Statistic:
    """How much better the stored projection suits a person's two views than one aligned on the reference.

    `agreements` [B, 256, N] are the people's terms in the sum whose polar factor is the projection.
    """
    terms = agreements.reshape(len(agreements), -1)
    terms = terms / _lengths(terms)[:, None]
    return lambda reference: (
        terms @ (projection - soft_polar_factor(agreements[reference].sum(axis=0))).ravel()
    )


@dataclass(frozen=True)
class AboutMean:
    """Scans' departures from a stored mean matrix, whitened by it so that all connections have similar noise."""

    mean: np.ndarray
    """[N, N]"""
    triangles: np.ndarray
    present: np.ndarray

    def whiten(self, differences: np.ndarray) -> np.ndarray:
        whitener = on_eigenvalues(self.mean, lambda values: (values.clip(0) + _SHRINKAGE) ** -0.5).astype(
            "f4"
        )
        return pack(whitener @ unpack(differences.astype("f4"), diagonal=0) @ whitener)

    @cached_property
    def departures(self) -> np.ndarray:
        return self.whiten((self.triangles - pack(self.mean)) * present_pairs(self.present))

    def trace_mean(self, departures: np.ndarray | None = None) -> Statistic:
        """`departures` stand in for the scans' own, where the stored mean differs from person to person."""
        departures = self.departures if departures is None else departures
        return trace_mean(departures, TangentSpace(self.mean, _SHRINKAGE)(self.triangles, self.present))

    def trace_axes(self, axes: np.ndarray) -> Statistic:
        return trace_axes(self.departures, self.whiten(axes))

    def trace_copies(self, generated: np.ndarray) -> Statistic:
        return trace_copies(self.departures, self.whiten(generated - pack(self.mean)))


def _ridge_residuals(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The residuals of `vectors` after ridge regression on `rows`."""
    gram = (rows @ rows.T).astype(float)
    gram += np.eye(len(rows)) * (_RIDGE * gram.diagonal().mean() + 1e-12)
    return vectors - np.linalg.solve(gram, rows @ vectors.T).T.astype(rows.dtype) @ rows


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("bd,bd->b", vectors, vectors)).clip(1e-12)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = _lengths(points)[:, None] ** 2 - 2 * points @ others.T + _lengths(others) ** 2
    return np.sqrt(squares.clip(1e-12))
