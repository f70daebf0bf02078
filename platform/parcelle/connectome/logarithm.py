"""Connectivity features that need no reference, so that a scan on any atlas can be read alone."""

import numpy as np

from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.roots import on_eigenvalues
from parcelle.core.parallel import by_rows


def log_connectivity(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    """log(I + C) off the diagonal, with each region's connections evened out: [B, E], [B, N] -> [B, E].

    Like the tangent map, the logarithm keeps a few strong signals from drowning all others.
    """
    return by_rows(_evened_logarithm, triangles, present)


def _evened_logarithm(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    logs = on_eigenvalues(unpack(triangles.astype(np.float32)), lambda values: np.log1p(values.clip(0)))
    np.einsum("bii->bi", logs)[:] = 0
    evening = np.einsum("bij,bij->bi", logs, logs).clip(1e-12) ** -0.25
    return pack(logs * evening[:, :, None] * evening[:, None, :]) * present_pairs(present)
