"""The brain-age gap: predicted less true age, out of fold.

A model that is unsure guesses towards the mean, so the young seem older and the old younger, and any groups
that differ in age would seem to differ in gap. The gap's line on age is therefore taken out of it (Beheshti
et al., 2019). Each fold's line is fitted on the other folds.
"""

import math
from dataclasses import dataclass

import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.corpus.columns import find_columns
from parcelle.evaluation.demographics import MAX_LEVELS, compare, per_person
from parcelle.evaluation.scoreboard import LEVEL, Scoreboard
from parcelle.study.disclosure import shown_sizes, without_rare
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.study import Study

PARTS = 5
"""An outside cohort has no folds, so it is cut into this many parts for the correction."""


@dataclass(frozen=True)
class BrainAge:
    by_unit: pd.DataFrame
    """Each unit's IDs, groups and `gaps`."""
    by_group: pd.DataFrame
    r_before: float
    """The gap's correlation with age."""
    r_after: float
    """The corrected gap's."""

    @classmethod
    def of(cls, study: Study, board: Scoreboard, ids: pd.DataFrame) -> "BrainAge":
        each, groups = gaps(board), groupings(study)
        return cls(
            pd.concat([ids, groups, each], axis=1, join="inner"),
            gap_by_group(study, each["corrected_gap"], groups),
            each["gap"].corr(each["age"]),
            each["corrected_gap"].corr(each["age"]),
        )


def gaps(board: Scoreboard) -> pd.DataFrame:
    """Each tested unit's `age`, `predicted_age`, `gap` and `corrected_gap`, as means over the repeats."""
    table = pd.concat(
        pd.DataFrame(
            {
                "unit": fold.test,
                "repeat": fold.repeat,
                "part": at if len(board.folds) > 1 else board.groups[fold.test] % PARTS,
                "age": board.labels[fold.test],
                "predicted_age": said.decisions,
            }
        )
        for at, (fold, said) in enumerate(zip(board.folds, board.predictions["model"], strict=True))
    ).reset_index(drop=True)
    table["gap"] = table["predicted_age"] - table["age"]
    table["corrected_gap"] = table.groupby("repeat", group_keys=False)[["part", "age", "gap"]].apply(
        lambda repeat: _corrected(repeat).to_frame()
    )
    return table.drop(columns=["repeat", "part"]).groupby("unit").mean()


def _corrected(table: pd.DataFrame) -> pd.Series:
    """The gap less the least-squares line of the other parts. NaN where their ages do not vary."""
    age, gap = table["age"] - table["age"].mean(), table["gap"]
    terms = pd.DataFrame({"count": 1.0, "age": age, "gap": gap, "square": age * age, "product": age * gap})
    others = terms.sum() - terms.groupby(table["part"]).transform("sum")
    mean = others.div(others["count"], axis=0)
    variance = mean["square"] - mean["age"] ** 2
    slope = (mean["product"] - mean["age"] * mean["gap"]) / variance.where(variance > 1e-9)
    return gap - mean["gap"] - slope * (age - mean["age"])


def groupings(study: Study) -> pd.DataFrame:
    """For each unit: a diagnosis if the scans have one, and the confounds that are categories."""
    scans, found = study.scans.scans, study.confounds.select_dtypes(exclude="number")
    names = tuple(find_columns(scans.columns, "label"))
    diagnosis = Phenotypes(scans, study.recipe).text("diagnosis", names).groupby(scans["_unit"]).first()
    if 1 < diagnosis.nunique() <= MAX_LEVELS:
        found = diagnosis.to_frame("diagnosis").join(found.drop(columns="diagnosis", errors="ignore"))
    return found


def gap_by_group(study: Study, corrected: pd.Series, groups: pd.DataFrame) -> pd.DataFrame:
    """The mean gap of each group, with a t interval. A person counts once, in the group of their first unit.

    A group that is too small to be published, or would give such a group away, has no figures, and no test.
    """
    tested = corrected.dropna()
    people = study.units["person"][tested.index]
    gap, rows = per_person(tested, people), []
    for name, values in groups.items():
        group_of = per_person(without_rare(values[tested.index], people), people)
        sizes = shown_sizes(gap.index.to_series(), group_of)
        test, p = (None, math.nan) if sizes.hasnans else compare(gap, group_of)
        for group, own in gap.groupby(group_of):
            mean = own.mean() if pd.notna(sizes[group]) else math.nan
            reach = scipy.special.stdtrit(len(own) - 1, (1 + LEVEL) / 2) * own.sem()
            rows.append(
                {"by": name, "group": group, "people": sizes[group], "corrected_gap": mean}
                | {"low": mean - reach, "high": mean + reach, "test": test, "p": p}
            )
    return pd.DataFrame(rows)
