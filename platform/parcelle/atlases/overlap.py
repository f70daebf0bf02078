"""How much the regions of two atlases overlap, worked out from their geometry alone.

Anchors are coarser than many regions. So each anchor's grey matter is shared out among the regions that lie in it,
in their known proportions, and with each point going mostly to the region whose centre is near.
"""

from functools import cache, lru_cache

import numpy as np
import scipy  # Its modules load on first use, so loading a model does not wait for them.

from parcelle.atlases.anchors import ANCHORS, LEFT_CORNER, VOXEL, anchor_centres, anchor_volumes, grey_matter
from parcelle.atlases.geometry import Geometry

_SPACING = 3
"""In voxels, between the points that stand for the grey matter."""
_BLUR = 0.22
"""How far from its centre a region's claim falls off, as a share of the region's width."""
_ROUNDS = 40
_POINTS_AT_ONCE = 1024


@lru_cache(maxsize=4)
def region_maps(geometry: Geometry) -> np.ndarray:
    """[P, N]: the share of each point of a grid that belongs to each region."""
    points, cells = _grid()
    roots = geometry.overlap * np.sqrt(anchor_volumes())[:, None]
    shared = roots * roots.sum(axis=0)  # In mm³.
    shares = shared / np.maximum(shared.sum(axis=1), anchor_volumes())[:, None]
    widths = np.cbrt(anchor_volumes() @ shares).clip(1)
    maps = np.zeros((len(points), geometry.regions), np.float32)
    for anchor, share in enumerate(shares):
        inside, regions = np.flatnonzero(cells == anchor), np.flatnonzero(share)
        distances = scipy.spatial.distance.cdist(points[inside], geometry.centres[regions]) / (
            _BLUR * widths[regions]
        )
        # The last column is the grey matter that no region has.
        claims = np.exp(-np.pad(distances**2 / 2, ((0, 0), (0, 1))).clip(max=30))
        wanted = np.append(share[regions], max(1 - share.sum(), 1e-4)) * len(inside)
        for _ in range(_ROUNDS):  # Sinkhorn's scaling.
            claims /= claims.sum(axis=1, keepdims=True)
            claims *= wanted / claims.sum(axis=0)
        claims /= claims.sum(axis=1, keepdims=True).clip(1)
        maps[np.ix_(inside, regions)] = claims[:, :-1]
    return maps


def field_correlation(maps: np.ndarray, reach: float, mirror: float = 0.0) -> np.ndarray:
    """The correlations between regions' means of a field that decays over `reach` mm: [P, N] -> [N, N].

    With `mirror`, each point also shares that much of the field at its mirror image.
    """
    points, total = _grid()[0], np.zeros((maps.shape[1],) * 2)
    for start in range(0, len(points), _POINTS_AT_ONCE):
        rows = slice(start, start + _POINTS_AT_ONCE)
        near = np.exp(scipy.spatial.distance.cdist(points[rows], points).astype("f4") / -reach)
        if mirror:  # The grid's second half mirrors its first.
            near += mirror * np.roll(near, len(points) // 2, axis=1)
        total += maps[rows].T @ (near @ maps)
    lengths = np.sqrt(np.diag(total)).clip(1e-12)
    total /= np.outer(lengths, lengths)
    np.fill_diagonal(total, 1)
    return total.astype("f4")


@cache
def _grid() -> tuple[np.ndarray, np.ndarray]:
    """Points of grey matter, and the anchor of each: [P, 3], [P]."""
    left = grey_matter()[: len(grey_matter()) // 2]
    left = left[((left - LEFT_CORNER) / VOXEL % _SPACING == 0).all(axis=1)]
    cells = scipy.spatial.KDTree(anchor_centres()[: ANCHORS // 2]).query(left)[1]
    return np.concatenate([left, left * (-1, 1, 1)]), np.concatenate([cells, cells + ANCHORS // 2])
