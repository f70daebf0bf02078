"""`parcelle predict`."""

from collections.abc import Sequence

import pandas as pd

from parcelle.cluster.executor import open_executor
from parcelle.core.output_table import table_file, write_table
from parcelle.corpus.resumable import resumable
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.heads.scoring import frozen_recipe
from parcelle.tracking.models import ModelLike, load


def predict(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    target: str | None = None,
    site: str | None = None,
) -> pd.DataFrame:
    """A table with a status for each scan, and a score and a prediction for those that pass the checks.

    Args:
        model: A model with a head.
        data: One corpus or several. No labels are needed.
        out: A .parquet, .csv, .tsv or .xlsx file to write the table to.
        overrides: `data.where`, `data.atlases`, and keys that say how phenotypes are read, as `key=value`.
        overwrite: Whether to replace that file.
        target: The recipe whose head to use, if the model has several.
        site: The site of all the scans, in place of a column of sites.
    """
    file = None if out is None else table_file(out, overwrite)
    loaded = load(model)
    chosen = frozen_recipe(loaded.head(target), overrides).data
    with (
        open_executor() as executor,
        resumable(select(data, chosen.where, chosen.atlases, executor), file) as scans,
    ):
        table = loaded.predict(scans, target=target, site=site, overrides=overrides)
        if file:
            write_table(file, table)
    return table
