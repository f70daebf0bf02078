"""A cohort's deviations in summary: whether the controls look normal, what motion does, and where the others differ.

It may be published, so nothing here is about fewer than five people. Each person's first scan stands for them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.matching import best_names
from parcelle.norms.deviations import Deviations
from parcelle.norms.scores import EXTREME, LEVELS, Scores
from parcelle.study.disclosure import LEAST_PEOPLE
from parcelle.study.phenotypes import as_numbers

_MOTION_BANDS = 5


@dataclass(frozen=True)
class CohortSummary:
    """Of one atlas. A figure that would be about too few people is left out."""

    atlas: Atlas
    people: dict[str, int]
    """The number of `controls` and of `others`."""
    extreme: pd.DataFrame
    """For those two groups (columns), the share of z beyond ±1.96 at each level."""
    histograms: np.ndarray | None
    """Of the controls' z."""
    overlap: pd.DataFrame
    """For each `region`, the share of the `others` and of the `controls` whose z there is extreme."""
    separation: pd.DataFrame
    """The `auc` and `p` with which the `deviation`, and `motion` alone, tell the others from the controls."""
    with_motion: tuple[float, float] | None
    """The rank correlation of the deviation with motion, and its p."""
    by_motion: pd.DataFrame
    """The median `motion` and `deviation` in bands of motion."""


def summarise(found: Deviations, scores: Scores) -> CohortSummary:
    about = found.scans.loc[scores.scans.index]
    table = scores.scans.assign(motion=as_numbers(about["_motion"]), place=np.arange(len(about)))
    table = table.assign(side=np.where(about["control"], "controls", "others"))[~about["person"].duplicated()]
    sides = {name: rows for name, rows in table.groupby("side") if len(rows) >= LEAST_PEOPLE}
    overlap = pd.DataFrame({"region": best_names(scores.atlas.labels, scores.atlas)})
    for name, rows in sides.items():
        z = pd.DataFrame(scores.regions[rows["place"]])
        overlap[name] = (z.abs() > EXTREME).sum() / z.count().where(z.count() >= LEAST_PEOPLE)
    moved = table.dropna(subset=["motion", "deviation"])
    enough = len(moved) >= 2 * LEAST_PEOPLE and moved["motion"].nunique() > 1
    bands = np.arange(len(moved)) * min(len(moved) // LEAST_PEOPLE, _MOTION_BANDS) // max(len(moved), 1)
    return CohortSummary(
        scores.atlas,
        {name: int((table["side"] == name).sum()) for name in ("controls", "others")},
        pd.DataFrame({name: rows[list(LEVELS)].mean() for name, rows in sides.items()}).dropna(how="all"),
        scores.histograms if "controls" in sides else None,
        overlap,
        _separation(sides),
        tuple(scipy.stats.spearmanr(moved["motion"], moved["deviation"])) if enough else None,
        moved.sort_values("motion").groupby(bands)[["motion", "deviation"]].median()[: None if enough else 0],
    )


def _separation(sides: dict[object, pd.DataFrame]) -> pd.DataFrame:
    rows = {}
    for measure in ("deviation", "motion") if len(sides) == 2 else ():
        others, controls = (sides[name][measure].dropna() for name in ("others", "controls"))
        if min(len(others), len(controls)) >= LEAST_PEOPLE:
            wins, p = scipy.stats.mannwhitneyu(others, controls)
            rows[measure] = wins / len(others) / len(controls), p
    return pd.DataFrame.from_dict(rows, orient="index", columns=["auc", "p"])
