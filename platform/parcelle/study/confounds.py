"""Confounds, and their coding as the columns of a linear model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.study.phenotypes import Phenotypes, as_numbers, plain
from parcelle.study.recipe import Recipe

USUAL_CONFOUNDS = ("age", "sex", "site", "motion")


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
    return pd.DataFrame(usual | extra)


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
                categories[name] = values.map(plain).value_counts(normalize=True).sort_index().to_dict()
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
            if not confounds[name].map(plain).isin(levels).any()
        ]

    def __call__(self, confounds: pd.DataFrame) -> np.ndarray:
        columns = [np.ones(len(confounds))]
        for name, (mean, spread) in self.numbers.items():
            columns.append(((as_numbers(confounds[name]) - mean) / spread).fillna(0).to_numpy())
        for name, shares in self.categories.items():
            levels = confounds[name].map(plain, na_action="ignore")
            known = levels.isin(shares).to_numpy()
            columns += [((levels == level).to_numpy() - share) * known for level, share in shares.items()]
        return np.column_stack(columns)
