"""A Gaussian model of what a few latents drop: the fine, personal part of a matrix, and its sampling noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from parcelle.connectome.components import principal_axes
from parcelle.connectome.roots import correlation_of, square_root

# With few scans to a fitted direction, the direction would be one person's own residual.
SCANS_PER_DIRECTION = 8


def _design(latents: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(latents)), latents])


@dataclass(frozen=True)
class ResidualModel:
    """The difference between the square roots of a real and a decoded matrix, in the mean's eigenbasis.

    Adding it to a root and squaring gives a valid matrix, which adding noise to the entries would not.
    """

    basis: np.ndarray
    """[N, N]"""
    trend: np.ndarray
    """[1 + latents, N(N+1)/2]: the residual's mean, given the latent."""
    size: np.ndarray
    """[1 + latents + 1]: the same for the logarithm of its size, and then that logarithm's spread."""
    directions: np.ndarray
    """[components, N(N+1)/2]: what varies together, at size 1."""
    scatter: np.ndarray
    """[N(N+1)/2]: what varies alone."""

    @classmethod
    def fit(cls, real: np.ndarray, decoded: np.ndarray, latents: np.ndarray, components: int) -> Self:
        """From [B, N, N] matrices and their normalised [B, latents]."""
        basis = np.linalg.eigh(real.mean(axis=0))[1]
        rows, columns = np.triu_indices(len(basis))
        residuals = np.stack(
            [
                (basis.T @ (square_root(one) - square_root(other)) @ basis)[rows, columns]
                for one, other in zip(real, decoded, strict=True)
            ]
        )
        design, affordable = _design(latents), len(real) // SCANS_PER_DIRECTION
        if affordable < latents.shape[1] / 2:
            design[:, 1:] = 0
        regress = np.linalg.pinv(design, rcond=1e-3).astype(residuals.dtype)
        trend = regress @ residuals
        residuals -= design @ trend
        sizes = np.maximum(np.linalg.norm(residuals, axis=1), 1e-6)
        size = regress @ np.log(sizes)
        residuals /= sizes[:, None]
        axes, spread = principal_axes(
            np.array_split(residuals, len(real) // 256 + 1), min(components, affordable)
        )
        scatter = np.sqrt(np.mean(np.square(residuals - residuals @ axes.T @ axes), axis=0))
        fitted = (
            basis,
            trend,
            np.r_[size, np.std(np.log(sizes) - design @ size)],
            axes * spread[:, None],
            scatter,
        )
        return cls(*(array.astype(np.float32) for array in fitted))

    def sample(self, decoded: np.ndarray, latents: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Valid correlation matrices that are [B, N, N] `decoded` ones with a drawn residual."""
        count, design = len(decoded), _design(latents)
        noise = random.standard_normal((count, len(self.directions))) @ self.directions
        noise += random.standard_normal(noise.shape) * self.scatter
        sizes = np.exp(design @ self.size[:-1] + self.size[-1] * random.standard_normal(count))
        rows, columns = np.triu_indices(len(self.basis))
        residuals = np.empty(decoded.shape)
        residuals[:, rows, columns] = residuals[:, columns, rows] = (
            design @ self.trend + sizes[:, None] * noise
        )
        return correlation_of(square_root(decoded) + self.basis @ residuals @ self.basis.T)
