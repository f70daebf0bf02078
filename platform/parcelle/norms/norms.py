"""The norms that a model holds: one for each atlas of its healthy people, and from those one for any other atlas."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.corpus.where import matches
from parcelle.heads.sites import grouped_by_site
from parcelle.norms.covariates import COVARIATES
from parcelle.norms.norm import Norm, fit_norm
from parcelle.people.groups import Kinship
from parcelle.study.confounds import read_confounds
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.recipe import PLAIN_RECIPE, Recipe

FEWEST_PEOPLE = 10
"""Unrelated people on an atlas, besides one for each site's offset."""
NORMS_LABEL = {"name": "(the norms)", "classes": ["(healthy)"]}
"""What the training record calls the label that the norms' people share."""
_EVERYWHERE = 1e-4
"""Every region's weight in every other, so that one which the norms do not cover starts at their average."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Norms:
    by_atlas: Mapping[str, Norm]

    @classmethod
    def fit(cls, healthy: Selection) -> Self:
        """From the scans that `healthy_scans` gives."""
        people = covariates_of(healthy, PLAIN_RECIPE)
        return cls({name: fit_norm(healthy.on(name), people) for name in healthy.atlases})

    def summary(self) -> dict[str, dict[str, object]]:
        return {
            name: {"people": norm.people, "sites": norm.sites, "ages": list(norm.covariates.ages)}
            for name, norm in self.by_atlas.items()
        }

    def on(self, atlas: Atlas) -> Norm | None:
        """In the atlas's own order of regions. Without its own norm, the one with the most people is carried to it."""
        if own := self.by_atlas.get(atlas.name):
            order = own.atlas.order_of(atlas)
            if order is None:
                return own
            return own.carried(atlas, (order == np.arange(atlas.regions)[:, None]) + _EVERYWHERE**2)
        placed = [
            (norm, source) for norm in self.by_atlas.values() if (source := norm.atlas.trusted_geometry)
        ]
        if not placed or not atlas.trusted_geometry:
            return None
        norm, source = max(placed, key=lambda each: (each[0].people, each[0].atlas.regions))
        return norm.carried(atlas, atlas.trusted_geometry.overlap.T @ source.overlap + _EVERYWHERE)


def healthy_scans(scans: Selection, where: str) -> Selection:
    """The scans that pass `norms.where`, with their sites and groups, on the atlases that have enough of them."""
    healthy = scans[matches(scans.scans, where, "norms.where")]
    healthy.require_measured("take as a norm")
    if len(healthy):
        healthy = with_sites_and_kin(healthy, PLAIN_RECIPE)
        covariates_of(healthy, PLAIN_RECIPE)  # Refuse a code for a missing age before any training.
        sizes = healthy.scans.groupby(["atlas", "_batch"])["_group"].nunique().sub(1).groupby("atlas").sum()
        if len(few := sizes.index[sizes < FEWEST_PEOPLE]) < len(sizes):
            if len(few):
                logger.info("Too few people pass norms.where for norms on %s.", ", ".join(few))
            return healthy[~healthy.scans["atlas"].isin(few)]
    raise ParcelleError(
        f"norms.where: norms need {FEWEST_PEOPLE} unrelated people on one atlas, and one more for each site, but "
        f"{healthy.scans['person'].nunique()} pass this filter in all.",
        "See `parcelle inspect` for the values.",
    )


def with_sites_and_kin(scans: Selection, recipe: Recipe) -> Selection:
    """With a `_batch` for each site's scanner, and a `_group` for each person with their duplicates and relatives."""
    phenotypes, sited = Phenotypes(scans.scans, recipe), grouped_by_site(scans, recipe)
    families = phenotypes.families("columns.family", recipe.columns.family)
    keys = phenotypes.every("columns.scanner", recipe.columns.scanner).assign(_batch=sited.scans["_batch"])
    batches = keys.groupby(list(keys)[::-1], dropna=False).ngroup()
    return sited.assign(_batch=batches, _group=Kinship.of(scans, families).related)


def covariates_of(scans: Selection, recipe: Recipe) -> pd.DataFrame:
    return read_confounds(Phenotypes(scans.scans, recipe), scans.scans, recipe)[list(COVARIATES)]
