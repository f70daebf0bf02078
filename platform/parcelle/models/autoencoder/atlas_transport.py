"""Carry scans from another atlas, through the anchors, to a model's coarse regions and its mean matrix.

Cohorts differ in their mean matrix, and the directions in which people vary rotate with that mean. So one cohort's
scans help a model of another only after they are whitened by their own mean and coloured by the other's.
"""

from collections.abc import Mapping

import numpy as np

from parcelle.atlases.geometry import Geometry
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.matrix_functions import on_eigenvalues
from parcelle.connectome.parcellation import membership

_COVERED = 0.2
_RIDGE = 0.1


def cluster_weights(source: Geometry, target: Geometry, clusters: np.ndarray) -> np.ndarray:
    """[N, K]: each source region's weight in each of the target's clusters, or zeros for one that it hardly covers."""
    wanted = target.overlap @ membership(clusters)
    wanted /= np.linalg.norm(wanted, axis=0).clip(1e-6)
    members = source.overlap.T @ wanted
    lengths = np.linalg.norm(members, axis=0).clip(1e-6)
    return (members / lengths * (lengths > _COVERED)).astype(np.float32)


def fit_transport(source: np.ndarray, target: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """T [K, K] with T S Tᵀ near M, for mean matrices S and M. It mixes only the `covered` regions."""
    inside = np.ix_(covered, covered)
    colour = on_eigenvalues(target[inside], lambda values: (values.clip(0) + _RIDGE) ** 0.5)
    whiten = on_eigenvalues(source[inside], lambda values: (values.clip(0) + _RIDGE) ** -0.5)
    transport = np.eye(len(source), dtype=np.float32)
    transport[inside] = colour @ whiten
    return transport


def apply_transport(
    arrays: Mapping[str, np.ndarray], triangles: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """The packed correlations of T C Tᵀ, plus the `shift` that remains between their mean and the target's."""
    known, transport = present_pairs(present), arrays["transport"]
    matrices = transport @ unpack(np.where(known, triangles, arrays["own_mean"])) @ transport.T
    scale = np.einsum("bii->bi", matrices).clip(1e-6) ** -0.5
    moved = pack(matrices * scale[:, :, None] * scale[:, None, :]) + arrays["shift"]
    return (moved.clip(-1, 1) * known).astype(np.float32)
