"""Groups of people whom no split may divide: a person, their other IDs and their relatives."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import find_duplicates
from parcelle.people.families import find_families


class Groups(np.ndarray):
    """A group number for each scan, or for each unit of a study. Only this module makes one.

    Whatever splits people takes this type, so that it cannot be given row numbers or bare IDs by mistake.
    Indexing keeps the type, and arithmetic gives a plain array.
    """

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    if TYPE_CHECKING:

        def __getitem__(self, rows: Any) -> "Groups": ...  # type: ignore[override]

    @property
    def count(self) -> int:
        return len(np.unique(self))

    def renumbered(self) -> "Groups":
        """The same groups, numbered from 0 in order of appearance."""
        return pd.factorize(np.asarray(self))[0].view(Groups)


def groups(scans: Selection, families: Mapping[str, pd.Series] | None = None) -> Groups:
    """Each scan's group, which a person shares with their duplicates and their relatives.

    `families` has each scan's family under each column of relatives. By default such columns are found by their
    usual names.
    """
    table, links = scans.scans, find_duplicates(scans)
    for family in (find_families(table) if families is None else families).values():
        kin = table.loc[family.index]
        links += zip(kin["person"], kin.groupby(["cohort", family])["person"].transform("first"), strict=True)
    return _connected(table["person"], links)


def groups_by_id(scans: Selection) -> Groups:
    """A group for each ID. Releases up to 0.2.0 split a pretraining run so, and their runs keep that split."""
    return _connected(scans.scans["person"], [])


def _connected(people: pd.Series, links: Iterable[tuple[str, str]]) -> Groups:
    place, names = pd.factorize(people, sort=True)
    ends = names.get_indexer([person for link in links for person in link]).reshape(-1, 2)
    graph = scipy.sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(names), len(names)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][place].view(Groups)
