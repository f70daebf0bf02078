"""Anchors: 256 fixed cells of the grey matter of MNI space, onto which every atlas with geometry is projected.

The first 128 are k-means cells of the left hemisphere, and the rest are their mirror images.
"""

from functools import cache
from pathlib import Path

import numpy as np

ANCHORS = 256
FIGURES = Path(__file__).parent / "figures"
NETWORKS = (
    *("Vis", "SomMot", "DorsAttn", "SalVentAttn", "Limbic", "Cont", "Default"),
    *("Subcortex", "Cerebellum"),
)
WHOLE_BRAIN = ("aal", "cc200", "cc400", "ez", "ho", "shen268", "tt", "4S156", "4S456")
VOXEL = 2.0
"""The spacing, in mm, of `grey_matter`."""
LEFT_CORNER = (-81.0, -116.0, -80.0)
LEFT_SHAPE = (41, 101, 87)


def anchor_centres() -> np.ndarray:
    """[256, 3], in mm. A point belongs to the anchor whose centre is nearest."""
    return _with_mirror_images(_stored()["centres"])


def mirror_anchors() -> np.ndarray:
    """[256]: for each anchor, its mirror image in the other hemisphere."""
    return np.roll(np.arange(ANCHORS), ANCHORS // 2)


def anchor_volumes() -> np.ndarray:
    """[256]: the grey matter in each anchor, in mm³."""
    return np.tile(_stored()["volumes"], 2)


def anchor_modes() -> np.ndarray:
    """An orthonormal basis of patterns over the anchors, a mode in each row: [256, 256].

    It comes from geometry alone. The first modes are those that most of the `WHOLE_BRAIN` atlases can express.
    """
    return np.load(FIGURES / "modes.npy")


def grey_matter() -> np.ndarray:
    """[V, 3]: the points of a 2 mm grid that lie in grey matter."""
    return _with_mirror_images(np.argwhere(_stored()["grey"]) * VOXEL + LEFT_CORNER)


def landmarks() -> tuple[np.ndarray, np.ndarray]:
    """Points, and each one's place in `NETWORKS`: [L, 3], [L]. A point is in its nearest landmark's network."""
    return _stored()["landmarks"], _stored()["landmark_networks"]


@cache
def _stored() -> dict[str, np.ndarray]:
    with np.load(FIGURES / "anchors.npz") as arrays:
        return dict(arrays)


def _with_mirror_images(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, points * np.array([-1, 1, 1], points.dtype)])
