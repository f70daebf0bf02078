"""Compute a new atlas's geometry, from its voxels or from its regions' centres alone."""

from functools import cache

import numpy as np
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.atlases.anchors import (
    ANCHORS,
    NETWORKS,
    VOXEL,
    anchor_centres,
    anchor_volumes,
    grey_matter,
    landmarks,
)
from parcelle.atlases.geometry import Geometry

_REACH, _MOST_REACH = 1.2, 30.0
"""A region reaches this many times the usual distance between neighbouring centres, and at most this many mm."""
_MARGIN = 6.0  # mm


def from_voxels(labels: np.ndarray, affine: np.ndarray, source: str) -> Geometry:
    """The geometry of a 3-D array of whole numbers, whose regions are its positive values in ascending order."""
    inside = labels > 0
    values, regions = np.unique(labels[inside], return_inverse=True)
    points = np.argwhere(inside) @ affine[:3, :3].T + affine[:3, 3]
    sizes = np.bincount(regions)
    centres = np.stack([np.bincount(regions, axis) / sizes for axis in points.T], axis=1)
    volume = abs(np.linalg.det(affine[:3, :3]))
    return _place(points, regions, volume, centres, source, tuple(int(value) for value in values))


def from_centres(centres: np.ndarray, source: str) -> Geometry:
    """Each region is taken to be the grey matter that is nearest to its centre, and within reach: [N, 3]."""
    tree, grey = scipy.spatial.KDTree(centres), grey_matter()
    reach = min(_REACH * np.median(tree.query(centres, k=2)[0][:, 1]), _MOST_REACH)
    distances, nearest = tree.query(grey)
    near = distances < reach
    # Each centre counts as a voxel of its region, so that no region is empty.
    points, regions = np.concatenate([grey[near], centres]), np.r_[nearest[near], np.arange(len(centres))]
    return _place(points, regions, VOXEL**3, centres, source)


def outside_brain(points: np.ndarray) -> np.ndarray:
    """Which points lie over 6 mm outside the grey matter and all that it encloses: [V, 3] -> [V] bool."""
    brain, corner = _brain()
    return ~scipy.ndimage.map_coordinates(brain, ((points - corner) / VOXEL).T, order=0)


@cache
def _brain() -> tuple[np.ndarray, np.ndarray]:
    """A mask on the grid of the grey matter, and where its first voxel lies."""
    grey = grey_matter()
    corner = grey.min(axis=0) - 2 * _MARGIN
    empty = np.ones(((grey.max(axis=0) + 2 * _MARGIN - corner) / VOXEL).astype(int), bool)
    empty[tuple(((grey - corner) / VOXEL).astype(int).T)] = False
    return scipy.ndimage.binary_fill_holes(
        scipy.ndimage.distance_transform_edt(empty, VOXEL) <= _MARGIN
    ), corner


def _place(
    points: np.ndarray,
    regions: np.ndarray,
    volume: float,
    centres: np.ndarray,
    source: str,
    values: tuple[int, ...] | None = None,
) -> Geometry:
    """Each of the [V, 3] points stands for `volume` mm³ of the region that [V] `regions` gives it."""

    def shared_with(cells: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
        sums = np.bincount(cells * len(centres) + regions, weights, count * len(centres))
        return volume * sums.reshape(count, -1)

    # A voxel on the midline is as near to an anchor as to its mirror image, and goes to its region's side.
    points = points + 1e-4 * (centres[regions] - points)
    nearest = scipy.spatial.KDTree(anchor_centres()).query(points)[1]
    shared = shared_with(nearest, ANCHORS)
    # Many atlases reach beyond grey matter. An anchor then grows to hold what lies nearest to it.
    anchors = np.maximum(anchor_volumes(), shared.sum(axis=1))
    overlap = shared / np.sqrt(np.outer(anchors, shared.sum(axis=0)))
    marks, marked = landmarks()
    networks = shared_with(
        marked[scipy.spatial.KDTree(marks).query(points)[1]].astype(int), len(NETWORKS)
    ).argmax(axis=0)
    middles = [shared_with(nearest, ANCHORS, axis) / shared.clip(1e-9) for axis in points.T]
    pieces = tuple(map(_described, np.stack([*middles, shared]).T))
    named = tuple(NETWORKS[at] for at in networks)
    exact = Geometry(overlap, centres, None, named, source, values, pieces=pieces)
    return Geometry.from_figures(exact.figures())  # Rounded as it will be stored.


def _described(pieces: np.ndarray) -> str:
    """A region's [256, 4] centres and volumes as in `Geometry.pieces`, without slivers of under a hundredth of it."""
    kept = pieces[pieces[:, 3] >= min(pieces[:, 3].sum() / 100, pieces[:, 3].max())]
    return " ".join(":".join(map(str, piece)) for piece in np.rint(kept).astype(int))
