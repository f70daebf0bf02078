"""The comparators on the common loop."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

from parcelle.graph.augmentation import drop_regions
from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.models.autoencoder.config import GraphLevelConfig
from parcelle.models.autoencoder.encoder import correlations
from parcelle.models.comparators.config import GraphMAEConfig
from parcelle.models.comparators.convolutional import ConvolutionalEncoder, propagation
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.objective import Losses, Objective, weighted_mean
from parcelle.models.per_atlas import PerAtlas


class GraphLevelAutoencoder(Objective):
    """The geometry paper's loss, with another encoder and decoder."""

    def __init__(
        self,
        encoder: Callable[..., Encoder],
        decoder: Callable[..., nn.Module],
        config: GraphLevelConfig,
        fitted: Fitted,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder(config.autoencoder, fitted), decoder(config.autoencoder, fitted)

    def forward(self, batch: GraphBatch) -> Losses:
        target, pairs = correlations(batch)
        loss = weighted_mean((self.decoder(batch.atlas, self.encoder.embed(batch)) - target).square(), pairs)
        return {"loss": loss, "matrix": loss}


class GraphMAE(Objective):
    """Hou et al. (2022): mask regions' features, mask their codes again, and rebuild them under a cosine error."""

    encoder: ConvolutionalEncoder

    def __init__(self, config: GraphMAEConfig, fitted: Fitted) -> None:
        super().__init__()
        self.rate, self.encoder = config.gmae.rate, ConvolutionalEncoder(config.autoencoder, fitted, "mean")
        sizes = {atlas: len(each["node_scale"]) for atlas, each in fitted.items()}
        self.tokens = PerAtlas({atlas: nn.Embedding(1, size) for atlas, size in sizes.items()})
        self.outputs = PerAtlas(
            {atlas: nn.Linear(config.autoencoder.latents, size) for atlas, size in sizes.items()}
        )

    def forward(self, batch: GraphBatch) -> Losses:
        features, operator = batch.extras["nodes"], propagation(batch.matrix)
        noise = Noise(batch.extras["key"]).stream("mask")
        kept = drop_regions(torch.full_like(features[..., 0], self.rate), batch.present, noise)
        shown = features.where(kept.unsqueeze(2), self.tokens[batch.atlas].get_parameter("weight"))
        codes = self.encoder.encode(batch.atlas, shown, operator) * kept.unsqueeze(2)
        errors = (
            1 - F.cosine_similarity(self.outputs[batch.atlas](operator @ codes), features, dim=2)
        ).square()
        return {"loss": weighted_mean(errors, batch.present & ~kept)}
