"""Scans of a smooth random field in MNI space, which know nothing of anchors."""

import nibabel
import numpy as np

from parcelle.atlases.anchors import grey_matter

AFFINE = np.array([[4.0, 0, 0, -90], [0, 4, 0, -126], [0, 0, 4, -72], [0, 0, 0, 1]])


def series_at(centres, seed=0, volumes=150):
    """[T, N]: correlated with the distance to a region, and to its mirror image."""
    near, mirrored = (
        np.exp(-np.linalg.norm(centres[:, None] - centres * [side, 1, 1], axis=-1) / 20) for side in (1, -1)
    )
    root = np.linalg.cholesky(near + 0.6 * mirrored + 0.5 * np.eye(len(centres)))
    return np.random.default_rng(seed).standard_normal((volumes, len(centres))) @ root.T


def random_atlas(regions, seed=0, values=None):
    """Labels on the 4 mm grid of AFFINE, and the centre of each region."""
    voxels = np.unique(np.rint((grey_matter() - AFFINE[:3, 3]) / 4).astype(int).clip(0), axis=0)
    seeds = voxels[np.random.default_rng(seed).choice(len(voxels), regions, replace=False)]
    nearest = np.linalg.norm(voxels[:, None] - seeds, axis=-1).argmin(axis=1)
    labels = np.zeros((46, 55, 46), np.int16)
    labels[tuple(voxels.T)] = np.asarray(values or range(1, regions + 1))[nearest]
    return labels, np.array([voxels[nearest == at].mean(axis=0) for at in range(regions)]) * 4 + AFFINE[:3, 3]


def save(path, values, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path
