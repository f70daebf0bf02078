"""Functional gradients: diffusion maps of a correlation matrix (geometry paper, Eq. 3 to 7)."""

import numpy as np

from parcelle.connectome.eigenvectors import after_first

SPARSITY = 0.8
_CACHED_VALUES = 2**19


def affinity(matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The normalised angle between the strongest fifth of each pair of rows (Eq. 3): [N, N] -> [N, N]."""
    regions = len(matrix)
    # Rounded as BrainSpace does, which keeps 19 of 100. With the diagonal alone, all angles would be equal.
    kept = max(int(regions * (1 - SPARSITY)), 2)
    profiles = matrix * (matrix >= np.sort(matrix, axis=1)[:, -kept, None])
    profiles /= np.sqrt(np.einsum("ij,ij->i", profiles, profiles))[:, None]
    cosine = np.matmul(profiles, profiles.T, out=out)
    np.fill_diagonal(cosine, 1)
    angle = np.arccos(np.clip(cosine, -1, 1, out=cosine), out=cosine)
    angle *= -1 / np.pi
    angle += 1
    return angle


def diffusion_map(weights: np.ndarray, count: int) -> np.ndarray:
    """Eq. 4 to 6: [B, N, N] -> [B, N, count], with zeros past the N - 1 gradients that a graph has.

    The operator P is similar to a symmetric matrix, whose eigenvectors, divided by the first, are P's.
    """
    scans, regions, _ = weights.shape
    found = min(count, regions - 1)
    scale = (weights @ np.ones((regions, 1), weights.dtype)) ** -0.5
    first = np.sqrt(scale * (weights @ scale))
    scale /= first
    symmetric = weights * scale
    symmetric *= scale.mT
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    values, vectors = after_first(symmetric, first[..., 0], found)
    vectors /= first
    signs = np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), axis=1))
    result = np.zeros((scans, regions, count), dtype=weights.dtype)
    result[..., :found] = vectors * (signs * (values / (1 - values))[:, None])
    return result


def align(source: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Rotate or reflect [..., N, F] gradients onto a template: orthogonal Procrustes."""
    left, _, right = np.linalg.svd(source.mT @ template)
    return source @ (left @ right)


def gradients(
    matrices: np.ndarray, present: np.ndarray, count: int, template: np.ndarray | None = None
) -> np.ndarray:
    """Each scan's gradients among its regions with signal: [B, N, N], [B, N] -> [B, N, count].

    The matrices have a unit diagonal. Without a template, each gradient's largest value is positive.
    """
    result = np.zeros((*present.shape, count), dtype=matrices.dtype)
    whole, size = np.flatnonzero(present.all(axis=1)), max(_CACHED_VALUES // present.shape[1] ** 2, 1)
    groups = [whole[at : at + size] for at in range(0, len(whole), size)]
    groups += list(np.argwhere(~present.all(axis=1) & (present.sum(axis=1) > 1)))
    for rows in groups:
        alive = np.flatnonzero(present[rows[0]])
        living = ... if len(alive) == present.shape[1] else np.ix_(alive, alive)
        weights = np.empty((len(rows), len(alive), len(alive)), matrices.dtype)
        for row, out in zip(rows, weights, strict=True):
            affinity(matrices[row][living], out)
        own = diffusion_map(weights, count)
        result[np.ix_(rows, alive)] = own if template is None else align(own, template[alive])
    return result


def ranges(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Eq. 7, over the regions with signal: [B, N, F], [B, N] -> [B, F]."""
    alive = present[..., None]
    return values.max(axis=1, where=alive, initial=-np.inf) - values.min(axis=1, where=alive, initial=np.inf)
