"""Confounds, and their coding as the columns of a linear model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.columns import find_columns
from parcelle.corpus.selection import Selection
from parcelle.study.phenotypes import Phenotypes, as_numbers, plain_value
from parcelle.study.recipe import Recipe

USUAL_CONFOUNDS = ("age", "sex", "site", "motion")
OF_THE_SCAN = ("volumes", "dead_regions", "tr")
"""The confounds that a corpus records by itself. They are never regressed out: a new scan's may lie far outside."""


def read_confounds(phenotypes: Phenotypes, scans: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """Each scan's confounds. If there are several cohorts, one without a column of sites counts as one site."""
    columns = recipe.columns
    site = phenotypes.text("columns.site", columns.site)
    if scans["cohort"].nunique() > 1:
        site = site.where(site.notna().groupby(scans["cohort"]).transform("any"), scans["cohort"])
    usual = {
        "age": phenotypes.measure("columns.age", columns.age),
        "sex": phenotypes.text("columns.sex", columns.sex),
        "site": site,
        "motion": phenotypes.measure("columns.motion", columns.motion),
    }
    extra = {name: phenotypes.measure(f"confounds.extra.{name}", name) for name in recipe.confounds.extra}
    own = dict(scans.filter(OF_THE_SCAN).astype(float))
    if "tr" in own:
        own["tr"] = own["tr"].map("{:.2f} s".format, na_action="ignore").astype(object).fillna("not recorded")
    return pd.DataFrame(usual | dict(_scanners(phenotypes, scans, recipe, site)) | extra | own)


def _scanners(phenotypes: Phenotypes, scans: pd.DataFrame, recipe: Recipe, site: pd.Series) -> pd.DataFrame:
    """Every column that says where or on what a scan was made, besides the site. Numbers in them are names."""
    columns, used = recipe.columns, phenotypes.used["columns.site"]
    further = find_columns(scans, "site") if columns.site and columns.scanner else []
    found = phenotypes.every(
        "columns.scanner", columns.scanner, [name for name in further if name not in used]
    )
    found = found.drop(columns=[*used, *USUAL_CONFOUNDS], errors="ignore")
    # A site that has no such column is taken to have one scanner.
    recorded = found.notna().groupby([scans["cohort"], site.fillna("")]).transform("any")
    return found.where(recorded, "not recorded")


def without_repeats(confounds: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Without those of the `names` that only repeat the site, as a scanner does if each site has one."""
    if "site" not in confounds:
        return confounds
    levels = confounds.filter(list(names)).groupby(confounds["site"].fillna("")).nunique()
    return confounds.drop(columns=[name for name in levels if levels[name].max() <= 1])


def dead_regions(scans: Selection) -> np.ndarray:
    """[units, R]: the share of a unit's scans in which a region is dead, for each region in which that varies."""
    units = scans.scans["_unit"]
    counts, parts = np.bincount(units), [np.empty((units.max() + 1, 0), np.float32)]
    if "dead_regions" not in scans.scans:
        return parts[0]
    damaged = scans[scans.scans["dead_regions"] > 0].measured()
    for name, atlas in damaged.atlases.items():
        dead = np.zeros((len(counts), atlas.regions), np.float32)
        for block, present in damaged.on(name).map("Dead regions", partial(_present, atlas)):
            np.add.at(dead, block.scans["_unit"].to_numpy(), ~present)
        dead /= counts[:, None]
        parts.append(dead[:, np.ptp(dead, axis=0) > 0])
    return np.hstack(parts)


def _present(atlas: Atlas, scans: Selection) -> np.ndarray:
    return scans.read().aligned_to(atlas).present


@dataclass(frozen=True)
class Design:
    """An intercept, standardised numbers and centred categories, as learned from training units.

    A missing value, or a category that training did not have, stands at the training mean.
    """

    numbers: dict[str, tuple[float, float]]
    """Each numeric confound's mean and standard deviation."""
    categories: dict[str, dict[str, float]]
    """For each other confound, the share of each of its levels."""

    @classmethod
    def fit(cls, confounds: pd.DataFrame) -> "Design":
        numbers, categories = {}, {}
        for name in confounds:
            values = confounds[name].dropna()
            if values.nunique() < 2:
                continue
            if pd.api.types.is_numeric_dtype(values):
                numbers[name] = (float(values.mean()), float(values.std()))
            else:
                categories[name] = values.map(plain_value).value_counts(normalize=True).sort_index().to_dict()
        return cls(numbers, categories)

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.categories]

    def unreadable(self, confounds: pd.DataFrame) -> list[str]:
        """The confounds of which no row has a usable value."""
        numbers = [name for name in self.numbers if as_numbers(confounds[name]).isna().all()]
        return numbers + [
            name
            for name, levels in self.categories.items()
            if not confounds[name].map(plain_value).isin(levels).any()
        ]

    def __call__(self, confounds: pd.DataFrame) -> np.ndarray:
        columns = [np.ones(len(confounds))]
        for name, (mean, spread) in self.numbers.items():
            columns.append(((as_numbers(confounds[name]) - mean) / spread).fillna(0).to_numpy())
        for name, shares in self.categories.items():
            levels = confounds[name].map(plain_value, na_action="ignore")
            known = levels.isin(shares).to_numpy()
            columns += [((levels == level).to_numpy() - share) * known for level, share in shares.items()]
        return np.column_stack(columns)
