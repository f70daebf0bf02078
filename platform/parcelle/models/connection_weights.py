"""Take weights on an embedding back through the encoder, to weights on an atlas's connections."""

import numpy as np
import torch

from parcelle.connectome.correlation import unpack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import GraphBatch
from parcelle.models.backbone import Backbone
from parcelle.models.rows import ConnectivityRows


def connection_weights(backbone: Backbone, scans: Selection, weights: np.ndarray, real: bool) -> np.ndarray:
    """[K, E] weights -> [K, N, N]: the gradient of each score by the connections, averaged over `scans`.

    A linear encoder has the same gradient everywhere, so its scans need not be `real`.
    """
    ((name, atlas),) = scans.atlases.items()
    preprocessor, encoder = backbone.preprocessor(name), backbone.objective.eval().encoder
    if not isinstance(preprocessor, ConnectivityRows):
        raise ParcelleError(
            f"The {backbone.config.model.encoder} encoder reads coarser regions, and not the connections of {name}.",
            "Use the pattern that `finetune` gives.",
        )
    if not (real or encoder.linear):
        raise ParcelleError(
            f"The {backbone.config.model.encoder} encoder is not linear, so its weights depend on the scan.",
            "Give scans= to average over, such as the training scans.",
        )
    total = np.zeros((len(weights), *(preprocessor.atlas.regions,) * 2))
    for block in scans.blocks():
        batch = GraphBatch.unpack(name, preprocessor.read(block), backbone.device)
        with torch.enable_grad():
            batch.matrix.requires_grad_()
            embeddings = encoder.unscaled(batch).sum(dim=0)
        if weights.shape[1:] != embeddings.shape:
            raise ParcelleError(
                f"The weights have shape {weights.shape}, but an embedding has {len(embeddings)} features.",
                "Give the `coef_` of a linear model that was fitted on the embeddings themselves.",
            )
        for row, each in zip(total, torch.tensor(weights, device=backbone.device), strict=True):
            (gradient,) = torch.autograd.grad(embeddings, batch.matrix, each, retain_graph=True)
            # A connection stands twice in the matrix.
            row += (gradient + gradient.mT).sum(dim=0).cpu().numpy()
    pairs = preprocessor.atlas.regions * (preprocessor.atlas.regions - 1) // 2
    total *= unpack(np.broadcast_to(preprocessor.arrays.get("scale", 1.0), pairs), diagonal=0) / len(scans)
    if (order := atlas.order_of(preprocessor.atlas)) is None:
        return total
    return total[:, order][:, :, order] * np.outer(order >= 0, order >= 0)
