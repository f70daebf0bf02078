"""From one run's image to its regions' series, on all atlases at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from scipy import sparse

from parcelle.core.errors import concerning
from parcelle.readers.images.denoising import read_denoising
from parcelle.readers.images.image_atlases import ImageAtlas, resampled
from parcelle.readers.images.label_images import opened
from parcelle.readers.images.runs import Bold

_VALUES_AT_ONCE = 4_000_000


def regional_series(bold: Bold, atlases: Sequence[ImageAtlas], strategy: str) -> list[np.ndarray]:
    """A denoised [T, N] series for each atlas: zero for a dead region, and NaN for a volume that is left out.

    It reads the image once, a piece at a time, and needs nothing but its arguments and the run's files.
    """
    denoising = read_denoising(bold, strategy)
    with opened(bold.path) as image:
        inside = _brain_mask(bold, image)
        weights = sparse.vstack(
            [_averaging(atlas.on(image) * inside, len(atlas.labels)) for atlas in atlases]
        )
        means = (_of_volumes if bold.desc else _of_grayordinates)(image, weights)
    ends = np.cumsum([len(atlas.labels) for atlas in atlases])
    return np.split(denoising.apply(means).astype(np.float32), ends[:-1], axis=1)


def _brain_mask(bold: Bold, image: Any) -> np.ndarray | bool:
    if bold.mask is None:
        return True
    with concerning(bold.mask.name), opened(bold.mask) as mask:
        inside = np.asarray(mask.dataobj).reshape(mask.shape[:3]) > 0
    return resampled(inside, mask.affine, image.shape[:3], image.affine) > 0


def _averaging(regions: np.ndarray, count: int) -> sparse.csr_array:
    """[N, V]: its product with V values is each region's mean. `regions` counts from 1."""
    places = np.flatnonzero(regions)
    rows = regions[places] - 1
    return sparse.csr_array((1 / np.bincount(rows)[rows], (rows, places)), shape=(count, len(regions)))


def _of_volumes(image: Any, weights: sparse.csr_array) -> np.ndarray:
    stored, voxels, file = image.dataobj, weights.shape[1], Path(image.get_filename())
    means = np.empty((image.shape[3], weights.shape[0]))
    # Decompressing is most of the work, and ISA-L does it faster than zlib.
    with igzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
        stream.read(stored.offset)
        for mean in means:
            volume = np.frombuffer(stream.read(voxels * stored.dtype.itemsize), stored.dtype, voxels)
            mean[:] = _product(weights, volume)
        stream.read(1)  # At its end, gzip checks the file against its checksum.
    return means * stored.slope


def _of_grayordinates(image: Any, weights: sparse.csr_array) -> np.ndarray:
    """CIFTI stores each grayordinate's whole series together."""
    (volumes, places), columns = image.shape, weights.tocsc()
    step = max(1, _VALUES_AT_ONCE // volumes)
    parts = (slice(start, start + step) for start in range(0, places, step))
    return np.transpose(sum(_product(columns[:, part], image.dataobj[:, part].T) for part in parts))


def _product(weights: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """A missing value counts as zero, as it does for nilearn."""
    values = values.astype(np.float64)
    product = weights @ values
    return product if np.isfinite(product).all() else weights @ np.nan_to_num(values, posinf=0, neginf=0)
