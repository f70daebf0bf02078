"""Scans in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import correlate, pack, present_pairs, standardise, unpack
from parcelle.core.errors import ParcelleError

MIN_VOLUMES = 10
MIN_REGIONS = 3


@dataclass(frozen=True)
class Connectomes:
    """B scans on one atlas."""

    atlas: Atlas
    triangles: np.ndarray
    """[B, N(N-1)/2] float32: packed Pearson matrices, zero where a region is dead."""
    present: np.ndarray
    """[B, N] bool: the regions that have signal."""
    series: Sequence[np.ndarray | None]
    """Z-scored [T, N] float16 series; None where a scan has none, or they were not read."""
    tr: np.ndarray
    """[B] seconds between volumes, NaN where unknown."""

    def __len__(self) -> int:
        return len(self.triangles)

    @classmethod
    def from_series(
        cls, atlas: Atlas, series: Sequence[np.ndarray], tr: float | None = None
    ) -> "Connectomes":
        triangles = np.empty((len(series), atlas.regions * (atlas.regions - 1) // 2), dtype=np.float32)
        present = np.empty((len(series), atlas.regions), dtype=bool)
        scores = []
        for index, scan in enumerate(series):
            _check_shape(np.shape(scan), atlas)
            standard, present[index] = standardise(scan)
            if present[index].sum() < MIN_REGIONS:
                raise ParcelleError(
                    f"A series has signal in {present[index].sum()} regions, but needs {MIN_REGIONS} or more. "
                    "A region has no signal if it is constant or has a missing value."
                )
            triangles[index] = pack(correlate(standard))
            scores.append(standard.astype(np.float16))
        return cls(atlas, triangles, present, scores, np.full(len(series), tr or np.nan))

    @classmethod
    def concatenate(cls, parts: Sequence["Connectomes"]) -> "Connectomes":
        return cls(
            parts[0].atlas,
            np.concatenate([part.triangles for part in parts]),
            np.concatenate([part.present for part in parts]),
            [scan for part in parts for scan in part.series],
            np.concatenate([part.tr for part in parts]),
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> "Connectomes":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        series = [self.series[row] for row in rows]
        return Connectomes(self.atlas, self.triangles[rows], self.present[rows], series, self.tr[rows])

    def aligned_to(self, atlas: Atlas) -> "Connectomes":
        """The same scans with their regions in the order of `atlas`."""
        order = atlas.order_of(self.atlas)
        if order is None:
            return replace(self, atlas=atlas)
        places = pack(unpack(np.arange(self.triangles.shape[1]))[np.ix_(order, order)])
        known = order >= 0
        series = [None if scan is None else scan[:, order] * known for scan in self.series]
        triangles = self.triangles[:, places] * present_pairs(known)
        return Connectomes(atlas, triangles, self.present[:, order] & known, series, self.tr)

    def digests(self) -> list[str]:
        """A hash of each matrix, by which the same scan is recognised under any ID."""
        return [hashlib.sha256(row.astype(np.float16).tobytes()).hexdigest()[:24] for row in self.triangles]


def _check_shape(shape: tuple[int, ...], atlas: Atlas) -> None:
    if len(shape) != 2 or shape[1] != atlas.regions:
        raise ParcelleError(
            f"A series on atlas {atlas.name} must be a time × {atlas.regions} array, but one has shape {shape}."
        )
    if shape[0] < MIN_VOLUMES:
        raise ParcelleError(
            f"A series has {shape[0]} volumes, and a correlation needs {MIN_VOLUMES} or more."
        )
