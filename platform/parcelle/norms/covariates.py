"""Age, sex and motion as the columns of a linear model."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from parcelle.study.confounds import Design
from parcelle.study.phenotypes import as_numbers, plain_value

COVARIATES = ("age", "sex", "motion")
_KNOTS = (0.05, 0.35, 0.65, 0.95)
"""Quantiles of the ages. Four knots give the curve three degrees of freedom."""
_MOTION_RANGE = (0.01, 0.99)


@dataclass(frozen=True)
class Covariates:
    """Age acts through a natural cubic spline of its logarithm, since the young change faster.

    Motion acts through its logarithm, so that another unit is only another offset of the site.
    """

    ages: tuple[int, ...]
    """The whole years between which the norms hold. Empty if their people had no ages."""
    knots: tuple[float, ...]
    motions: tuple[float, ...]
    """The range to which motion is clipped."""
    design: Design

    @classmethod
    def fit(cls, people: pd.DataFrame) -> Self:
        """`people` has the `COVARIATES` of each scan."""
        ages, motions = (as_numbers(people[name]).loc[lambda value: value > 0] for name in ("age", "motion"))
        knots = np.unique(ages.quantile(_KNOTS).round(1)) if len(ages) else ()
        bounds = (
            (math.floor(ages.min()), math.floor(ages.max()) + 1) if len(ages) else (),
            tuple(map(float, knots)) if len(knots) > 1 else (),
            tuple(motions.quantile(_MOTION_RANGE)) if len(motions) else (),
        )
        return cls(*bounds, Design.fit(cls(*bounds, Design({}, {}))._table(people)))

    def __call__(self, people: pd.DataFrame) -> np.ndarray:
        """[B, P]. A covariate that is not given stands at zero, which is the mean of the norms' people."""
        return self.design(self._table(people))[:, 1:]

    @property
    def names(self) -> list[str]:
        """Those of the `COVARIATES` that the norms follow."""
        return [name for name in COVARIATES if any(column.startswith(name) for column in self.design.names)]

    def not_given(self, people: pd.DataFrame) -> pd.DataFrame:
        """For each covariate that the norms follow, the scans without a usable value."""
        table = self._table(people)
        unknown = table[list(self.design.numbers)].isna()
        for name, levels in self.design.categories.items():
            unknown[name] = ~table[name].map(plain_value).isin(levels)
        return unknown.T.groupby(lambda name: name.split()[0]).any().T

    def outside_ages(self, people: pd.DataFrame) -> pd.Series:
        ages = as_numbers(people["age"])
        return ages.notna() & ~ages.between(*(self.ages or (-np.inf, np.inf)))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"design": vars(self.design)}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        ages, knots, motions = (tuple(value[key]) for key in ("ages", "knots", "motions"))
        return cls(ages, knots, motions, Design(**value["design"]))

    def _table(self, people: pd.DataFrame) -> pd.DataFrame:
        table = people[["sex"]].astype(object)
        if self.motions:
            table["motion"] = np.log(as_numbers(people["motion"]).clip(*self.motions))
        if self.knots:
            knots = np.log1p(self.knots)
            spline = scipy.interpolate.CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
            ages = np.log1p(as_numbers(people["age"]).clip(*self.ages).to_numpy())
            inside = ages.clip(knots[0], knots[-1])
            # Straight beyond the knots.
            basis = spline(inside) + (ages - inside)[:, None] * spline(inside, 1)
            table[[f"age {at + 1}" for at in range(basis.shape[1])]] = basis
        return table
