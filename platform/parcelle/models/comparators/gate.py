"""GATE (Liu et al., 2021), without sampling: a perceptron on the edges, and factors of regions to rebuild them."""

import torch
from torch import Tensor, nn

from parcelle.connectome.correlation import unpack
from parcelle.graph.batch import GraphBatch
from parcelle.graph.structures import restrict
from parcelle.models.autoencoder.encoder import regions_of
from parcelle.models.comparators.config import Gate
from parcelle.models.encoder import Encoder, Fitted
from parcelle.models.per_atlas import PerAtlas


class GateInput(nn.Module):
    """GATE's first layer, on the centred upper triangle."""

    mean: Tensor

    def __init__(self, mean: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", mean, persistent=False)
        self.layer = nn.Linear(len(mean) * (len(mean) - 1) // 2, width)

    def forward(self, batch: GraphBatch) -> Tensor:
        rows, columns = torch.triu_indices(len(self.mean), len(self.mean), 1, device=self.mean.device)
        return self.layer(restrict(batch.matrix - self.mean, batch.present)[:, rows, columns])


class GateEncoder(Encoder):
    """GATE (Liu et al., 2021), without sampling: a perceptron on the connections."""

    def __init__(self, config: Gate, fitted: Fitted) -> None:
        super().__init__()
        width = config.decoder.feed_forward
        self.inputs = PerAtlas(
            {
                atlas: GateInput(torch.tensor(unpack(each["mean"])).float(), width)
                for atlas, each in fitted.items()
            }
        )
        self.latent = nn.Sequential(nn.GELU(), nn.Linear(width, config.latents))

    def embed(self, batch: GraphBatch) -> Tensor:
        return self.latent(self.inputs[batch.atlas](batch))


class GateDecoder(nn.Module):
    """Gives each region a vector of factors, and rebuilds the matrix as a weighted sum of their outer products."""

    def __init__(self, config: Gate, fitted: Fitted) -> None:
        super().__init__()
        width, factors = config.decoder.feed_forward, config.decoder.width
        self.hidden = nn.Sequential(nn.Linear(config.latents, width), nn.GELU())
        self.factors = PerAtlas(
            {atlas: nn.Linear(width, regions_of(each) * factors) for atlas, each in fitted.items()}
        )
        self.weights = nn.Parameter(torch.full((factors,), 4 / factors))

    def forward(self, atlas: str, latents: Tensor) -> Tensor:
        factors = self.factors[atlas](self.hidden(latents)).unflatten(1, (-1, len(self.weights)))
        return (factors * self.weights) @ factors.mT
