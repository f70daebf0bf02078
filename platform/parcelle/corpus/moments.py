"""Means and variances over any number of scans, site by site, from one pass."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any, Self

import numpy as np

from parcelle.corpus.selection import Selection


@dataclass(frozen=True)
class Moments:
    """Weighted sums over scans, for each measure. Those of some scans can be taken out again."""

    sums: np.ndarray
    """[4, F]: of the scans' shares, of their weights, and of the weighted values and their squares."""

    @classmethod
    def of(cls, values: np.ndarray, scales: np.ndarray, shares: np.ndarray) -> Self:
        """From [B, F] values, each scan's relative variance, and its share of one independent person."""
        known, weights = ~np.isnan(values), shares / scales
        values = np.where(known, values, 0).astype(float)
        counts = np.array([shares, weights]) @ known
        return cls(np.vstack([counts, weights @ values, weights @ np.square(values)]))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.sums + other.sums)

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.sums - other.sums)

    @property
    def people(self) -> np.ndarray:
        return self.sums[0].round(6)

    @property
    def weight(self) -> np.ndarray:
        """NaN where no scan has the measure."""
        return np.where(self.people > 0, self.sums[1], np.nan)

    @property
    def mean(self) -> np.ndarray:
        return self.sums[2] / self.weight

    @property
    def squares(self) -> np.ndarray:
        """About the mean."""
        return (self.sums[3] - self.sums[2] * self.mean).clip(0)


def summed_by(
    scans: Selection,
    column: str,
    name: str,
    function: Callable[[Selection], tuple[Any, ...]],
    blocks: Callable[[Selection], Iterable[Selection]] = Selection.blocks,
) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each value of a column in turn, with the sums of `function`'s results over the blocks of its scans."""
    values = scans.scans[column]
    pieces = [block for value in values.unique() for block in blocks(scans[values == value])]
    for value, parts in groupby(
        scans.map(name, function, pieces), lambda part: part[0].scans[column].iloc[0]
    ):
        yield value, reduce(lambda total, more: tuple(map(add, total, more)), (sums for _, sums in parts))
