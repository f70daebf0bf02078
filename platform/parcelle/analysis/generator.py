"""New correlation matrices from a trained autoencoder. A bundle holds only statistics of its training group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from parcelle.analysis.autoencoder import Autoencoder, require_autoencoder
from parcelle.bundle.contents import Part
from parcelle.connectome.matrix_functions import correlation_of, square_root
from parcelle.connectome.residuals import Decoded, ResidualModel
from parcelle.core.errors import ParcelleError
from parcelle.corpus.shards import scans_per_block
from parcelle.model import Model
from parcelle.models.autoencoder.config import AutoencoderConfig
from parcelle.models.autoencoder.denoiser import Denoiser

_PREFIX = "generator:"


def least_people(config: AutoencoderConfig) -> int:
    """With no more people than latents, the decoder can rebuild each of them, and samples would be copies."""
    return config.latents + 2


def generator_atlases(bundle: Model) -> list[str]:
    return [name.removeprefix(_PREFIX) for name in bundle.parts if name.startswith(_PREFIX)]


def no_generator(bundle: Model, atlas: str | None = None) -> str:
    return (
        f"The model has no generator{f' for atlas {atlas}' if atlas else ''}. `parcelle pretrain` fits one if "
        "train.epochs and autoencoder.diffusion.epochs are above 0 and there are "
        f"{least_people(require_autoencoder(bundle))} or more training people; fine-tuning removes it."
    )


@dataclass(frozen=True)
class Generator:
    model: Autoencoder
    denoiser: Denoiser
    centre: np.ndarray
    scale: np.ndarray
    covariance: np.ndarray
    """The mean, standard deviation and covariance of the training latents."""
    residuals: ResidualModel

    def parts(self) -> dict[str, Part]:
        arrays = {"centre": self.centre, "scale": self.scale, "covariance": self.covariance}
        arrays |= {f"denoiser.{name}": each.numpy() for name, each in self.denoiser.state_dict().items()}
        arrays |= {f"residuals.{name}": each for name, each in vars(self.residuals).items()}
        return {_PREFIX + self.model.atlas: Part({"steps": len(self.denoiser.betas)}, arrays)}

    @classmethod
    def of(cls, model: Autoencoder) -> Self:
        if model.atlas not in generator_atlases(model.bundle):
            raise ParcelleError(no_generator(model.bundle, model.atlas))
        part = model.bundle.parts[_PREFIX + model.atlas]

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {
                key.removeprefix(prefix): each for key, each in part.arrays.items() if key.startswith(prefix)
            }

        centre, scale, covariance = (part.arrays[name] for name in ("centre", "scale", "covariance"))
        denoiser = Denoiser(len(centre), part.settings["steps"])
        denoiser.load_state_dict({name: torch.tensor(each) for name, each in group("denoiser.").items()})
        return cls(model, denoiser, centre, scale, covariance, ResidualModel(**group("residuals.")))

    def normalise(self, latents: np.ndarray) -> np.ndarray:
        return (latents - self.centre) / self.scale

    def sample(self, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of drawn latents [B, latents], and their valid matrices [B, K, K] with drawn residuals."""
        random = np.random.default_rng(seed)
        for start in range(0, count, self.block_size):
            yield self.scans_at(self.draw(min(self.block_size, count - start), random), random)

    @property
    def block_size(self) -> int:
        return scans_per_block(self.model.coarse_atlas.regions)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Normalised latents."""
        return self.denoiser.sample(count, torch.Generator().manual_seed(int(random.integers(2**32)))).numpy()

    def scans_at(
        self, normalised: np.ndarray, random: np.random.Generator, shift: np.ndarray | float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The latents at their own scale, and their matrices, whose residuals are drawn about `shift`."""
        latents = normalised * self.scale + self.centre
        return latents, self.residuals.sample(Decoded(normalised, self.model.decode(latents)), random, shift)

    def component(self, number: int) -> np.ndarray:
        """One standard deviation along a principal component of the training latents, counted from 1."""
        variances, axes = np.linalg.eigh(self.covariance)
        axis = axes[:, -number]
        return axis * np.sign(axis[np.abs(axis).argmax()]) * np.sqrt(max(variances[-number], 0))

    def walk(self, start: np.ndarray, end: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Like `sample`, at even steps along a line. No residual is drawn, so only the latent differs."""
        line, size = np.linspace(start, end, count), self.block_size
        for at in range(0, count, size):
            yield line[at : at + size], correlation_of(square_root(self.model.decode(line[at : at + size])))
