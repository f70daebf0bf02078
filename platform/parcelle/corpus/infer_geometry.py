"""Settle each atlas's geometry against a sample of a corpus's scans."""

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import infer_geometry, possible_geometries
from parcelle.core.storage import Location
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.shards import read_shard

SAMPLE = 25


def settle_on_scans(atlas: Atlas, location: Location, index: pd.DataFrame) -> Atlas:
    if not possible_geometries(atlas) or not (index["atlas"] == atlas.name).any():
        return atlas
    scans = sample(atlas, location, index)
    return infer_geometry(atlas, scans.triangles, scans.present)


def sample(atlas: Atlas, location: Location, index: pd.DataFrame) -> Connectomes:
    """The atlas's scans at evenly spaced rows of the index."""
    rows = index[index["atlas"] == atlas.name]
    rows = rows.iloc[np.unique(np.linspace(0, len(rows) - 1, SAMPLE).round().astype(int))]
    return Connectomes.concatenate(
        [
            read_shard(location / shard, atlas, part["_row"].values, part["tr"].values, series=False)
            for shard, part in rows.groupby("_shard")
        ]
    )
