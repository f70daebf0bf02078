"""Restoring arrays in memory."""

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import unpack
from parcelle.corpus.selection import Selection
from parcelle.models.backbone import Backbone
from parcelle.restoration.estimates import restore_site, target_atlas, usable_scans


def restore_arrays(
    backbone: Backbone, scans: Selection, shrink: bool, to: str | Atlas | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """See `Model.restore`."""
    known = [to] if isinstance(to, Atlas) else backbone.atlases.values()
    target = target_atlas(to if isinstance(to, str) else to.name, None, known) if to else None
    usable, reasons = usable_scans(backbone, scans, shrink)
    found, rows = restore_site(backbone, usable.read(series=True), shrink, target), usable.scans.index
    present = found.scans.present
    matrices = np.full((len(scans), present.shape[1], present.shape[1]), np.nan, np.float32)
    matrices[rows] = np.where(present[:, :, None] & present[:, None], unpack(found.scans.triangles), np.nan)
    table = pd.DataFrame(found.columns, rows).reindex(scans.scans.index)
    return matrices, table.assign(reason=reasons)
