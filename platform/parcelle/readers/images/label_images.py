"""Open an image, and read an atlas's label image."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.atlases.catalogue import STRAY_VALUES, built_in
from parcelle.core.errors import ParcelleError
from parcelle.readers.formats.binary import load_cifti
from parcelle.readers.formats.grid import MAX_REGIONS
from parcelle.readers.formats.links import require_content

IMAGE_SUFFIXES = (".nii", ".nii.gz", ".img", ".hdr", ".mgz", ".mgh")
DLABEL = ".dlabel.nii"
_CIFTI = (DLABEL, ".dtseries.nii")
_MOST_VOXELS = 100_000_000
_MOST_COMPRESSION = 1032
"""The best that gzip can do."""


@dataclass(frozen=True)
class LabelVolume:
    labels: np.ndarray
    """3-D whole numbers, 0 outside the regions."""
    affine: np.ndarray


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The image as nibabel loads it. Any damage that is met inside the block raises a ParcelleError."""
    import nibabel

    try:
        size = require_content(path)
        image = load_cifti(path) if path.name.lower().endswith(_CIFTI) else nibabel.load(path)
        _check_declared_size(image, path, size)
        yield image
    except (ParcelleError, MemoryError):
        raise
    except Exception as error:  # nibabel passes on the errors of whatever it uses.
        raise ParcelleError(f"It is not a readable image ({error}).", "Copy or make it again.") from error


def _check_declared_size(image: Any, path: Path, size: int) -> None:
    """Memory is set aside by what a header declares, so that must be within the limit, and within the file."""
    shape, name = " × ".join(f"{side:,}" for side in image.shape), path.name.lower()
    if len(image.shape) > 2 and math.prod(image.shape[:3]) > _MOST_VOXELS:
        raise ParcelleError(
            f"Its header declares {shape} values, and the limit is {_MOST_VOXELS:,} voxels in a volume.",
            "Resample it to 1 mm or coarser.",
        )
    declared = math.prod(image.shape) * image.dataobj.dtype.itemsize
    if not name.endswith(".hdr") and declared > size * (_MOST_COMPRESSION if name.endswith("gz") else 1):
        raise ParcelleError(
            f"It is not a readable image: its header declares {shape} values, more than its {size:,} bytes can hold.",
            "Copy or make it again.",
        )


def read_label_volume(path: Path) -> LabelVolume:
    if path.name.lower().endswith(DLABEL):
        raise ParcelleError(
            "A dlabel file does not say where its vertices lie.", "Give the atlas's volume, or its centres."
        )
    with opened(path) as image:
        if len(image.shape) < 3 or np.prod(image.shape[3:]) > 1:
            raise ParcelleError(
                f"It has shape {image.shape}, and a label image is one 3-D volume.",
                "If it holds a map for each region, label each voxel with its likeliest region.",
            )
        if not image.header.get("sform_code", 1) and not image.header.get("qform_code", 1):
            raise ParcelleError(
                "Its header does not say where it lies in MNI space.", "Set its sform or qform."
            )
        labels = whole_labels(np.asarray(image.dataobj).reshape(image.shape[:3]))
    values = set(np.unique(labels[labels > 0]))
    for name, stray in STRAY_VALUES.items():
        if (known := built_in(name)) and values == {stray, *(known.values or ())}:
            labels[labels == stray] = 0
    return LabelVolume(labels, image.affine)


def whole_labels(values: np.ndarray) -> np.ndarray:
    """The values as int32, if they are the labels of an atlas."""
    found = np.nan_to_num(values[values != 0], nan=0, posinf=-1, neginf=-1)
    count = len(np.unique(np.rint(found[found != 0])))
    # A header's scale factor can leave labels a little off whole numbers.
    if (found < 0).any() or (np.abs(found - np.rint(found)) > 0.01).any():
        raise ParcelleError(
            "It is not a label image: its values are not all whole numbers from 0 up.",
            "If it was resampled, do that again with nearest-neighbour interpolation.",
        )
    if not 3 <= count <= MAX_REGIONS:
        raise ParcelleError(
            f"It is not a label image of 3 to {MAX_REGIONS:,} regions: it has {count:,} values besides 0.",
            "Give an image in which each region's voxels hold that region's number.",
        )
    return (
        np.rint(np.nan_to_num(values)).astype(np.int32)
        if values.dtype.kind == "f"
        else values.astype(np.int32)
    )
