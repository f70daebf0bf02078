"""`parcelle atlases`."""

import pandas as pd

from parcelle.atlases.catalogue import list_built_in


def list_atlases() -> pd.DataFrame:
    """The atlases whose geometry is built in: `name`, `regions` and `source`."""
    return pd.DataFrame(list_built_in(), columns=["name", "regions", "source"])
