"""How far head motion shows in the connections (QC-FC), and whether it differs between classes.

Everything is measured within sites, since sites differ both in their scanners and in how much their people move.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from parcelle.connectome.correlation import present_pairs
from parcelle.corpus.columns import sites_of
from parcelle.corpus.moments import Moments, summed_by
from parcelle.corpus.selection import Selection

FEWEST_PEOPLE = 10
BINS = np.linspace(-1, 1, 81)
_DISTANCE_BANDS = 12


@dataclass(frozen=True)
class MotionEffect:
    """The correlations of one atlas's connections with motion."""

    people: int
    median_r: float
    """Of their absolute values."""
    median_r_by_chance: float
    significant: float
    """The share with p < 0.05. Chance gives 0.05."""
    with_distance: float
    """Their rank correlation with the distance between the regions. NaN without geometry."""
    histogram: np.ndarray
    """Over the `BINS`."""
    by_distance: pd.DataFrame
    """Their quartiles (columns) in bands of distance (the index, in mm). Empty without geometry."""

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}


@dataclass(frozen=True)
class MotionByClass:
    classes: pd.DataFrame
    """Each class's `people` and `median` motion."""
    p_value: float


def motion_effect(scans: Selection, motion: pd.Series) -> MotionEffect | None:
    """For scans on one atlas, from each person's first scan. None if too few have a value of motion."""
    (atlas,) = scans.atlases.values()
    sites = sites_of(scans.scans)
    table = scans.scans.assign(_motion=motion, _site=sites.groupby(list(sites)).ngroup())
    table = table.dropna(subset="_motion").drop_duplicates("person")
    table["_motion"] -= table.groupby("_site")["_motion"].transform("mean")
    if len(table) - table["_site"].nunique() < FEWEST_PEOPLE - 1 or np.allclose(table["_motion"], 0):
        return None
    scans = scans[scans.scans.index.isin(table.index)].assign(_motion=table["_motion"], _site=table["_site"])
    sums = np.zeros((4, atlas.regions * (atlas.regions - 1) // 2))
    for _, (values, motions, products) in summed_by(scans, "_site", "Motion", _sums):
        covariance = products - values.weight * values.mean * motions.mean
        sums += np.nan_to_num([covariance, values.squares, motions.squares, (values.people - 1).clip(0)])
    known = (sums[1] * sums[2] > 0) & (sums[3] > 1)
    covariance, of_values, of_motion, freedom = sums[:, known]
    r = (covariance / np.sqrt(of_values * of_motion)).clip(-1, 1)
    # Without an effect, r² has a beta distribution.
    p = scipy.special.betaincc(0.5, (freedom - 1) / 2, np.square(r))
    with_distance, by_distance = np.nan, pd.DataFrame()
    if geometry := atlas.trusted_geometry:
        placed = present_pairs(geometry.placed)[known]
        own, distances = pd.Series(r[placed]), scipy.spatial.distance.pdist(geometry.centres)[known][placed]
        with_distance = own.rank().corr(pd.Series(distances).rank())
        bands = pd.Series(distances).groupby(pd.qcut(distances, _DISTANCE_BANDS, duplicates="drop"))
        by_distance = own.groupby(bands.transform("median")).quantile([0.25, 0.5, 0.75]).unstack()
    return MotionEffect(
        len(table),
        float(np.median(np.abs(r))),
        float(np.sqrt(scipy.special.betaincinv(0.5, (np.median(freedom) - 1) / 2, 0.5))),
        float(np.mean(p < 0.05)),
        float(with_distance),
        np.histogram(r, BINS)[0],
        by_distance,
    )


def _sums(block: Selection) -> tuple[Moments, Moments, np.ndarray]:
    """The moments of each connection and of the motion of the scans that have it, and the sum of their products."""
    scans, motion, ones = block.read(), block.scans["_motion"].to_numpy(), np.ones(len(block))
    gaps = np.where(present_pairs(scans.present), np.float32(0), np.float32("nan"))
    moments = (Moments.of(each + gaps, ones, ones) for each in (scans.triangles, motion[:, None]))
    return next(moments), next(moments), motion @ scans.triangles


def motion_by_class(scans: pd.DataFrame) -> MotionByClass | None:
    """An analysis of variance of people's ranks of `motion` within each `site`, by `label`.

    None unless some site has motion for two classes.
    """
    people = scans.dropna(subset=["motion", "label"]).fillna({"site": ""})
    people = people.groupby(["cohort", "site", "label", "person"], as_index=False)["motion"].mean()
    site = people.groupby(["cohort", "site"]).ngroup()
    ranks = people["motion"].groupby(site).rank() / (site.groupby(site).transform("size") + 1) - 0.5
    classes = pd.get_dummies(people["label"], dtype=float)
    if len(people) < FEWEST_PEOPLE or not ranks.any():
        return None
    within = (classes - classes.groupby(site).transform("mean")).to_numpy()
    weights, _, rank, _ = np.linalg.lstsq(within, ranks, rcond=1e-8)
    freedom = len(people) - site.nunique() - rank
    if rank < 1 or freedom < 1:
        return None
    explained = np.square(within @ weights).sum() / np.square(ranks).sum()
    medians = people.groupby("label")["motion"].agg(people="size", median="median").reset_index()
    return MotionByClass(medians, float(scipy.special.betaincc(rank / 2, freedom / 2, min(explained, 1))))
