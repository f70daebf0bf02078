"""A trained autoencoder on one atlas, in NumPy, and the choice of that atlas for an analysis."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.selection import Selection
from parcelle.model import Model
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.autoencoder.config import AutoencoderConfig
from parcelle.models.autoencoder.reconstruction import Reconstruction

_SCANS_AT_ONCE = 16
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoded:
    """A block of scans on the model's coarse regions."""

    scans: pd.DataFrame
    triangles: np.ndarray
    present: np.ndarray
    latents: np.ndarray


def require_autoencoder(bundle: Model) -> AutoencoderConfig:
    """The settings of a model that must be the geometry paper's."""
    if not isinstance(bundle.backbone.objective, Reconstruction):
        raise ParcelleError(
            "This needs the geometry paper's autoencoder, but model.encoder is "
            f"{bundle.config.model.encoder}.",
            "Train one with `parcelle pretrain autoencoder --data CORPUS --name NAME`.",
        )
    return bundle.backbone.objective.config


class Autoencoder:
    def __init__(self, bundle: Model, atlas: str) -> None:
        require_autoencoder(bundle)
        preprocessor, objective = bundle.backbone.preprocessor(atlas), bundle.backbone.objective
        assert isinstance(preprocessor, CoarseInput) and isinstance(objective, Reconstruction)
        self.bundle, self.atlas, self.preprocessor, self._objective = (
            bundle,
            atlas,
            preprocessor,
            objective.eval(),
        )
        self.settings = objective.config
        self.coarse_atlas = preprocessor.coarse_atlas

    @property
    def region_order(self) -> np.ndarray:
        """The coarse regions, along the template's first gradient."""
        return np.argsort(self.preprocessor.arrays["template"][:, 0])

    def encode(self, scans: Selection) -> Iterator[Encoded]:
        for block in scans.blocks():
            features = self.preprocessor.read(block)
            latents = self.bundle.backbone.embed_features(self.atlas, features)
            yield Encoded(block.scans, features["triangle"], features["present"], latents)

    @torch.no_grad()
    def decode(self, latents: np.ndarray) -> np.ndarray:
        """[B, latents] -> symmetric [B, K, K], as the decoder gives them."""
        values = torch.tensor(latents, dtype=torch.float32, device=next(self._objective.parameters()).device)
        decoded = [self._objective.decode(self.atlas, some) for some in values.split(_SCANS_AT_ONCE)]
        return torch.cat(decoded).cpu().numpy()


def analysed_scans(bundle: Model, scans: Selection, atlas: str | None) -> tuple[Autoencoder, Selection]:
    """The model and the scans on one atlas."""
    require_autoencoder(bundle)
    atlas = _atlas(bundle, scans, atlas)
    bundle.backbone.check(scans.on(atlas))
    return Autoencoder(bundle, atlas), scans.on(atlas)


def _atlas(bundle: Model, scans: Selection, atlas: str | None) -> str:
    counts = scans.scans["atlas"].value_counts()
    shared = sorted(set(counts.index) & set(bundle.atlases))
    if not shared:
        raise ParcelleError(
            f"The model knows {', '.join(bundle.atlases)}, but the scans are on {', '.join(counts.index)}.",
            "Pretrain an autoencoder on their atlas.",
        )
    if atlas is None:
        atlas = max(shared, key=lambda name: (counts[name], bundle.atlases[name].regions))
        if len(shared) > 1:
            logger.info("Of the atlases %s, %s is analysed. Choose with --atlas.", ", ".join(shared), atlas)
    elif atlas not in shared:
        raise ParcelleError(f"--atlas: the model and the scans do not share {atlas}.", suggest(atlas, shared))
    return atlas
