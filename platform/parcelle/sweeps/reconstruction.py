"""Each row's reconstruction error, and the autoencoders' baselines: PCA and UMAP with as many dimensions."""

import warnings
from collections.abc import Callable

import numpy as np

from parcelle.connectome.correlation import present_pairs
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.heads.feature_sets import FeatureSet, unit_means
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.autoencoder.config import GraphLevelConfig
from parcelle.models.autoencoder.reconstruction import Reconstruction
from parcelle.models.backbone import Backbone
from parcelle.models.comparators.autoencoders import GraphLevelAutoencoder


def reduced_features(method: str, backbone: Backbone, training: Selection, scans: Selection) -> FeatureSet:
    """The `pca` or `umap` of one atlas's coarse edges, as fitted on the `training` scans."""
    (atlas,) = scans.atlases
    geometry = _geometry(backbone, atlas)
    triangles, known = _edges(geometry, scans)
    if method == "pca":
        vectors = geometry.pca.scores(triangles, known)
    else:
        vectors = _umap(_edges(geometry, training.on(atlas))[0], geometry.config)(triangles)
    return FeatureSet.of(*unit_means(scans, [(scans, vectors)])).slim()


def reconstruction_error(method: str | None, backbone: Backbone, scans: Selection) -> float | None:
    """The mean squared error over all entries of the coarse matrices, or None if nothing rebuilds them."""
    scans = scans[scans.scans["atlas"].isin(backbone.atlases)]
    decodes = isinstance(backbone.objective, Reconstruction | GraphLevelAutoencoder)
    if not len(scans) or not decodes or method not in (None, "probe", "full", "pca"):
        return None
    errors = _by_pca if method == "pca" else _by_network
    return float(np.concatenate([errors(backbone, block) for block in scans.blocks()]).mean())


def _by_pca(backbone: Backbone, block: Selection) -> np.ndarray:
    geometry = _geometry(backbone, *block.atlases)
    ((triangles, present),) = geometry.coarse(block)
    known = present_pairs(present)
    errors = (geometry.pca.rebuild(geometry.pca.scores(triangles, known)) - triangles) * known
    return 2 * np.square(errors).sum(axis=1) / present.sum(axis=1) ** 2


def _by_network(backbone: Backbone, block: Selection) -> np.ndarray:
    (atlas,) = block.atlases
    features = backbone.preprocessor(atlas).read(block)
    return backbone.apply(lambda batch: backbone.objective(batch)["matrix"], atlas, features)


def _geometry(backbone: Backbone, atlas: str) -> CoarseInput:
    geometry = backbone.preprocessor(atlas)
    if not isinstance(geometry, CoarseInput):
        raise ParcelleError(
            "The methods pca and umap take their regions and size from an autoencoder.",
            "Set `base: autoencoder`.",
        )
    return geometry


def _edges(geometry: CoarseInput, scans: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Coarse triangles with the mean in place of a dead region's, and which entries are real."""
    triangles, present = map(np.concatenate, zip(*geometry.coarse(scans), strict=True))
    known = present_pairs(present)
    return np.where(known, triangles, geometry.arrays["mean"]), known


def _umap(triangles: np.ndarray, config: GraphLevelConfig) -> Callable[[np.ndarray], np.ndarray]:
    try:
        with warnings.catch_warnings(action="ignore"):
            from umap import UMAP
    except ImportError:
        raise ParcelleError(
            "UMAP is an optional extra.", 'In parcelle\'s folder, run: pip install ".[umap]"'
        ) from None
    size, seed = config.autoencoder.latents, config.seed
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return UMAP(n_components=size, random_state=seed, n_jobs=1).fit(triangles).transform
