"""New correlation matrices from a trained autoencoder.

The generator is a diffusion model of the latents, and a Gaussian model of what they leave out. It is fitted as the
last stage of pretraining, and holds only statistics of its training group.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from parcelle.analysis.autoencoder import Autoencoder, require_autoencoder
from parcelle.bundle.contents import Part
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.connectome.matrix_functions import correlation_of, square_root
from parcelle.connectome.residuals import Decoded, ResidualModel
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.corpus.shards import scans_per_block
from parcelle.graph.batch import Features
from parcelle.model import Model
from parcelle.models.autoencoder.config import AutoencoderConfig
from parcelle.models.autoencoder.denoiser import Denoiser, Denoising
from parcelle.models.config import TrainConfig
from parcelle.training.engines import local_device
from parcelle.training.in_memory import fit_in_memory

_PREFIX = "generator:"
logger = logging.getLogger(__name__)

# The residual model is fitted in memory, on a random sample of at most this many values.
_RESIDUAL_VALUES = 8_000_000
_CENTRING_SAMPLES = 1536
_CALIBRATION_SAMPLES = 384
# A loss at one random noise level for each scan would be too noisy to stop by.
_VALIDATION_ROWS = 1024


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


def fit_generator(bundle: Model, training: Selection, validation: Selection) -> Model:
    """The bundle with a generator for each atlas that has enough training people."""
    settings = require_autoencoder(bundle)
    parts, least = dict(bundle.parts), least_people(settings)
    # Carried scans teach the autoencoder, but they are not the people whom the generator is to resemble.
    atlases = [atlas for atlas in training.atlases if settings.carry_to in (None, atlas)]
    for atlas in atlases if settings.diffusion.epochs else ():
        scans = training.on(atlas)
        if (people := scans.scans["person"].nunique()) < least:
            logger.warning(
                "No generator is fitted on %s: it needs %d training people and would copy these %d.",
                atlas,
                least,
                people,
            )
            continue
        logger.info("Fitting latent diffusion on %s.", atlas)
        parts |= _fit(Autoencoder(bundle, atlas), scans, validation.on(atlas)).parts()
    return replace(bundle, parts=parts)


def _fit(model: Autoencoder, training: Selection, validation: Selection) -> Generator:
    config, settings = model.bundle.config, model.settings.diffusion
    most = max(_RESIDUAL_VALUES // model.coarse_atlas.regions**2, 256)
    sampled = np.random.default_rng(config.seed).permutation(len(training)) < most
    blocks, kept, start = [], [], 0
    for block in model.encode(training):
        chosen = sampled[start : start + len(block.latents)]
        blocks.append(block.latents)
        kept.append(np.where(present_pairs(block.present[chosen]), block.triangles[chosen], np.nan))
        start += len(chosen)
    latents, real = np.concatenate(blocks), unpack(np.concatenate(kept))
    centre, scale = latents.mean(axis=0), np.maximum(latents.std(axis=0), 1e-6)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        denoiser = Denoiser(len(centre), settings.steps)
    held_out = None
    if len(validation):
        others = np.concatenate([block.latents for block in model.encode(validation)])
        others = np.tile(others, (max(_VALIDATION_ROWS // len(others), 1), 1))
        held_out = {model.atlas: _features((others - centre) / scale)}
    train = TrainConfig(
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        weight_decay=0,
        warmup=0,
        patience=settings.patience if held_out else None,
    )
    normalised = (latents - centre) / scale
    fit = partial(
        _train_denoiser, denoiser, train, config.seed, {model.atlas: _features(normalised)}, held_out
    )
    if config.cluster.device == "cpu":
        denoiser = fit("cpu")
    else:
        denoiser = training.executor.on_gpu("Latent diffusion", partial(fit, "auto"))

    fresh = denoiser.recentre(_CENTRING_SAMPLES, torch.Generator().manual_seed(config.seed)).numpy()
    fresh = fresh[: min(_CALIBRATION_SAMPLES, most)]
    decoded, drawn = (
        Decoded(each, model.decode(each * scale + centre)) for each in (normalised[sampled], fresh)
    )
    real, people = (
        np.where(np.isnan(real), decoded.matrices, real),
        training.scans["person"].factorize()[0][sampled],
    )
    residuals = ResidualModel.calibrated(
        real, decoded, people, drawn, settings.residual_components, config.seed, settings.blur
    )
    covariance = (latents - centre).T @ (latents - centre) / len(latents)
    return Generator(model, denoiser, centre, scale, covariance, residuals)


def _train_denoiser(
    denoiser: Denoiser,
    train: TrainConfig,
    seed: int,
    training: dict[str, Features],
    validation: dict[str, Features] | None,
    device: str,
) -> Denoiser:
    fit_in_memory(Denoising(denoiser), train, seed, training, validation, local_device(device))
    return denoiser.cpu()


def _features(latents: np.ndarray) -> Features:
    """The loop's batches are graphs, so the latents travel with the smallest one."""
    count = len(latents)
    return {
        "triangle": np.zeros((count, 1), np.float32),
        "present": np.ones((count, 2), bool),
        "latent": latents,
    }
