"""Whether two sets of scans that share subject IDs are of the same people.

Most studies have a sub-01, and one study may be in two corpora, so equal IDs are neither proof nor disproof. All the
shared IDs are weighed together. If they are the same people, each one's scan and age are closer to those under their
own ID than to the others. If they are strangers, their own ID ranks anywhere.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from parcelle.corpus.columns import answers, first_given, in_months

Verdict = Literal["same", "different"]
"""What the user may say of people who share IDs, as `data.shared_ids`."""

TRAITS = ("age", "sex", "label")
SAY_WHICH = "Say which it is, with data.shared_ids=same or data.shared_ids=different."
MOST_COMPARED = 200
"""Shared IDs. So many are more than enough to tell."""
SELF, RELATIVE = 0.15, 0.5
"""The chance that a person's own ID ranks in the top share u is u to this power. A relative ranks lower."""

_DECISIVE = 3.0
"""Log odds: 20 to 1."""
_CONCLUSIVE = 7.0
_OTHER_NAME = -4.0
"""The log odds that cohorts of different names are one, before any evidence."""
_UNLIKE_THEMSELVES = 0.2
"""The share of people whose scan or record is too poor to resemble their own."""
_MOST_FROM_CLASSES = 4.0
"""Studies often number their patients first, so a label or a sex that agrees with every ID says little."""


@dataclass(frozen=True)
class Evidence:
    """Log-likelihood ratios of the same people against strangers. None where there is nothing to compare."""

    scans: float | None = None
    ages: float | None = None
    classes: float | None = None

    def log_odds(self, same_name: bool) -> float | None:
        given = [each for each in (self.scans, self.ages, self.classes) if each is not None]
        if not given:
            return None
        # Strangers never agree this well by chance, whereas one person's records differ for many reasons.
        agreeing = max(self.scans or 0, self.ages or 0)
        return agreeing if agreeing > _CONCLUSIVE else sum(given) + (0 if same_name else _OTHER_NAME)

    def verdict(self, same_name: bool) -> Verdict | None:
        """None if the evidence cannot tell."""
        odds = self.log_odds(same_name)
        return None if odds is None or abs(odds) < _DECISIVE else "same" if odds > 0 else "different"


def traits_of(scans: pd.DataFrame) -> pd.DataFrame:
    """A row for each person, with their `cohort` and `subject`, and their `age`, `sex` and `label` where known."""
    traits = {role: first_given(scans, role, _in_years if role == "age" else answers) for role in TRAITS}
    table = scans[["cohort", "subject"]].assign(**traits)
    return table.groupby(scans["person"], sort=False).first()


def _in_years(ages: pd.Series) -> pd.Series:
    return pd.to_numeric(answers(ages), errors="coerce") / (12 if in_months(str(ages.name)) else 1)


def evidence_of_traits(ours: pd.DataFrame, theirs: pd.DataFrame, own: np.ndarray) -> Evidence:
    """From two tables of traits. `own` has, for each row of `ours`, the row of `theirs` with the same ID."""
    ages, classes = None, []
    if "age" in theirs:
        one, other = ours["age"].to_numpy(float), theirs["age"].to_numpy(float)
        if len(known := np.flatnonzero(np.isfinite(one - other[own]))):
            gaps = (one[known, None] - other).round(2)
            ages = log_ratio(rank_of(np.abs(gaps), own[known]))
            # A follow-up makes everyone older alike. That is no evidence for the same people, but none against.
            later = np.median(one[known] - other[own[known]])
            ages = max(ages, min(log_ratio(rank_of(np.abs(gaps - later).round(2), own[known])), 0))
    for name in theirs.columns.intersection(["sex", "label"]):
        one, other = (each[name].to_numpy(object) for each in (ours, theirs))
        known = np.flatnonzero(pd.notna(one) & pd.notna(other[own]))
        # With no value in common, the two tables code the column differently.
        if set(one[known]) & set(other):
            differs = np.where(pd.notna(other), one[known, None] != other, np.nan)
            classes.append(log_ratio(rank_of(differs, own[known])))
    bounded = float(np.clip(sum(classes), -_MOST_FROM_CLASSES, _MOST_FROM_CLASSES)) if classes else None
    return Evidence(ages=ages, classes=bounded)


def rank_of(distances: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Of each row's known [n, M] distances, the shares that are below and not above its `own`: -> [n, 2]."""
    to_own = distances[np.arange(len(own)), own, None]
    shares = np.column_stack([(distances < to_own).sum(axis=1), (distances <= to_own).sum(axis=1)])
    return shares / np.isfinite(distances).sum(axis=1, keepdims=True)


def log_ratio(ranks: np.ndarray, power: float = SELF) -> float:
    """How much likelier these [n, 2] ranks are if the IDs mean the same people than if ranks are uniform."""
    low, high = ranks.T
    ratios = (high**power - low**power) / (high - low)
    return float(np.log(_UNLIKE_THEMSELVES + (1 - _UNLIKE_THEMSELVES) * ratios).sum())
