"""The atlases that are applied to images: label volumes and CIFTI dlabel files, given or downloaded."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.atlases.catalogue import standard_name
from parcelle.atlases.geometry import Geometry
from parcelle.core.errors import ParcelleError, concerning, suggest
from parcelle.readers.images.geometry import GeometryFiles, geometry_files, geometry_of
from parcelle.readers.images.label_images import (
    DLABEL,
    IMAGE_SUFFIXES,
    opened,
    read_label_volume,
    whole_labels,
)

logger = logging.getLogger(__name__)

FSL_TEMPLATE = "MNI152NLin6Asym"
"""The template that most atlases are in."""
_TEMPLATE_OF_GRID = {
    **dict.fromkeys([(91, 109, 91), (182, 218, 182)], FSL_TEMPLATE),
    **dict.fromkeys([(97, 115, 97), (193, 229, 193)], "MNI152NLin2009cAsym"),
}
_BASC = "7|12|20|36|64|122|197|325|444"


@dataclass(frozen=True, eq=False)
class ImageAtlas:
    name: str
    labels: tuple[str, ...]
    regions: np.ndarray
    """Each voxel's or grayordinate's place in `labels`, counted from 1; 0 is outside them all."""
    layout: Any
    """A volume's affine, or a dlabel's BrainModelAxis."""
    template: str | None = None
    geometry: Geometry | None = None

    @property
    def is_surface(self) -> bool:
        return self.regions.ndim == 1

    @cached_property
    def digest(self) -> str:
        where = repr(_grayordinates(self.layout)).encode() if self.is_surface else self.layout.tobytes()
        return hashlib.sha256(self.regions.tobytes() + where).hexdigest()

    def on(self, image: Any) -> np.ndarray:
        """`regions` for each of an image's voxels, in the order of its file, or for each of its grayordinates."""
        if self.is_surface:
            return self._on_grayordinates(image.header.get_axis(1))
        return _on_grid(self, image.shape[:3], tuple(image.affine.ravel()))

    def has_mesh_of(self, image: Any) -> bool:
        theirs = image.header.get_axis(1).nvertices
        return all(
            theirs.get(structure, count) == count for structure, count in self.layout.nvertices.items()
        )

    def _on_grayordinates(self, theirs: Any) -> np.ndarray:
        """Match by structure and vertex: data and atlas may each leave some out, such as the medial wall."""
        known = dict(zip(_grayordinates(self.layout), self.regions.tolist(), strict=True))
        return np.array([known.get(place, 0) for place in _grayordinates(theirs)])


def template_note(space: str | None, template: str | None) -> str:
    """A sentence to append if images in `space` are not in an atlas's template, which may be unknown."""
    if not (space or "").startswith("MNI") or space == (template or FSL_TEMPLATE):
        return ""
    theirs = f"the atlas is in {template}" if template else f"most atlases are in {FSL_TEMPLATE}"
    return f" The images are in {space} and {theirs}, so the regions may be off by a few mm."


def resampled(values: np.ndarray, affine: np.ndarray, shape: Sequence[int], target: np.ndarray) -> np.ndarray:
    """Whole numbers on another grid, by the nearest voxel, flat in the order of a NIfTI file."""
    from nibabel import Nifti1Image
    from nilearn.image import resample_img

    if values.shape != tuple(shape) or not np.allclose(affine, target, atol=1e-3):
        image = Nifti1Image(values.astype(np.int16), affine)
        values = np.asarray(
            resample_img(image, target, shape, "nearest", copy_header=True, force_resample=True).dataobj
        )
    return values.ravel(order="F")


def read_image_atlases(names: Sequence[str], geometry: GeometryFiles, download: bool) -> list[ImageAtlas]:
    """The atlases that `--atlas` names, or else all that `--geometry` does."""
    files = geometry_files(geometry)
    if None in files and (len(names) != 1 or len(files) > 1):
        raise ParcelleError("Name the atlas of each --geometry, as in --geometry NAME=IMAGE.")
    by_name = {name or names[0]: file for name, file in files.items()}
    wanted = {name.casefold(): name for name in names or by_name}
    if not wanted:
        raise ParcelleError(
            "These are images, and no atlas is named to cut them by.",
            "Give --atlas NAME, with --geometry NAME=IMAGE or --download.",
        )
    for name in by_name:
        if name.casefold() not in wanted:
            raise ParcelleError(
                f"--geometry is for {name}, which --atlas does not name.", suggest(name, names)
            )
    given = {name.casefold(): file for name, file in by_name.items()}
    if not download and (lacking := [name for key, name in wanted.items() if key not in given]):
        raise ParcelleError(
            f"To cut images, atlas {lacking[0]} needs its label image, which parcelle does not ship.",
            f"Give --geometry {lacking[0]}=IMAGE, or --download.",
        )
    return [
        _read(name, *((given[key], None) if key in given else _download(name)))
        for key, name in wanted.items()
    ]


