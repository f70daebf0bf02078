"""`parcelle ingest`."""

from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.data.atlas import Atlas
from parcelle.data.connectomes import Connectomes
from parcelle.data.corpus import Corpus, Place, commit_corpus
from parcelle.data.shards import scans_per_block, write_shard
from parcelle.parallel import threaded_map
from parcelle.storage import Location


def ingest(source: str | Path, out: Place) -> Corpus:
    """Read the .npy series that a scans table lists into a new corpus."""
    location, folder = Location.of(out), Path(source).parent
    location.require_empty()
    table = pd.read_csv(source, sep="\t", dtype=dict.fromkeys(("subject", "visit", "task", "run"), str))
    acquisition = table["subject"]
    for column, entity in (("visit", "ses"), ("task", "task"), ("run", "run")):
        if column in table:
            acquisition = acquisition + f"_{entity}-" + table[column]
    table = table.assign(acquisition=acquisition, scan=acquisition + "_" + table["atlas"])
    atlases, blocks = {}, []
    for name, rows in table.groupby("atlas"):
        atlases[name] = Atlas(name, np.load(folder / rows["path"].iloc[0]).shape[1])
        size = scans_per_block(atlases[name].regions)
        blocks += [rows.iloc[start : start + size] for start in range(0, len(rows), size)]

    def write(rows: pd.DataFrame) -> pd.DataFrame:
        series = [np.load(folder / path) for path in rows["path"]]
        stored = write_shard(location, [Connectomes.from_series(atlases[rows["atlas"].iloc[0]], series)])
        return rows.drop(columns=["path", "atlas"]).join(stored.set_index(rows.index))

    index = pd.concat(threaded_map(write, blocks)).sort_index().assign(cohort=location.name)
    return commit_corpus(location, index, atlases.values())
