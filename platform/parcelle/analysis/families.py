"""Who must never be split between training and test."""

import pandas as pd

from parcelle.analysis.columns import PLAIN_RECIPE
from parcelle.corpus.selection import Selection
from parcelle.people.duplicates import find_duplicates
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.study import linked_groups


def unrelated_groups(scans: Selection, family: str | None = None) -> pd.Series:
    """A number for each scan, which a person shares with their duplicates and family.

    Without the name of a `family` column, those are used that `finetune` would find.
    """
    families = Phenotypes(scans.scans, PLAIN_RECIPE).families(
        "--family", family or PLAIN_RECIPE.columns.family
    )
    return pd.Series(linked_groups(scans.scans, find_duplicates(scans), families), scans.scans.index)
