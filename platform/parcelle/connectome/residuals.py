"""A Gaussian model of what a decoder cannot rebuild from a few latents: personal detail, and sampling noise."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from parcelle.connectome.components import principal_axes
from parcelle.connectome.correlation import pack
from parcelle.connectome.matrix_functions import correlation_of, on_eigenvalues

# With few scans to a fitted direction, the direction would be one person's own residual.
SCANS_PER_DIRECTION = 8
_MOST_BLUR = 0.25
"""The share of the residual's variance that blurring may take."""
_OFFSETS = (1e-3, 1.0)
_BISECTIONS = 6


@dataclass(frozen=True)
class Decoded:
    """Latent vectors, and the matrices that the decoder makes of them."""

    latents: np.ndarray
    """[B, latents], normalised."""
    matrices: np.ndarray
    """[B, N, N]"""

    @property
    def design(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.latents)), self.latents])


def _logarithm(matrices: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
    return on_eigenvalues(matrices, lambda values: np.log(np.maximum(values, 0) + offset))


@dataclass(frozen=True)
class ResidualModel:
    """The difference in log(C + offset I) between a real and a decoded matrix, in the mean's eigenbasis.

    Noise added in that space gives valid matrices with a few large eigenvalues, as real ones have. Noise added to
    the connections themselves would not.
    """

    offset: np.ndarray
    """[1]"""
    basis: np.ndarray
    """[N, N]"""
    trend: np.ndarray
    """[1 + latents, N(N+1)/2]: the residual's mean, given the latent."""
    size: np.ndarray
    """[1 + latents + 1]: the same regression for the logarithm of the residual's length, and then its spread."""
    directions: np.ndarray
    """[components, N(N+1)/2]: the principal directions of the residual, when it is scaled to length 1."""
    scatter: np.ndarray
    """[N(N+1)/2]: each entry's standard deviation beyond those directions."""

    @classmethod
    def fit(cls, real: np.ndarray, decoded: Decoded, components: int, offset: float, blur: float = 0) -> Self:
        """`blur` adds noise to the trend, in standard errors, to hide what the decoder took from single scans."""
        basis = np.linalg.eigh(real.mean(axis=0))[1]
        rows, columns = np.triu_indices(len(basis))
        residuals = basis.T @ (_logarithm(real, offset) - _logarithm(decoded.matrices, offset)) @ basis
        residuals, design = residuals[:, rows, columns], decoded.design
        affordable = len(real) // SCANS_PER_DIRECTION
        if affordable < decoded.latents.shape[1]:
            design[:, 1:] = 0
        regress = np.linalg.pinv(design, rcond=1e-3)
        trend = regress @ residuals
        residuals -= design @ trend
        sizes = np.maximum(np.linalg.norm(residuals, axis=1), 1e-6)
        size = regress @ np.log(sizes)
        size = np.r_[size, np.std(np.log(sizes) - design @ size)]
        residuals /= sizes[:, None]
        axes, spread = principal_axes(
            np.array_split(residuals, len(real) // 256 + 1), min(components, affordable)
        )
        scatter = np.sqrt(np.mean(np.square(residuals - residuals @ axes.T @ axes), axis=0))
        share = min(len(trend) * blur**2 / len(real), _MOST_BLUR)
        # Seeded by the scans, so that no one who lacks them can draw the noise again and take it away.
        secret = np.random.default_rng(list(hashlib.sha256(real.tobytes()).digest()))
        trend += secret.standard_normal(trend.shape) * scatter * np.exp(size[0]) * (share / len(trend)) ** 0.5
        scatter *= (1 - share) ** 0.5
        fitted = np.array([offset]), basis, trend, size, axes * spread[:, None], scatter
        return cls(*(array.astype(np.float32) for array in fitted))

    @classmethod
    def calibrated(
        cls,
        real: np.ndarray,
        decoded: Decoded,
        people: np.ndarray,
        drawn: Decoded,
        components: int,
        seed: int,
        blur: float = 0,
    ) -> Self:
        """Fit with the offset that puts samples as far from the real scans as different people are from each other.

        A smaller offset gives the residual more weight. `drawn` are new latents to make the samples from.
        """
        edges = pack(real)
        between = np.where(people[:, None] == people, np.inf, _squared_distances(edges, edges))
        wanted, (low, high) = np.median(between.min(axis=1)), np.log(_OFFSETS)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            model = cls.fit(real, decoded, components, float(np.exp(middle)), blur)
            samples = pack(model.sample(drawn, np.random.default_rng(seed)))
            too_near = np.median(_squared_distances(samples, edges).min(axis=1)) < wanted
            low, high = (low, middle) if too_near else (middle, high)
        return model

    def unexplained(self, real: np.ndarray, decoded: Decoded) -> np.ndarray:
        """[B, N(N+1)/2]: the residuals of real matrices, less their trend."""
        logarithms = _logarithm(real, self.offset) - _logarithm(decoded.matrices, self.offset)
        rows, columns = np.triu_indices(len(self.basis))
        return (self.basis.T @ logarithms @ self.basis)[:, rows, columns] - decoded.design @ self.trend

    def sample(
        self, decoded: Decoded, random: np.random.Generator, shift: np.ndarray | float = 0
    ) -> np.ndarray:
        """Valid correlation matrices [B, N, N]: the decoded ones, each with a drawn residual plus `shift`."""
        count, design = len(decoded.latents), decoded.design
        noise = random.standard_normal((count, len(self.directions))) @ self.directions
        noise += random.standard_normal(noise.shape) * self.scatter
        noise *= np.exp(design @ self.size[:-1] + self.size[-1] * random.standard_normal(count))[:, None]
        rows, columns = np.triu_indices(len(self.basis))
        residuals = np.empty(decoded.matrices.shape)
        residuals[:, rows, columns] = residuals[:, columns, rows] = design @ self.trend + noise + shift
        logarithms = _logarithm(decoded.matrices, self.offset) + self.basis @ residuals @ self.basis.T
        return correlation_of(
            on_eigenvalues(logarithms, lambda logs: np.maximum(np.exp(logs) - self.offset, 0) ** 0.5)
        )


def _squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.square(points).sum(axis=1)[:, None] - 2 * points @ others.T + np.square(others).sum(axis=1)
