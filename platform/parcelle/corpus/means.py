"""The mean connectome of any number of scans, and their tangent features at it."""

from collections.abc import Callable

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import MeanConnectome
from parcelle.corpus.selection import SUMMED_TOGETHER, Selection
from parcelle.corpus.shared_tangents import TangentReference


def mean_connectome(
    scans: Selection, atlas: Atlas | None = None, scale: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """The mean Pearson matrix of scans on one atlas, streamed. Its regions are in the order of `atlas`, if given.

    `scale` is applied to each r first, and must keep 0, which marks a dead region.
    """
    order = atlas or next(iter(scans.atlases.values()))

    def add_up(piece: Selection) -> MeanConnectome:
        part = MeanConnectome(order.regions)
        for block in piece.blocks():
            read = block.read().aligned_to(order)
            part.add(scale(read.triangles), read.present)
        return part

    mean = MeanConnectome(order.regions)
    for _, part in scans.map("Means", add_up, scans.blocks(SUMMED_TOGETHER)):
        mean.merge(part)
    return mean.matrix()


def tangent_of(scans: Selection, atlas: Atlas, mean: np.ndarray) -> Callable[[Selection], np.ndarray]:
    """For blocks of `scans`: tangent features at a `mean` Pearson matrix whose regions are in the order of `atlas`."""
    tangent = scans.tangents.map_at(TangentReference(atlas, mean))
    return lambda block: tangent.of_stored(block.scans, block.read)
