"""Where groups differ: by connection, with the false discovery rate held, and by pair of networks, family-wise.

Groups are compared in their departures from the norm, so age, sex and motion are allowed for. They are not compared
in z, which is measured against one of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import scipy

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.matching import best_names
from parcelle.core.errors import ParcelleError
from parcelle.corpus.moments import Moments, summed_by
from parcelle.corpus.selection import Selection
from parcelle.corpus.shards import scans_per_block
from parcelle.norms.measures import NETWORK_PAIRS
from parcelle.norms.norm import Norm
from parcelle.norms.sites import relative_spread
from parcelle.people.groups import Groups, shuffled_labels

LEVEL = 0.025
"""For connections, and again for networks, so that groups which do not differ get a finding 5% of the time."""
PERMUTATIONS = 2000
FEWEST_IN_GROUP = 5
"""Unrelated people."""


@dataclass(frozen=True)
class Contrast:
    """One group less the reference group, on one atlas."""

    atlas: Atlas
    column: str
    group: str
    reference: str
    paired: bool
    people: tuple[int, int]
    """In the group and in the reference."""
    connections: pd.DataFrame
    """In the order of the upper triangle: the `difference` in Fisher z, `t`, `p`, and Benjamini and Hochberg's `q`."""
    networks: pd.DataFrame
    """For each pair: the `difference`, `t`, and the family-wise `p`."""

    @property
    def labelled(self) -> pd.DataFrame:
        """The `connections`, with the names of the contrast and of their regions."""
        ends = np.array(best_names(self.atlas.labels, self.atlas), object)[
            np.array(np.triu_indices(self.atlas.regions, k=1))
        ]
        names = {"atlas": self.atlas.name, "group": self.group, "reference": self.reference}
        return pd.DataFrame(names | {"region_a": ends[0], "region_b": ends[1]}).join(self.connections)


def contrasts(
    norm: Norm, scans: Selection, column: str, levels: Sequence[str], seed: int = 0
) -> list[Contrast]:
    """Each of a column's `levels` against the first. Both corrections cover all these contrasts together.

    The prepared scans have their `_level`, their site's `_batch`, their `_group`, and whether they are `_in_ages`.
    """
    from statsmodels.stats.multitest import multipletests

    found = [_contrast(norm, scans, column, levels[0], level, seed) for level in levels[1:]]
    p = np.array([each.connections["p"] for each in found])
    q = np.full_like(p, np.nan)
    q[~np.isnan(p)] = multipletests(p[~np.isnan(p)], method="fdr_bh")[1]
    for each, own in zip(found, q, strict=True):
        each.connections["q"] = own
        each.networks["p"] = (each.networks["p"] * len(found)).clip(upper=1)
    return found


def _contrast(norm: Norm, scans: Selection, column: str, reference: str, level: str, seed: int) -> Contrast:
    scans = scans[scans.scans["_level"].isin((reference, level))]
    scans = scans.assign(_second=scans.scans["_level"] == level)
    table = scans.scans
    twice = table.groupby(["person", "_batch"])["_second"].transform("nunique") == 2
    paired = table["person"][twice].nunique() > table.groupby("_second")["person"].nunique().min() / 2
    # A person's age is the same on both sides, or nearly, so it need not be one that the norms know.
    if paired:
        scans = scans[twice]
    else:
        scans = scans[table["_in_ages"]]
        scans = scans[scans.scans.groupby("_batch")["_second"].transform("nunique") == 2]
    table = scans.scans
    sizes = table.groupby("_second")["_group"].nunique().reindex([True, False], fill_value=0)
    if sizes.min() < FEWEST_IN_GROUP:
        raise ParcelleError(
            f"--by: on atlas {norm.atlas.name}, {level} has {sizes[True]} unrelated people and {reference} has "
            f"{sizes[False]}, at the sites that have both. Each needs {FEWEST_IN_GROUP}, with usable scans and with "
            "ages that the norms cover.",
            "Leave small groups out with data.where. Groups that were scanned at different sites cannot be compared.",
        )
    difference, t, freedom, p = (_paired if paired else _unpaired)(norm, scans, seed)
    edges, pairs = norm.measures.connections, norm.measures.networks
    connections = pd.DataFrame({"difference": difference[edges], "t": t[edges]})
    networks = pd.DataFrame(NETWORK_PAIRS, columns=["network_a", "network_b"])
    people = table.groupby("_second")["person"].nunique()
    return Contrast(
        norm.atlas,
        column,
        level,
        reference,
        bool(paired),
        (int(people[True]), int(people[False])),
        connections.assign(p=2 * scipy.special.stdtr(freedom[edges], -np.abs(t[edges]))),
        networks.assign(difference=difference[pairs], t=t[pairs], p=p).dropna(ignore_index=True),
    )


