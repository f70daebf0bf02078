"""What geometry alone says of the signals of any atlases' regions, if each is the mean of one field over the brain.

The field's correlation falls with distance, and is higher between mirror images and within a network. A region stands
as its pieces, one in each anchor that it enters. The constants were fitted to ABIDE's recordings on cc200 and ho.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from parcelle.atlases.anchors import NETWORKS, anchor_centres, anchor_volumes, landmarks
from parcelle.atlases.geometry import Geometry

_NEAR = 5.5
"""In mm: the scale of the Matérn term, which has a weight of 1."""
_FAR, _FAR_WEIGHT = 32.0, 0.25
_MIRROR, _MIRROR_WEIGHT = (10.0, 17.0), 0.07
_NETWORK, _EVERYWHERE = 0.2, 0.3
_COVER_BLUR, _LEAST_COVER = 5.0, 0.25
_PIECES_AT_ONCE = 128


class _Pieces(NamedTuple):
    centres: np.ndarray
    """[P, 3], in whole mm."""
    volumes: np.ndarray
    """[P], in mm³."""
    shares: np.ndarray
    """[N, P]: how much of each region is in each piece."""
    networks: np.ndarray
    """[N, K]: how much of each region is in each network."""


@lru_cache(maxsize=64)
def field_correlation(first: Geometry, second: Geometry) -> np.ndarray:
    """[N, M], between the regions of two atlases or of one. A region that lies nowhere has zeros."""
    variances = [_own_covariance(each).diagonal().clip(1e-9) for each in (first, second)]
    covariance = _own_covariance(first) if first == second else _covariance(first, second)
    return covariance / np.sqrt(np.outer(*variances))


def covered(source: Geometry, target: Geometry) -> np.ndarray:
    """[M] bool: the target's regions that have a quarter of the cover that the source gives to a usual one."""
    ours, theirs = _pieces(source), _pieces(target)
    near = np.exp(_squared_distances(theirs.centres, ours.centres) / np.float32(-2 * _COVER_BLUR**2))
    cover = theirs.shares @ near @ ours.volumes / (2 * np.pi * _COVER_BLUR**2) ** 1.5
    touched = cover > 1e-2
    return touched & (cover >= _LEAST_COVER * np.median(cover[touched] if touched.any() else 1))


@lru_cache(maxsize=16)
def _own_covariance(geometry: Geometry) -> np.ndarray:
    return _covariance(geometry, geometry)


def _covariance(first: Geometry, second: Geometry) -> np.ndarray:
    ours, theirs, (direct, mirrored) = _pieces(first), _pieces(second), _by_squared_distance()
    images, rows = theirs.centres * np.array([-1, 1, 1], "f4"), []
    for part in np.array_split(ours.centres, -(-len(ours.centres) // _PIECES_AT_ONCE)):
        near = direct.take(_squared_distances(part, theirs.centres).astype(np.int32), mode="clip")
        near += mirrored.take(_squared_distances(part, images).astype(np.int32), mode="clip")
        rows.append(near @ theirs.shares.T)
    everywhere = np.outer(ours.shares.sum(axis=1), theirs.shares.sum(axis=1))
    return (
        ours.shares @ np.vstack(rows)
        + _NETWORK * ours.networks @ theirs.networks.T
        + _EVERYWHERE * everywhere
    )


@cache
def _by_squared_distance() -> np.ndarray:
    """[2, D]: the field's covariance with a point, and with its mirror image, for each whole number of mm²."""
    squares = np.arange(200**2)
    steps = np.sqrt(squares) / _NEAR
    mirrored = _MIRROR_WEIGHT * sum(np.exp(-squares / (2 * each**2)) for each in _MIRROR)
    direct = (1 + steps) * np.exp(-steps) + _FAR_WEIGHT * np.exp(-squares / (2 * _FAR**2)) + mirrored
    return np.array([direct, np.round(mirrored, 9)], "f4")


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P, 3], [Q, 3] -> [P, Q], as one product. It is exact for whole numbers."""
    left = np.column_stack([-2 * first, np.square(first).sum(axis=1), np.ones(len(first), np.float32)])
    return left @ np.vstack([second.T, np.ones(len(second), np.float32), np.square(second).sum(axis=1)])


@lru_cache(maxsize=16)
def _pieces(geometry: Geometry) -> _Pieces:
    regions, centres, volumes = (
        _stored_pieces(geometry.pieces) if geometry.pieces else _guessed_pieces(geometry)
    )
    centres, (marks, marked) = np.rint(centres).astype(np.float32), landmarks()
    shares = (np.arange(geometry.regions)[:, None] == regions) * volumes.astype(np.float32)
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-9)
    nearest = _squared_distances(centres, marks).argpartition(3, axis=1)[:, :3]
    networks = np.eye(len(NETWORKS), dtype=np.float32)[marked[nearest]].mean(axis=1)
    return _Pieces(centres, volumes, shares, shares @ networks)


def _stored_pieces(texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = np.array(" ".join(texts).replace(":", " ").split(), int).reshape(-1, 4)
    return (
        np.repeat(np.arange(len(texts)), [len(each.split()) for each in texts]),
        values[:, :3],
        values[:, 3],
    )


def _guessed_pieces(geometry: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each lies between its anchor's centre and its region's, nearer to that of the smaller."""
    roots = geometry.overlap.T * np.sqrt(anchor_volumes())
    shared = roots * roots.sum(axis=1, keepdims=True)  # In mm³.
    (regions, anchors), sizes = np.nonzero(shared), shared.sum(axis=1).clip(1e-9)
    volumes, own = shared[regions, anchors], geometry.centres[regions]
    pull = 1 / (1 + (anchor_volumes()[anchors] / sizes[regions]) ** (2 / 3))
    offsets = pull[:, None] * (anchor_centres()[anchors] - own)
    drift = np.stack([np.bincount(regions, volumes * axis, len(sizes)) / sizes for axis in offsets.T], axis=1)
    return regions, own + offsets - drift[regions], volumes
