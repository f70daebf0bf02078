"""The last stage of pretraining an autoencoder: a model of its latents, and of what they leave out."""

import logging
from dataclasses import replace

import numpy as np
import torch

from parcelle.analysis.autoencoder import Autoencoder, require_autoencoder
from parcelle.analysis.generator import Generator, least_people
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.connectome.residuals import Decoded, ResidualModel
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.model import Model
from parcelle.models.autoencoder.denoiser import Denoiser, Denoising
from parcelle.models.config import TrainConfig
from parcelle.training.in_memory import fit_in_memory

logger = logging.getLogger(__name__)

# The residual model is fitted in memory, on a random sample of at most this many values.
_RESIDUAL_VALUES = 8_000_000
_CENTRING_SAMPLES = 1536
_CALIBRATION_SAMPLES = 384
# A loss at one random noise level for each scan would be too noisy to stop by.
_VALIDATION_ROWS = 1024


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
    fit_in_memory(Denoising(denoiser), train, config.seed, {model.atlas: _features(normalised)}, held_out)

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


def _features(latents: np.ndarray) -> Features:
    """The loop's batches are graphs, so the latents travel with the smallest one."""
    count = len(latents)
    return {
        "triangle": np.zeros((count, 1), np.float32),
        "present": np.ones((count, 2), bool),
        "latent": latents,
    }
