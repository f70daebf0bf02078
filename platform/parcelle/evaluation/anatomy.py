"""A pattern's regions and connections as tables, with where they lie if the atlas's geometry is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from parcelle.atlases.anchors import NETWORKS
from parcelle.atlases.geometry import Geometry
from parcelle.evaluation.patterns import Pattern


@dataclass(frozen=True)
class Anatomy:
    pattern: Pattern
    geometry: Geometry | None

    @cached_property
    def regions(self) -> pd.DataFrame:
        """Every region, strongest first."""
        table = pd.concat([self._places, self.pattern.regions.drop(columns="region")], axis=1)
        return table.sort_values("strength", ascending=False, ignore_index=True)

    @cached_property
    def connections(self) -> pd.DataFrame:
        """Every connection, strongest first."""
        matrix, same_sign = self.pattern.matrix, self.pattern.same_sign
        ends = np.triu_indices(len(matrix), k=1)
        order = np.argsort(-np.abs(matrix[ends]), kind="stable")
        first, second = (self._places.iloc[end[order]].reset_index(drop=True) for end in ends)
        table = pd.concat([first, second.add_prefix("other_")], axis=1).assign(
            correlation=matrix[ends][order]
        )
        return table if same_sign is None else table.assign(folds_with_same_sign=same_sign[order])

    @cached_property
    def networks(self) -> pd.DataFrame:
        """The pattern's mean over the connections within and between networks. NaN within a network of one region."""
        own = self._places["network"]
        networks = [name for name in NETWORKS if (own == name).any()]
        members = (own.to_numpy()[:, None] == np.array(networks, dtype=object)).astype(float)
        sizes = members.sum(axis=0)
        pairs = np.outer(sizes, sizes) - np.diag(sizes)
        means = members.T @ self.pattern.matrix @ members / np.where(pairs > 0, pairs, np.nan)
        return pd.DataFrame(means, index=networks, columns=networks)

    @cached_property
    def _places(self) -> pd.DataFrame:
        """Each region's name, network and centre in MNI space, in the atlas's order."""
        names = self.pattern.regions[["region"]]
        if self.geometry is None:
            return names
        where = pd.DataFrame(self.geometry.centres.astype(float).round(1), columns=["x", "y", "z"])
        where.insert(0, "network", self.geometry.networks)
        return names.join(where[self.geometry.placed])