def _read(name: str, path: Path, template: str | None) -> ImageAtlas:
    with concerning(path):
        if not path.name.lower().endswith(IMAGE_SUFFIXES):
            raise ParcelleError("Images are cut by a label image or a dlabel.nii, and it is neither.")
        return (
            _read_dlabel(name, path)
            if path.name.lower().endswith(DLABEL)
            else _read_volume(name, path, template)
        )


def _read_volume(name: str, path: Path, template: str | None) -> ImageAtlas:
    volume = read_label_volume(path)
    geometry = geometry_of(volume, path)
    values = geometry.values or ()
    regions = np.searchsorted(values, volume.labels, side="right").astype(np.int16)
    stated = re.search(r"(?:space|tpl)-(MNI[^\W_]*)", path.name)
    template = template or (stated[1] if stated else _TEMPLATE_OF_GRID.get(regions.shape))
    return ImageAtlas(name, tuple(map(str, values)), regions, volume.affine, template, geometry)


def _read_dlabel(name: str, path: Path) -> ImageAtlas:
    """A dlabel atlas. Its regions are those of its table, so one without a vertex keeps its place."""
    with opened(path) as image:
        if image.shape[0] != 1:
            raise ParcelleError(f"It has {image.shape[0]} maps.", "Save the one that is the atlas by itself.")
        keys, table = whole_labels(np.asarray(image.dataobj[0])), image.header.get_axis(0).label[0]
        models = image.header.get_axis(1)
    values = sorted({*table, *np.unique(keys).tolist()} - {0})
    names = tuple(table[value][0] if value in table else str(value) for value in values)
    labels = names if len(set(names)) == len(names) else tuple(map(str, values))
    return ImageAtlas(name, labels, np.searchsorted(values, keys, side="right"), models, "fsLR")


@lru_cache(maxsize=16)  # A study's runs nearly all have one grid.
def _on_grid(atlas: ImageAtlas, shape: tuple[int, ...], affine: tuple[float, ...]) -> np.ndarray:
    return resampled(atlas.regions, atlas.layout, shape, np.reshape(affine, (4, 4)))


def _grayordinates(models: Any) -> list[tuple[Any, ...]]:
    """A vertex is known by its structure and number, and a voxel by where it lies."""
    affine = np.eye(4) if models.affine is None else models.affine
    points = np.rint(models.voxel @ affine[:3, :3].T + affine[:3, 3]).astype(int).tolist()
    return [
        (structure, vertex) if vertex >= 0 else tuple(point)
        for structure, vertex, point in zip(models.name.tolist(), models.vertex.tolist(), points, strict=True)
    ]


def _download(name: str) -> tuple[Path, str]:
    """The label image that nilearn fetches into its data folder, and its template."""
    from nilearn import datasets

    known = standard_name(name)
    try:
        if found := re.fullmatch(r"schaefer([1-9]00|1000)(?:x(1?7))?", known):
            size, networks = int(found[1]), int(found[2] or 7)
            fetched = datasets.fetch_atlas_schaefer_2018(size, networks, resolution_mm=2, verbose=0)
            template = "MNI152NLin6Asym"
        elif known == "aal":
            fetched, template = datasets.fetch_atlas_aal("SPM12", verbose=0), "MNIColin27"
        elif found := re.fullmatch(f"basc0*({_BASC})", known):
            fetched = datasets.fetch_atlas_basc_multiscale_2015(resolution=int(found[1]), verbose=0)
            template = "MNI152NLin2009aSym"
        else:
            raise ParcelleError(
                f"--download has no atlas {name}. It has schaefer100 to schaefer1000 (with x7 or x17), aal and "
                f"basc7 to basc444.",
                f"For any other, give --geometry {name}=IMAGE.",
            )
    except (OSError, ValueError) as error:
        raise ParcelleError(
            f"Atlas {name} could not be downloaded ({error}).", f"Try again, or give --geometry {name}=IMAGE."
        ) from error
    logger.info("Atlas %s is %s.", name, fetched.maps)
    return Path(fetched.maps), template
