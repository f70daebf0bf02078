"""Which cells of a table may be published, so that none is about fewer than five people, even by subtraction.

The cells that are shown cut the people into parts: those who are in exactly the same cells. Any sum or difference of
shown cells is made of whole parts. So a cell is shown only if every part then still has five people.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

LEAST_PEOPLE = 5


class ShownCells:
    """The cells that one table has shown so far. Its total counts as shown."""

    def __init__(self, people: pd.Series, columns: Sequence[pd.Series]) -> None:
        """`people` has a row for each observation, and `columns` have the values by which cells are chosen."""
        codes, self._values = zip(*(pd.factorize(each) for each in (people, *columns)), strict=True)
        rows = pd.DataFrame(np.column_stack(codes)).drop_duplicates()
        # Five people stand for any more who have the same values, so a large cohort costs no more than a small one.
        self._rows = rows.groupby(list(rows)[1:]).head(LEAST_PEOPLE).to_numpy()
        self._parts = np.zeros(len(self._rows), int)

    def admit(self, *cells: Sequence[Any]) -> bool:
        """Whether these cells may all be shown beside the earlier ones. If so, they count as shown from now on.

        A cell has a value for each of the first columns, where None stands for any.
        """
        parts = self._parts
        for cell in cells:
            parts = np.unique(2 * parts + self._members(cell), return_inverse=True)[1]
        people = len(self._values[0]) or 1
        sizes = np.bincount(np.unique(parts * people + self._rows[:, 0]) // people)
        if allowed := bool((sizes >= LEAST_PEOPLE).all()):
            self._parts = parts
        return allowed

    def _members(self, cell: Sequence[Any]) -> np.ndarray:
        members = np.ones(len(self._rows), bool)
        for column, value in enumerate(cell, 1):
            if value is not None:
                known = self._values[column]
                members &= value in known and self._rows[:, column] == known.get_loc(value)
        return members


def shown_sizes(people: pd.Series, groups: pd.Series) -> pd.Series:
    """The number of people in each group, or NA for a group that is too small or would give one away.

    The largest groups are considered first, so that the least is lost.
    """
    sizes, cells = people.groupby(groups, observed=True).nunique(), ShownCells(people, [groups])
    shown = [name for name in sizes.sort_values(ascending=False, kind="stable").index if cells.admit([name])]
    return sizes.astype("Int64").where(sizes.index.isin(shown))


def pooled_points(points: pd.DataFrame, people: pd.Series) -> pd.DataFrame:
    """The means of groups of five people or more, who lie near each other in the first two columns of `points`."""

    def in_groups(values: pd.Series, count: int) -> pd.Series:
        return (values.rank(method="first") - 1) * count // len(values)

    own = points.groupby(people).mean()
    if len(own) < LEAST_PEOPLE:
        return own[:0]
    strips = in_groups(own.iloc[:, 0], math.isqrt(len(own) // LEAST_PEOPLE))
    cells = own.iloc[:, 1].groupby(strips).transform(lambda each: in_groups(each, len(each) // LEAST_PEOPLE))
    return own.groupby([strips, cells]).mean().reset_index(drop=True)


def without_rare(values: pd.Series, people: pd.Series) -> pd.Series:
    """With one name for all the values that fewer than five people have, such as rare diagnoses."""
    return values.mask(
        people.groupby(values, observed=True).transform("nunique") < LEAST_PEOPLE, "another value"
    )


def identifies(values: pd.Series, people: pd.Series) -> bool:
    """Whether a column's values mostly belong to fewer than five people each, as IDs and exact ages do."""
    return not people.groupby(values, observed=True).nunique().median() >= LEAST_PEOPLE
