"""The scans that an analysis is of."""

import logging

from parcelle.analysis.autoencoder import Autoencoder, require_autoencoder
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.selection import Selection
from parcelle.model import Model

logger = logging.getLogger(__name__)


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