def _paired(norm: Norm, scans: Selection, seed: int) -> tuple[np.ndarray, ...]:
    """A family's mean change is one observation. Gives each measure's difference, t and freedom, and the pairs' p."""
    from nilearn.mass_univariate import permuted_ols

    table = scans.scans
    visits = table.groupby(["person", "_batch", "_second"])["_second"].transform("size")
    weights = 2 / visits / (1 / visits).groupby(table["_group"]).transform("sum")
    scans = scans.assign(_unit=table["_group"], _cell=0, _weight=weights.where(table["_second"], -weights))
    ((_, (changes, blocks)),) = _cells(norm, scans)
    freedom = np.where(changes.people > 1, changes.people - 1, np.nan)
    units = pd.concat(blocks)
    values = units.drop(columns="scale").div(np.sqrt(units["scale"]), axis=0).dropna(axis=1, how="all")
    p = np.full(len(NETWORK_PAIRS), np.nan)
    if values.size:
        flipped = permuted_ols(
            np.ones((len(values), 1)), values.fillna(0).to_numpy(), n_perm=PERMUTATIONS, random_state=seed
        )
        p[values.columns.astype(int)] = 10 ** -flipped["logp_max_t"][0]
    return changes.mean, _t(changes.mean, changes.weight, changes.squares, freedom), freedom, p


def _unpaired(norm: Norm, scans: Selection, seed: int) -> tuple[np.ndarray, ...]:
    """Weighted least squares with a term for each site. A family's members in one group are one observation."""
    keys = ["_batch", "_second", "_group"]
    table = scans.scans.sort_values(keys)
    by_unit = table.groupby(keys)
    table = table.assign(
        _unit=by_unit.ngroup(),
        _cell=table.groupby(keys[:2]).ngroup(),
        _weight=1 / by_unit["_group"].transform("size"),
    )
    cells, edges = _cells(norm, replace(scans, scans=table)), norm.measures.connections
    sums, parts = np.zeros((4, len(norm.variance))), []
    for (_, (first, some)), (_, (second, more)) in zip(cells, cells, strict=True):
        both, units = first + second, pd.concat(some + more)
        # Sites differ in spread, and so in weight. It is taken over both groups, so it does not depend on them.
        spread = relative_spread(both.squares[edges], both.people[edges] - 1, norm.variance[edges])
        weight = first.weight * second.weight / both.weight / spread
        sums += np.nan_to_num(
            [weight, weight * (second.mean - first.mean), both.squares / spread, both.people - 1]
        )
        parts.append(units.assign(scale=units["scale"] * spread))
    weight = np.where(sums[0] > 0, sums[0], np.nan)
    difference, freedom = sums[1] / weight, np.where(sums[3] > 1, sums[3] - 1, np.nan)
    t = _t(difference, weight, sums[2] - weight * np.square(difference), freedom)
    units = pd.concat(parts)
    return difference, t, freedom, _family_wise(units, table.groupby("_unit").first().loc[units.index], seed)


def _family_wise(units: pd.DataFrame, about: pd.DataFrame, seed: int) -> np.ndarray:
    """For each pair of networks, how often shuffled groups give any pair as high a correlation with the group."""
    random = np.random.default_rng(seed)
    # Without this, a family's first member would always be of the reference.
    order = random.permutation(len(units))
    units, about = units.iloc[order], about.iloc[order]
    sites, weights = pd.factorize(about["_batch"])[0], 1 / units["scale"].to_numpy()
    at_site = scipy.sparse.csr_array((weights, (sites, np.arange(len(sites)))))

    def standardised(columns: np.ndarray) -> np.ndarray:
        known, values = ~np.isnan(columns), np.nan_to_num(columns)
        means = at_site @ values / (at_site @ known).clip(1e-12)
        centred = (values - means[sites]) * known * np.sqrt(weights)[:, None]
        return centred / np.linalg.norm(centred, axis=0).clip(1e-12)

    labels, values = about["_second"].to_numpy(), standardised(units.drop(columns="scale").to_numpy(float))
    shuffled = shuffled_labels(labels, about["_group"].to_numpy().view(Groups), sites, PERMUTATIONS, random)
    batches = np.array_split(np.vstack([labels, shuffled]), 20)
    correlations = np.abs(np.vstack([standardised(each.T.astype(float)).T @ values for each in batches]))
    return (correlations.max(axis=1)[:, None] >= correlations[0] - 1e-12).mean(axis=0)


def _cells(norm: Norm, scans: Selection) -> Iterator[tuple[int, tuple[Moments, list[pd.DataFrame]]]]:
    """For each `_cell`: the moments of its units, and tables of their `scale` and their pairs of networks."""

    def whole_units(cell: Selection) -> Iterator[Selection]:
        sizes = cell.scans["_unit"].value_counts(sort=False)
        block = cell.scans["_unit"].map(sizes.cumsum() // scans_per_block(norm.atlas.regions))
        return (cell[block == number] for number in block.unique())

    return summed_by(scans, "_cell", "Comparing groups", partial(_units, norm), whole_units)


def _units(norm: Norm, block: Selection) -> tuple[Moments, list[pd.DataFrame]]:
    """A unit is the sum of its scans, each times its `_weight`."""
    (departures, scales), (place, names) = norm.departures(block), pd.factorize(block.scans["_unit"])
    summing = scipy.sparse.csr_array((block.scans["_weight"].to_numpy(), (place, np.arange(len(place)))))
    values, scales = summing @ departures, abs(summing) @ scales
    table = pd.DataFrame(values[:, norm.measures.networks], names).assign(scale=scales)
    return Moments.of(values, scales, np.ones(len(values))), [table]


def _t(difference: np.ndarray, weight: np.ndarray, squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    return difference / np.sqrt((squares / freedom / weight).clip(1e-24))
