"""Groups of people whom no split may divide: a person, their other IDs and their relatives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import Pair, similar_people
from parcelle.people.families import find_families

LARGEST_LIKELY_GROUP = 8
"""The most unrelated people whom likely pairs may join. In a small study it is a tenth of them."""


class Groups(np.ndarray):
    """A group number for each scan, or for each unit of a study. Only this module makes one.

    Whatever splits people takes this type, so that it cannot be given row numbers or bare IDs by mistake.
    Indexing keeps the type, and arithmetic gives a plain array.
    """

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    if TYPE_CHECKING:

        def __getitem__(self, rows: Any) -> "Groups": ...

    @property
    def count(self) -> int:
        return len(np.unique(self))

    def renumbered(self) -> "Groups":
        """The same groups, numbered from 0 in order of appearance."""
        return pd.factorize(np.asarray(self))[0].view(Groups)


@dataclass(frozen=True)
class Kinship:
    """Who belongs with whom among some scans."""

    related: Groups
    """Each person with their duplicates and relatives. People are counted, and a user's own folds mended, by these."""
    groups: Groups
    """Those joined further by likely pairs. Every split that parcelle deals itself keeps these whole."""
    duplicates: list[Pair]

    @classmethod
    def of(cls, scans: Selection, families: Mapping[str, pd.Series] | None = None) -> "Kinship":
        """`families` has each scan's family under each column of relatives, or else such columns are found by name."""
        table, pairs = scans.scans, similar_people(scans)
        pairs = pairs[~pairs["overruled"]]
        duplicates = sorted(_listed(pairs[pairs["match"]]))
        links, likely = list(duplicates), []
        for family in (find_families(table) if families is None else families).values():
            kin = table.loc[family.index]
            links += zip(
                kin["person"], kin.groupby(["cohort", family])["person"].transform("first"), strict=True
            )
            likely += _across_cohorts(table, family)
        related = _connected(table["person"], links)
        likely += _listed(pairs[~pairs["match"]])
        likely = _within_bounds(likely, dict(zip(table["person"], related, strict=True)))
        return cls(related, _connected(table["person"], links + likely), duplicates)


def groups(scans: Selection, families: Mapping[str, pd.Series] | None = None) -> Groups:
    """Each scan's group: its person, their duplicates and relatives, and anyone who is likely to be one of them."""
    return Kinship.of(scans, families).groups


def with_groups(scans: Selection, families: Mapping[str, pd.Series] | None = None) -> Selection:
    """The scans with their `Kinship` in the columns `_group` and `_related`, which follow them into every subset."""
    kinship = Kinship.of(scans, families)
    return scans.assign(_group=kinship.groups, _related=kinship.related)


def groups_in(scans: pd.DataFrame) -> Groups:
    """The groups that `with_groups` put into a table of scans."""
    return scans["_group"].to_numpy().view(Groups)


def shuffled_labels(
    labels: np.ndarray, groups: Groups, sites: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """[count, units] labels, exchanged whole among groups of one site and one size."""
    rows_of: dict[tuple, list[np.ndarray]] = {}
    places = pd.factorize(sites)[0]
    for rows in pd.Series(places).groupby(np.asarray(groups)).indices.values():
        rows = rows[places[rows].argsort(kind="stable")]
        rows_of.setdefault(tuple(places[rows]), []).append(rows)
    shuffled = np.tile(labels, (count, 1))
    for cell in map(np.array, rows_of.values()):
        order = random.permuted(np.tile(np.arange(len(cell)), (count, 1)), axis=1)
        shuffled[:, cell] = labels[cell[order]]
    return shuffled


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


def _listed(pairs: pd.DataFrame) -> list[Pair]:
    return list(zip(pairs["first"], pairs["second"], strict=True))


def _across_cohorts(table: pd.DataFrame, family: pd.Series) -> list[Pair]:
    """People of two cohorts with one family ID. If the cohorts share subject IDs too, each numbers its own people."""
    subjects = table.groupby("cohort")["subject"].agg(set)
    apart = {
        pair for pair in combinations(subjects.index, 2) if subjects[pair[0]].isdisjoint(subjects[pair[1]])
    }
    kin = (
        table.loc[family.index, ["cohort", "person"]]
        .assign(family=family)
        .drop_duplicates(["cohort", "family"])
    )
    met = kin.merge(kin, on="family")[["cohort_x", "cohort_y", "person_x", "person_y"]]
    return [
        (first, second)
        for ours, theirs, first, second in met.itertuples(index=False)
        if (ours, theirs) in apart
    ]


def _within_bounds(likely: list[Pair], related: Mapping[str, int]) -> list[Pair]:
    """The likely pairs, most alike first, that can be joined without making a large group of strangers.

    All of one person's visits resemble each other, while chance pairs form chains. So two groups are joined only if
    half of the pairs between them are likely.
    """
    largest = np.clip(len(set(related.values())) // 10, 2, LARGEST_LIKELY_GROUP)
    alike = {frozenset((related[first], related[second])) for first, second in likely}
    members: dict[int, list[int]] = {}
    joined = []
    for first, second in likely:
        one, other = (members.get(related[each], [related[each]]) for each in (first, second))
        between = [frozenset(pair) in alike for pair in product(one, other)]
        if one != other and len(one) + len(other) <= largest and 2 * sum(between) >= len(between):
            members |= dict.fromkeys(one + other, one + other)
            joined.append((first, second))
    return joined


def _connected(people: pd.Series, links: Iterable[Pair]) -> Groups:
    place, names = pd.factorize(people, sort=True)
    ends = names.get_indexer([person for link in links for person in link]).reshape(-1, 2)
    ends = ends[(ends >= 0).all(axis=1)]
    if not len(ends):
        return place.view(Groups)
    graph = scipy.sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(names), len(names)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][place].view(Groups)
