"""Groups of people whom no split may divide: a person, their other IDs and their relatives."""

from collections.abc import Iterable, Mapping, Sequence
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


def with_groups(scans: Selection, families: Mapping[str, pd.Series] | None = None) -> Selection:
    """The scans with their groups in a column `_group`, so that the groups follow them into every subset."""
    return scans.assign(_group=groups(scans, families))


def groups_in(scans: pd.DataFrame) -> Groups:
    """The groups that `with_groups` put into a table of scans."""
    return scans["_group"].to_numpy().view(Groups)


def list_groups(scans: Selection, grouped: Groups) -> list[list[str]]:
    """The members of each group of several people, so that a run can store its groups."""
    people = pd.Series(np.asarray(grouped), scans.scans["person"].to_numpy())
    people = people[~people.index.duplicated()]
    shared = people[people.duplicated(keep=False)]
    return sorted(sorted(members.index) for _, members in shared.groupby(shared))


def stored_groups(scans: Selection, listed: Iterable[Sequence[str]]) -> Groups:
    """The groups that `list_groups` gave. Anyone who is not listed is alone."""
    links = [(members[0], other) for members in listed for other in members[1:]]
    return _connected(scans.scans["person"], links)


def _connected(people: pd.Series, links: Iterable[tuple[str, str]]) -> Groups:
    place, names = pd.factorize(people, sort=True)
    ends = names.get_indexer([person for link in links for person in link]).reshape(-1, 2)
    ends = ends[(ends >= 0).all(axis=1)]
    graph = scipy.sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(names), len(names)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][place].view(Groups)
