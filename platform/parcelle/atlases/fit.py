"""Whether scans fit a geometry: real connectivity falls with distance, and is strong between mirrored regions.

A scan's fit is the correlation of its connections with those that the geometry leads one to expect, after each
region's mean is subtracted from both. Many atlases number neighbours consecutively, so that a wrong order would fit
too. So the part of the expected matrix that follows from the distance between regions' numbers is subtracted.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from parcelle.atlases.anchors import anchor_centres, mirror_anchors
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import FREESURFER, built_in_candidates, other_order
from parcelle.atlases.geometry import Geometry
from parcelle.atlases.matching import built_in_for
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.core.parallel import by_rows

LEAST_FIT = 0.08
FEWEST_REGIONS = 20
"""On an atlas with fewer, a fit can't be told from chance, and no scan is a misfit."""

_REACH = 10.0  # mm
_MIRROR, _NETWORK = 0.6, 0.1
_SAME_ORDER = 0.75
"""A wrong order whose expected matrix correlates with the true one by more than this cannot be told from it."""
_VALUES_AT_ONCE = 250_000


def misfits(geometry: Geometry, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Which scans do not fit, each judged alone: [B, E], [B, N] -> [B] bool."""
    return measure_fit(geometry, triangles, present)[1]


def measure_fit(
    geometry: Geometry, triangles: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each scan's fit [B], and whether it is a misfit [B]: it fits weakly, or fits a wrong order of regions better."""
    alive = present & geometry.placed
    fits = by_rows(partial(_fits, _expected_connections(geometry)), triangles, alive)
    chance = np.sqrt(2) / np.maximum(alive.sum(axis=1), 1)  # The standard deviation of the fit of noise.
    sound = (fits[:, 0] >= LEAST_FIT) & (fits[:, 0] >= fits.max(axis=1) - chance)
    return fits[:, 0], ~sound & (geometry.placed.sum() >= FEWEST_REGIONS)


def _fits(expected: np.ndarray, triangles: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """[B, orders]: each scan's fit to each of the `expected` connections."""
    step, squares = max(1, _VALUES_AT_ONCE // alive.shape[1] ** 2), np.square(expected)
    fits, whole = np.empty((len(triangles), len(expected))), squares.sum(axis=1)
    for rows in (slice(start, start + step) for start in range(0, len(triangles), step)):
        scans = _centred(unpack(triangles[rows].astype(np.float32, copy=False), 0), alive[rows])
        sizes = whole if alive[rows].all() else present_pairs(alive[rows]).astype(np.float32) @ squares.T
        fits[rows] = scans @ expected.T / np.sqrt(sizes + 1e-12)
    return fits


def infer_geometry(atlas: Atlas, triangles: np.ndarray, present: np.ndarray) -> Atlas:
    """The atlas with a geometry: its own, or else the built-in one that these scans fit best.

    Its `misfit` is set if most of the scans do not fit that geometry.
    """
    options = possible_geometries(atlas)
    if not options:
        return atlas
    best = _best(options, triangles, present)
    misfit = _misfit_message(atlas.name, best, triangles, present)
    if misfit and not atlas.geometry and atlas.regions != built_in_candidates(atlas.name)[0].regions:
        return atlas  # An unusual size that does not fit is a variant of the atlas, with unknown geometry.
    return replace(atlas, geometry=best, misfit=misfit)


def possible_geometries(atlas: Atlas) -> list[Geometry]:
    """The geometries that `infer_geometry` chooses among. A built-in one that did not fit is reconsidered."""
    if atlas.geometry and not atlas.misfit:
        return [atlas.geometry]
    options = built_in_for(atlas)
    return [atlas.geometry] if atlas.geometry and atlas.geometry not in options else options


def fits_other_order(geometry: Geometry, triangles: np.ndarray, present: np.ndarray) -> Geometry | None:
    """Schaefer's other order, if most of the scans fit that."""
    other = other_order(geometry)
    return other if other and misfits(other, triangles, present).mean() < 0.5 else None


def _best(options: Sequence[Geometry], triangles: np.ndarray, present: np.ndarray) -> Geometry:
    if len(options) == 1:
        return options[0]
    return max(options, key=lambda option: np.median(measure_fit(option, triangles, present)[0]))


def _misfit_message(name: str, geometry: Geometry, triangles: np.ndarray, present: np.ndarray) -> str | None:
    if misfits(geometry, triangles, present).mean() <= 0.5:
        return None
    problem = f"The scans on atlas {name} do not fit its geometry, {geometry.source}."
    if other := fits_other_order(geometry, triangles, present):
        return f"{problem} They fit {other.built_in}, so ingest them under that name."
    return (
        f"{problem} Their regions may be in another order, or they may not be brain scans. "
        "Ingest them with region labels, or with the atlas that was used as --geometry."
    )


@lru_cache(maxsize=8)
def _expected_connections(geometry: Geometry) -> np.ndarray:
    """[1 + R, E]: the connections to expect in the geometry's order, and in the wrong ones that fit nearly as well."""
    places, matrix = np.arange(geometry.regions), _closeness(geometry)
    orders = [places, places[::-1], *(np.roll(places, by) for by in (1, -1, 2, -2, len(places) // 2))]
    # Their names are nearly in order, so sorting by them leaves a fair fit.
    if geometry.built_in in FREESURFER:
        names = np.array(geometry.names)
        orders += [np.argsort(names), np.argsort(np.char.lower(names))]
    matrices = [matrix[np.ix_(order, order)] for order in orders]
    if other := other_order(geometry):
        matrices.append(_closeness(other))
    lags, rows = np.abs(places[:, None] - places).ravel(), []
    for each in matrices:
        rest = each.ravel() - (np.bincount(lags, each.ravel()) / np.bincount(lags))[lags]
        rest[lags == 0] = 0
        rows.append(_centred(rest.reshape(1, *each.shape), geometry.placed[None])[0].astype(np.float32))
    return np.stack([rows[0], *(row for row in rows[1:] if row @ rows[0] < _SAME_ORDER)])


def _closeness(geometry: Geometry) -> np.ndarray:
    """[N, N], from overlaps and not from centres, so that a region may lie in both hemispheres."""
    centres = anchor_centres()
    near = np.exp(-np.linalg.norm(centres[:, None] - centres, axis=-1) / _REACH)
    shared = geometry.overlap.T @ (near + _MIRROR * near[mirror_anchors()]) @ geometry.overlap
    lengths = np.sqrt(np.diag(shared)) + 1e-12
    networks = np.array(geometry.networks or range(geometry.regions))
    return shared / np.outer(lengths, lengths) + _NETWORK * (networks[:, None] == networks)


def _centred(matrices: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """Subtract each live region's least-squares effect, and scale to unit length: [B, N, N] -> [B, E].

    The matrices have a zero diagonal, and are changed in place.
    """
    counts = np.maximum(alive.sum(axis=1, keepdims=True), 3).astype(matrices.dtype)
    sums = (matrices @ alive[:, :, None].astype(matrices.dtype))[..., 0] * alive
    effects = (sums - sums.sum(axis=1, keepdims=True) / (2 * (counts - 1))) / (counts - 2)
    matrices -= effects[:, :, None]
    matrices -= effects[:, None, :]
    rest = pack(matrices) if alive.all() else pack(matrices) * present_pairs(alive)
    return rest / (np.sqrt(np.vecdot(rest, rest))[:, None] + 1e-3)
