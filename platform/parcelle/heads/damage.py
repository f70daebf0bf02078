"""Keep dead regions and a scan's length from biasing its score.

A head's features are not linear in the Pearson matrix, so they depend on how noisy that is. Zeros in place of
connections move a score, and so does a shorter scan. Even the best estimate of the missing connections moves it,
because it is less noisy than real ones.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.matrix_functions import on_eigenvalues
from parcelle.corpus.connectomes import MIN_VOLUMES, Connectomes
from parcelle.heads.sites import MeanScan

MOST_FILLED = 0.3
"""The largest share of dead regions for which filling has been shown to work."""

_SHRINKAGE = 0.02
_PRIOR_PEOPLE = 10
"""A site's mean is drawn towards its cohort's, as if by this many more people."""


def most_masked(regions: int) -> int:
    """Up to this many dead regions are only masked, as they are in training."""
    return max(regions // 100, 1)


class RegionFiller:
    """Replaces each dead region by its regression on the live ones, plus noise like that of the scan's own."""

    def __init__(self, cohort_means: np.ndarray, site: MeanScan | None) -> None:
        """The regression is that of the `site`'s mean scan, and the nearest of the [cohorts, N, N] means."""
        means = pack(cohort_means).astype(float)
        mean = means[0]
        if site:
            own = site.connections
            nearest = means[np.nansum(np.square(means - own), axis=1).argmin()]
            mean = np.nan_to_num(own + (nearest - own) * _PRIOR_PEOPLE / (site.people + _PRIOR_PEOPLE))
        # A region that the site usually lacks was lacking in training too, and stays masked.
        self._usual = unpack(mean, 0).any(axis=1)
        self._mean = on_eigenvalues(unpack(mean), lambda values: np.maximum(values, 0) + _SHRINKAGE)

    def wanted(self, present: np.ndarray) -> np.ndarray:
        """Which scans to fill: [B, N] -> [B] bool."""
        return (self._usual & ~present).sum(axis=1) > most_masked(present.shape[1])

    def __call__(self, scans: Connectomes) -> list[Connectomes]:
        """Two filled versions of the scans, with opposite noise. The noise cancels in the mean of their scores."""
        filled = np.array([self._fill(*each) for each in zip(scans.triangles, scans.present, strict=True)])
        present = scans.present | self._usual
        pairs = present_pairs(present)
        return [replace(scans, triangles=filled[:, side] * pairs, present=present) for side in (0, 1)]

    def _fill(self, triangle: np.ndarray, alive: np.ndarray) -> np.ndarray:
        mean, dead, live = self._mean, ~alive, unpack(triangle.astype(float))[np.ix_(alive, alive)]
        whitener = np.linalg.inv(np.linalg.cholesky(mean[np.ix_(alive, alive)]))
        explained = mean[:, alive] @ whitener.T
        residual = mean[np.ix_(dead, dead)] - explained[dead] @ explained[dead].T
        # Part of a dead region's own variance is a random mix of the whitened live series. With this share, its chance
        # correlations with them are as large as theirs are with each other.
        whitened = whitener @ live @ whitener.T
        share = 1 - np.trace(whitened) ** 2 / (len(live) * np.vdot(whitened, whitened))
        # The seed is fixed, and NumPy never changes RandomState's numbers, so a scan always gets the same score.
        mix = np.random.RandomState(0).standard_normal((dead.sum(), alive.sum())) @ whitener
        noise = np.linalg.cholesky(residual) @ mix * np.sqrt(max(share, 0) / np.trace(whitened))
        versions = []
        for sign in (1, -1):
            weights = explained @ whitener
            weights[dead] += sign * noise
            whole = weights @ live @ weights.T
            whole[np.ix_(dead, dead)] += (1 - share) * residual
            spreads = np.sqrt(np.maximum(np.diagonal(whole), 1e-6))
            versions.append(pack(whole / np.outer(spreads, spreads)))
        return np.clip(versions, -1, 1).astype(np.float32)


def length_drift(scans: Connectomes, score: Callable[[Connectomes], np.ndarray]) -> np.ndarray | None:
    """[K]: the change of the scores for each unit of log length, or None if the scans have no series.

    On ABIDE the mean score is linear in the log of the volumes, from 35 to 300. The slope is taken between whole
    scans and their halves. A scan's noise cancels between its halves, so a few scans are enough.
    """
    rows, halves = [], []
    for row, series in enumerate(scans.series):
        if series is not None and len(series) >= 2 * MIN_VOLUMES:
            both = np.array_split(series, 2)
            if all((np.ptp(half, axis=0) > 0)[scans.present[row]].all() for half in both):
                rows.append(row)
                halves += both
    if not rows:
        return None
    cut = replace(Connectomes.from_series(scans.atlas, halves), tr=scans.tr[rows].repeat(2))
    return (score(scans.take(rows)).mean(axis=0) - score(cut).mean(axis=0)) / np.log(2)
