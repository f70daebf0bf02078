"""A latent factor model of correlation matrices that starts from PCA. The networks learn its residual."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parcelle.connectome.correlation import unpack

_STEP = 0.7


class FactorModel(nn.Module):
    """Each region has a vector of factors that is linear in z, and correlations are their cosines."""

    mean: Tensor
    projection: Tensor
    step: Tensor
    sizes: Tensor

    def __init__(self, fitted: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        spread = np.where(fitted["spread"] > 0, fitted["spread"], np.inf)
        # Latents keep PCA's relative sizes, or their own principal components would be arbitrary.
        sizes = fitted.get("tangent_spread", fitted["spread"])
        sizes = np.where(sizes > 0, sizes / (sizes.mean() or 1), 1)
        # Each connection is twice in a square matrix.
        projection = unpack(fitted["axes"], diagonal=0).reshape(len(spread), -1) / (2 * spread[:, None])
        fixed = {
            "mean": unpack(fitted["mean"]),
            "projection": projection,
            "step": _STEP / spread**2,
            "sizes": sizes,
        }
        for name, array in fixed.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.centre = nn.Parameter(torch.tensor(fitted["factors"][0]))
        self.loadings = nn.Parameter(torch.tensor(fitted["factors"][1:]).flatten(1))

    def encode(self, matrix: Tensor, pairs: Tensor) -> Tensor:
        """PCA scores, moved one step down this model's squared error: -> [B, latents].

        PCA's variances stand for the Hessian of a Gauss-Newton step. Only the [B, N, N] `pairs` count.
        """
        scores = ((matrix - self.mean) * pairs).flatten(1) @ self.projection.T
        factors = self._factors(scores)
        lengths = factors.norm(dim=2, keepdim=True).clamp_min(1e-6)
        unit = factors / lengths
        pull = ((matrix - unit @ unit.mT) * pairs) @ unit
        pull = (pull - (pull * unit).sum(dim=2, keepdim=True) * unit) / lengths
        return (scores + self.step * (pull.flatten(1) @ self.loadings.T)) * self.sizes

    def decode(self, latents: Tensor) -> Tensor:
        unit = F.normalize(self._factors(latents / self.sizes), dim=2)
        return unit @ unit.mT

    def _factors(self, scores: Tensor) -> Tensor:
        return self.centre + (scores @ self.loadings).unflatten(1, self.centre.shape)
