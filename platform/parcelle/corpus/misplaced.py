"""Sites whose scans do not fit the geometry that the rest of their corpus fits."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import misfits
from parcelle.corpus.columns import sites_of
from parcelle.corpus.selection import Selection

_SAMPLE, _FEWEST = 16, 3


def misplaced(scans: Selection) -> pd.Series:
    """A reason for each scan that does not fit, at sites where several do not. One such scan may only be noisy."""
    found: list[int] = []
    for name, atlas in scans.atlases.items():
        if not atlas.trusted_geometry:
            continue
        own, judge = scans.on(name), partial(_misfits, atlas)
        sites = sites_of(own.scans)
        members, suspect = sites.groupby(list(sites)).indices.values(), np.zeros(len(own), dtype=bool)
        samples = (replace(own, scans=own.scans.iloc[rows[:: -(-len(rows) // _SAMPLE)]]) for rows in members)
        for rows, (sample, wrong) in zip(members, own.map("Fit to the atlas", judge, samples), strict=True):
            suspect[rows] = wrong.sum() >= min(_FEWEST, max(len(sample), 2))
        for block, wrong in own[suspect].map("Fit to the atlas", judge):
            found += block.scans.index[wrong].tolist()
    return pd.Series("its regions are not in the order of its atlas, or it is noise", found, dtype=object)


def _misfits(atlas: Atlas, block: Selection) -> np.ndarray:
    assert atlas.geometry
    read = block.read().aligned_to(atlas)
    return misfits(atlas.geometry, read.triangles, read.present)
