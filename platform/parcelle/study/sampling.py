"""Random shares of a study that keep each person, with their duplicates and family, whole."""

import numpy as np
import pandas as pd

from parcelle.study.study import Study

_QUANTILES = 4


def subsample(
    study: Study, units: np.ndarray, labels: np.ndarray, share: float, random: np.random.Generator, least: int
) -> np.ndarray:
    """About `share` of the groups among `units`, and `least` or more of each class. No other label is read."""
    chosen: list[int] = []
    for _, groups in shuffled_groups(study, units, labels, random).groupby("stratum"):
        count = min(max(round(share * len(groups)), least), len(groups))
        chosen += groups.index[np.arange(count) * len(groups) // count].tolist()
    return units[np.isin(study.groups[units], chosen)]


def shuffled_groups(
    study: Study, units: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """A row for each group, sorted by its label's class or quantile, and shuffled within each.

    Strata ignore the site. Matching each site's labels across folds would hand a chance link of site and
    label from training to test: on shuffled labels, 80 people at four sites, confounds then score 0.56.
    """
    own = labels[units]
    if study.target.classes:
        # A group with several labels goes by its rarest, which is the one that a fold might lack.
        stratum = np.argsort(np.argsort(np.bincount(own), kind="stable"))[own]
    else:
        stratum = np.searchsorted(np.quantile(own, np.arange(1, _QUANTILES) / _QUANTILES), own)
    groups = pd.DataFrame({"stratum": stratum}).groupby(study.groups[units]).min()
    return groups.assign(chance=random.random(len(groups))).sort_values(["stratum", "chance"])
