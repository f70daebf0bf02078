"""Which people a pretraining run uses, and which of them it holds out."""

import hashlib
import math

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.models.config import DataConfig
from parcelle.people.groups import Groups


def partition(scans: Selection, groups: Groups, config: DataConfig, seed: int) -> tuple[Selection, pd.Series]:
    """The scans of a share `data.fraction` of the groups, and which of these are for validation.

    Groups have a fixed random order, so a smaller fraction's training people are among a larger one's.
    """
    people = scans.scans["person"]
    # Naming a group after its first person keeps its place in the order when other people are added.
    first = pd.Series(np.asarray(groups), people.to_numpy()).sort_index().drop_duplicates()
    group = pd.Series(np.asarray(groups), people.index).map(dict(zip(first, first.index, strict=True)))
    order = sorted(first.index, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    order = order[: math.ceil(round(config.fraction * len(order), 6))]
    share = config.validation
    held = {
        name
        for at, name in enumerate(order)
        if math.ceil(round((at + 1) * share, 6)) > math.ceil(round(at * share, 6))
    }
    used, group = scans[group.isin(order)], group[group.isin(order)]
    for _, on_atlas in group.groupby(used.scans["atlas"]):
        if set(on_atlas) <= held:  # An atlas needs someone to learn from.
            held -= set(on_atlas)
    if share and not held:
        raise ParcelleError(
            f"data.validation={share} holds out whole people with their relatives, and {len(order)} unrelated "
            "people are too few.",
            "Add scans, or set data.validation=0.",
        )
    return used, group.isin(held)


def split_digest(used: Selection, held_out: pd.Series) -> str:
    """A name for a partition, which tells whether a later one is the same."""
    return hashlib.sha256(used.fingerprint.encode() + held_out.to_numpy().tobytes()).hexdigest()[:12]
