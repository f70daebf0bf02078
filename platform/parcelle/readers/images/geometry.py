"""What `--geometry` names: a label image in MNI space, or a table of regions' centres."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from parcelle.atlases.catalogue import match_built_in
from parcelle.atlases.geometry import Geometry
from parcelle.atlases.placing import from_centres, from_voxels, outside_brain
from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.storage import local_path
from parcelle.corpus.columns import find_column
from parcelle.readers.formats.grid import MAX_REGIONS
from parcelle.readers.formats.tables import read_table, typed
from parcelle.readers.images.label_images import IMAGE_SUFFIXES, LabelVolume, read_label_volume
from parcelle.readers.records import File

GeometryFiles: TypeAlias = File | Sequence[File] | Mapping[str, File]
_MOST_OUTSIDE = 0.05
"""Of the built-in atlases, AAL has the most outside, with 2%."""
_LEAST_EXTENT = 20.0  # mm
_NUMBERS = ("index", "id", "roi", "roi_label", "roi_number", "number", "label", "value", "region")
_NAMES = ("name", "roi_name", "region_name", "label", "region", "roi")


def geometry_files(given: GeometryFiles) -> dict[str | None, Path]:
    """The file for each atlas, from `[ATLAS=]FILE`. A file that names no atlas is under None."""
    pairs: list[tuple[str | None, File]] = list(given.items()) if isinstance(given, Mapping) else []
    for each in [given] if isinstance(given, str | os.PathLike) else [] if pairs else given:
        name, equals, file = os.fspath(each).partition("=")
        pairs.append((name, file) if equals and name and not Path(each).exists() else (None, each))
    files = {name: local_path(file) for name, file in pairs}
    if len(files) < len(pairs):
        raise ParcelleError("--geometry takes one file for each atlas.", "Name each one's, as in ATLAS=FILE.")
    for path in files.values():
        if not path.is_file():
            raise ParcelleError(f"--geometry: there is no file {path}.", "Check its path.")
    return files


def read_geometries(given: GeometryFiles) -> dict[str | None, Geometry]:
    return {name: _read(path) for name, path in geometry_files(given).items()}


def geometry_of(volume: LabelVolume, path: Path) -> Geometry:
    inside = np.argwhere(volume.labels > 0)
    _require_mni(
        inside[:: len(inside) // 50_000 + 1] @ volume.affine[:3, :3].T + volume.affine[:3, 3], "voxels"
    )
    return match_built_in(from_voxels(volume.labels, volume.affine, f"the label image {path.name}"))


def _read(path: Path) -> Geometry:
    table = None if path.name.lower().endswith(IMAGE_SUFFIXES) else read_table(path, "x")
    with concerning(path):
        return geometry_of(read_label_volume(path), path) if table is None else _of_table(table, path)


def _of_table(table: pd.DataFrame, path: Path) -> Geometry:
    """The geometry of a table of centres. Its rows are in the regions' order, unless a column numbers them."""
    axes = [find_column(table, axis) for axis in "xyz"]
    if None in axes:
        raise ParcelleError("A table of centres needs the columns x, y and z, in mm.", "Check its header.")
    if not 3 <= len(table) <= MAX_REGIONS:
        raise ParcelleError(
            f"It has {len(table):,} rows.", f"Give one for each of 3 to {MAX_REGIONS:,} regions."
        )
    table = typed(table)
    centres = table[axes].apply(pd.to_numeric, errors="coerce").astype(float)
    if len(bad := centres.index[~np.isfinite(centres).all(axis=1)]):
        raise ParcelleError(f"Row {bad[0]:,} lacks a number for x, y or z.", "Give each region its centre.")
    _require_mni(centres.to_numpy(), "centres")
    numbers, names = _distinct_column(table, _NUMBERS, True), _distinct_column(table, _NAMES, False)
    rows = table.index if numbers is None else numbers.sort_values().index
    return replace(
        from_centres(centres.loc[rows].to_numpy(), f"the centres in {path.name}"),
        names=None if names is None else tuple(names[rows]),
        values=None if numbers is None else tuple(map(int, numbers[rows])),
    )


def _distinct_column(table: pd.DataFrame, names: Sequence[str], numeric: bool) -> pd.Series | None:
    for column in filter(None, (find_column(table, name) for name in names)):
        values = table[column]
        if pd.api.types.is_numeric_dtype(values) == numeric and values.nunique() == len(values):
            return values
    return None


def _require_mni(points: np.ndarray, kind: str) -> None:
    outside, extent = outside_brain(points), np.ptp(points, axis=0).max()
    if outside.sum() > max(1, _MOST_OUTSIDE * len(points)):
        cause = f"{outside.mean():.0%} of its {kind} lie outside the brain"
    elif extent < _LEAST_EXTENT:
        cause = f"its {kind} span only {extent:.2g} mm"
    else:
        return
    raise ParcelleError(f"It is not in MNI space: {cause}.", "Give the atlas in MNI coordinates, in mm.")
