"""A corpus as a PyTorch Geometric dataset."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data, Dataset
from torch_geometric.utils import dense_to_sparse

from parcelle.core.config import validate
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.store import Place
from parcelle.graph.batch import GraphBatch
from parcelle.graph.config import DensityConfig
from parcelle.graph.structures import Graph


class CorpusDataset(Dataset):
    """A graph for each scan, read when it is asked for. `scans` is their table, and `classes` names those of `y`."""

    def __init__(self, selection: Selection, graph: DensityConfig, label: str | None) -> None:
        super().__init__()
        self._selection, self._graph = selection, graph
        self.scans = selection.scans.filter(regex="^[^_]").reset_index(drop=True)
        self.classes: list[str] = []
        self._labels: torch.Tensor | None = None
        if label and label not in self.scans:
            raise ParcelleError(f"The scans have no column {label}.", suggest(label, self.scans))
        if label and pd.api.types.is_numeric_dtype(self.scans[label]):
            self._labels = torch.tensor(self.scans[label].to_numpy(np.float32))
        elif label:
            codes, classes = pd.factorize(self.scans[label], sort=True)
            self._labels, self.classes = torch.tensor(codes), list(classes)

    def len(self) -> int:
        return len(self._selection)

    def get(self, idx: int) -> Data:
        read = self._selection[np.arange(self.len()) == idx].read()
        batch = GraphBatch.unpack(read.atlas.name, {"triangle": read.triangles, "present": read.present})
        edge_index = dense_to_sparse(Graph.build(batch.matrix, batch.present, self._graph).links[0])[0]
        return Data(
            x=batch.matrix[0],
            edge_index=edge_index,
            edge_weight=batch.matrix[0][edge_index[0], edge_index[1]],
            y=None if self._labels is None else self._labels[idx : idx + 1],
            pos=read.atlas.geometry and torch.tensor(read.atlas.geometry.centres),
            present=batch.present[0],
        )


def to_pyg(
    data: Place | Sequence[Place],
    atlas: str | None = None,
    label: str | None = None,
    where: str | None = None,
    density: float = 0.2,
) -> CorpusDataset:
    """The scans on one atlas as graphs, whose node features are rows of the Pearson matrix.

    Args:
        data: One corpus or several.
        atlas: It may be left out if there is only one.
        label: The column for `y`. Classes are numbered in alphabetical order, and a missing one is -1.
        where: A filter, as `data.where` is.
        density: The share of each region's connections, the strongest, that are edges.
    """
    selection = select(data, where, [atlas] if atlas else None)
    if len(selection.atlases) > 1:
        raise ParcelleError(
            "Graphs of one dataset share an atlas.", f"Give atlas=, one of: {', '.join(selection.atlases)}."
        )
    return CorpusDataset(selection, validate(DensityConfig, {"density": density}), label)
