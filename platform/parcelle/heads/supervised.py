"""Learn labels, through the encoder and a head for each atlas."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import nn

from parcelle.graph.batch import GraphBatch
from parcelle.models.encoder import Encoder
from parcelle.models.objective import Losses, Objective
from parcelle.models.per_atlas import PerAtlas


class Supervised(Objective):
    """A batch brings `label`, a class's number or a standardised value, and each scan's `importance`."""

    def __init__(self, encoder: Encoder, heads: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = PerAtlas(heads)

    def forward(self, batch: GraphBatch) -> Losses:
        embeddings, penalty = self.encoder.embed_for_labels(batch)
        scores, labels = self.heads[batch.atlas](embeddings), batch.extras["label"]
        if labels.is_floating_point():
            errors = (scores.squeeze(1) - labels).square()
        else:
            errors = F.cross_entropy(scores, labels, reduction="none")
        return {"loss": errors * batch.extras["importance"] + penalty}
