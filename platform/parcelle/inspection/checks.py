"""What is wrong with a set of scans: dead regions, short scans, outliers, and labels that follow sites."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, random_table

from parcelle.atlases.fit import measure_fit
from parcelle.connectome.correlation import pack, present_pairs
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection

SHORT_VOLUMES = 100
OUTLIER_DEVIATIONS = 4.0
CONFOUNDED_V = 0.3

_FEWEST_FOR_OUTLIERS = 10
_SHUFFLES = 2_000


@dataclass(frozen=True)
class Confounding:
    counts: pd.DataFrame
    """People by site and label."""
    cramers_v: float
    p_value: float
    accuracy_from_site: float
    """The accuracy of giving everyone their site's commonest label."""
    accuracy_of_majority: float

    @property
    def is_strong(self) -> bool:
        return self.cramers_v >= CONFOUNDED_V and self.p_value < 0.05


def confounding(sites: pd.Series, labels: pd.Series) -> Confounding | None:
    """How far people's labels go with their sites. None unless there are two or more of each."""
    counts = pd.crosstab(sites, labels)
    if min(counts.shape, default=0) < 2:
        return None
    observed = counts.to_numpy()
    statistic, _, _, expected = chi2_contingency(observed, correction=False)
    # Small sites break the chi-squared approximation, so tables with the same margins are drawn instead.
    tables = random_table(observed.sum(axis=1), observed.sum(axis=0), seed=0)
    exceeded = sum(
        ((tables.rvs() - expected) ** 2 / expected).sum() >= statistic - 1e-9 for _ in range(_SHUFFLES)
    )
    total = observed.sum()
    return Confounding(
        counts,
        cramers_v=float(np.sqrt(statistic / total / (min(observed.shape) - 1))),
        p_value=float((exceeded + 1) / (_SHUFFLES + 1)),
        accuracy_from_site=float(observed.max(axis=1).sum() / total),
        accuracy_of_majority=float(observed.sum(axis=0).max() / total),
    )


def measure(scans: Selection) -> tuple[pd.DataFrame, np.ndarray]:
    """For scans on one atlas: each one's measures, and for each region, how many scans have no signal in it.

    `typicality` is the correlation of a scan's connections with their means, and `mean_r` is their own mean.
    `fit` and `misfit` say how it fits the atlas's geometry, if there is one.
    """
    (atlas,) = scans.atlases.values()
    typical = pack(mean_connectome(scans))

    def compare(block: Selection) -> tuple[pd.DataFrame, np.ndarray]:
        read, rows = block.read().aligned_to(atlas), []
        for triangle, present in zip(read.triangles, read.present, strict=True):
            alive = slice(None) if present.all() else present_pairs(present)
            with np.errstate(invalid="ignore", divide="ignore"):
                rows.append(
                    (np.corrcoef(triangle[alive], typical[alive])[0, 1], float(triangle[alive].mean()))
                )
        fit, misfit = (
            measure_fit(atlas.geometry, read.triangles, read.present) if atlas.geometry else (np.nan, False)
        )
        table = pd.DataFrame(rows, block.scans.index, ["typicality", "mean_r"])
        return table.assign(fit=fit, misfit=misfit), (~read.present).sum(axis=0)

    tables, dead = zip(*(result for _, result in scans.map("Quality", compare)), strict=True)
    measures = pd.concat(tables)
    scores = _deviations(np.arctanh(measures[["typicality", "mean_r"]].clip(-0.9999, 0.9999)))
    reasons = {
        "unlike the others": scores["typicality"] < -OUTLIER_DEVIATIONS,
        "unusually high mean r": scores["mean_r"] > OUTLIER_DEVIATIONS,
    }
    outlier = np.select(list(reasons.values()), list(reasons), "")
    return measures.assign(outlier=outlier if len(measures) >= _FEWEST_FOR_OUTLIERS else ""), np.sum(
        dead, axis=0
    )


def _deviations(values: pd.DataFrame) -> pd.DataFrame:
    """Standard deviations from the median, estimated so that the outliers themselves don't widen them."""
    centred = values - values.median()
    # With the global signal removed every mean r is nearly zero, and a difference of 0.01 means nothing.
    return centred / (1.4826 * centred.abs().median()).clip(lower=0.02)
