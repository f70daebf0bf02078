"""A model as a step of a scikit-learn pipeline."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.readers.in_memory import select_arrays

_NOISE_VOLUMES = 200


class Embedder(TransformerMixin, BaseEstimator):
    """From series or matrices to embeddings. The `parcelle.Model` is frozen, so it transforms without `fit`.

    Attributes:
        atlas_: The atlas of the scans that `fit` was given.
    """

    def __init__(self, model: Any, atlas: Any = None, tr: float | None = None) -> None:
        self.model = model
        self.atlas = atlas
        self.tr = tr

    def fit(self, X: Sequence[np.ndarray], y: Any = None) -> Self:
        """Check the first scan, and note its atlas. Nothing is learned."""
        (self.atlas_,) = self._select(list(X)[:1]).atlases.values()
        return self

    def transform(self, X: Sequence[np.ndarray]) -> np.ndarray:
        """An embedding for each scan."""
        return self.model.embed(list(X), self.atlas, self.tr)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names `embedder0`, `embedder1` and so on. The input's names are not used."""
        noise = self._noise()
        ((_, embeddings),) = self.model.backbone.covering(noise.atlases).embed_blocks(noise)
        return np.array([f"embedder{at}" for at in range(embeddings.shape[1])], dtype=object)

    def weights_to_connections(
        self, weights: np.ndarray, scans: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        """A linear model's weights on the embedding, as weights on the atlas's connections.

        The result is symmetric, and nilearn's `plot_connectome` draws it. It weighs connections as the model reads
        them, which for the default model is the matrix logarithm. Weights also serve to cancel noise, so to see
        which connections differ between people, use the pattern of `finetune`.

        Args:
            weights: [features], or [outputs, features] as in `coef_`, which gives [outputs, regions, regions].
                If a scaler stands between this step and the linear model, divide by its `scale_` first.
            scans: Needed unless the encoder is linear, as the default one is. The result is then the gradient of the
                score, averaged over these scans.
        """
        from parcelle.models.connection_weights import connection_weights

        chosen = self._noise() if scans is None else self._select(list(scans))
        rows = np.atleast_2d(np.asarray(weights, dtype=np.float32))
        backbone = self.model.backbone.covering(chosen.atlases)
        found = connection_weights(backbone, chosen, rows, real=scans is not None)
        return found if np.ndim(weights) > 1 else found[0]

    def _select(self, arrays: list[np.ndarray], atlas: Any = None) -> Selection:
        return select_arrays(arrays, self.model.atlases, atlas or self.atlas, self.tr)

    def _noise(self) -> Selection:
        """One made-up scan on the atlas, for what does not depend on the scan."""
        known = self.model.atlases
        atlas = getattr(self, "atlas_", self.atlas) or (next(iter(known)) if len(known) == 1 else None)
        atlas = known.get(atlas) if isinstance(atlas, str) else atlas
        if atlas is None:
            raise ParcelleError("The transformer does not know its scans' atlas yet.", "Fit it first.")
        return self._select([np.random.default_rng(0).normal(size=(_NOISE_VOLUMES, atlas.regions))], atlas)

    def __sklearn_clone__(self) -> Self:
        """Clones share the frozen model, where scikit-learn would copy its weights for every fold."""
        clone = copy.deepcopy(self, {id(each): each for each in (self.model, self.atlas)})
        clone.__dict__.pop("atlas_", None)
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
