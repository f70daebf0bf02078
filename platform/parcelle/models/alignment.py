"""One scan on two atlases is a pair of views, which shows how their regions correspond better than overlap does."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.geometry import softened
from parcelle.atlases.modes import MODES, anchor_modes
from parcelle.connectome.correlation import unpack
from parcelle.corpus.selection import Selection
from parcelle.models.preprocessor import Preprocessor

FEWEST_PAIRS = 50
_MOST_VALUES = 40_000_000
"""Of the finer atlas's matrices. More scans than that hardly change the map."""
_SOFTENING = 0.03
_COVERED = 0.1
_KEYS = ["person", "acquisition"]

logger = logging.getLogger(__name__)


def align_atlases(
    fitted: Mapping[str, Preprocessor[Any]], known: Mapping[str, Any], scans: Selection
) -> None:
    """Refit each newly `fitted` projection, finest atlas first, towards the settled atlas with most scans in common."""
    settled = [each for name, each in known.items() if each.placed and name in scans.atlases]
    for own in sorted(
        (each for each in fitted.values() if each.placed), key=lambda each: -each.atlas.regions
    ):
        # A coarser partner would cost this atlas its detail.
        finer = [each for each in settled if each.atlas.regions >= own.atlas.regions]
        options = [(_pairs(scans, own.atlas.name, each.atlas.name), each) for each in finer]
        enough = [each for each in options if len(each[0]) >= FEWEST_PAIRS]
        if enough:
            pairs, partner = max(enough, key=lambda each: len(each[0]) * each[1].atlas.regions)
            logger.info(
                "Aligning %s to %s, from %d scans on both.", own.atlas.name, partner.atlas.name, len(pairs)
            )
            own.arrays["projection"] = _aligned(own, partner, scans, pairs)
        settled.append(own)


def _pairs(scans: Selection, own: str, partner: str) -> pd.DataFrame:
    """The row labels of each recording's scans on both atlases."""
    first, second = (
        scans.on(name).scans[_KEYS].drop_duplicates().reset_index(names=role)
        for role, name in (("own", own), ("partner", partner))
    )
    return first.merge(second, on=_KEYS)


def _aligned(
    own: Preprocessor[Any], partner: Preprocessor[Any], scans: Selection, pairs: pd.DataFrame
) -> np.ndarray:
    """A step of Procrustes from the geometric P, towards the P under which both views differ alike from their means.

    With X on this atlas and Y on the partner's, whose projection is Q, that is the polar factor of Σ Q Y Qᵀ P X.
    """
    ours, theirs = own.arrays["projection"], partner.arrays["projection"]
    pairs = pairs.iloc[:: len(pairs) * partner.atlas.regions**2 // _MOST_VALUES + 1]

    def centred(preprocessor: Preprocessor[Any], rows: pd.Series) -> np.ndarray:
        blocks = replace(scans, scans=scans.scans.loc[rows]).map("Alignment", preprocessor.read)
        triangles = np.concatenate([features["triangle"] for _, features in blocks])
        for cohort in pairs.groupby(scans.scans.loc[rows, "cohort"].to_numpy()).indices.values():
            triangles[cohort] -= triangles[cohort].mean(axis=0)
        return unpack(triangles, diagonal=0)

    own_view, partner_view = centred(own, pairs["own"]), centred(partner, pairs["partner"])
    carried = (theirs.T @ ours) @ own_view
    agreement = partner_view.reshape(-1, len(theirs.T)).T @ carried.reshape(-1, len(ours.T))
    covered = np.square(theirs).sum(axis=1, keepdims=True) > _COVERED
    modes = anchor_modes()[:MODES]
    return np.where(covered, modes.T @ softened(modes @ theirs @ agreement, _SOFTENING), ours)
