"""Which people a pretraining run uses, and which of them it holds out."""

import hashlib
import math

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.models.config import DataConfig


def partition(scans: Selection, config: DataConfig, seed: int) -> tuple[Selection, pd.Series]:
    """The scans of a share `data.fraction` of the people, and which of these are for validation.

    People have a fixed random order, so a smaller fraction's training people are among a larger one's.
    """
    people = sorted(
        scans.scans["person"].unique(), key=lambda who: hashlib.sha256(f"{seed}/{who}".encode()).digest()
    )
    people = people[: math.ceil(round(config.fraction * len(people), 6))]
    share = config.validation
    held = {
        who
        for at, who in enumerate(people)
        if math.ceil(round((at + 1) * share, 6)) > math.ceil(round(at * share, 6))
    }
    used = scans[scans.scans["person"].isin(people)]
    for _, on_atlas in used.scans.groupby("atlas")["person"]:
        if set(on_atlas) <= held:  # An atlas needs someone to learn from.
            held -= set(on_atlas)
    if share and not held:
        raise ParcelleError(
            f"data.validation={share} holds out whole people, and {len(people)} are too few.",
            "Add scans, or set data.validation=0.",
        )
    return used, used.scans["person"].isin(held)
