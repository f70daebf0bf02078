"""Where an atlas's regions lie, and the projection that takes them to the anchors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from parcelle.atlases.anchors import ANCHORS

_SOFTENING = 0.15
_STEPS = 10_000
"""Overlaps are stored as whole numbers of 1 / this."""

T = TypeVar("T")


def soft_polar_factor(matrix: np.ndarray, softening: float = _SOFTENING) -> np.ndarray:
    """U (S / (S + softening max S)) Vᵀ, for a matrix U S Vᵀ.

    This is nearly the polar factor U Vᵀ, but it does not blow up the directions with tiny singular values.
    """
    left, singular, right = np.linalg.svd(matrix.astype(np.float64), full_matrices=False)
    return (left * (singular / (singular + softening * singular[0])) @ right).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """N regions in MNI space. Two geometries are equal if they put the same regions in the same order."""

    overlap: np.ndarray
    """[256, N] float32: the inner products of anchors and regions, both as indicators of unit length."""
    centres: np.ndarray
    """[N, 3] float32, in mm."""
    names: tuple[str, ...] | None = None
    networks: tuple[str, ...] | None = None
    """For each region, the one of `anchors.NETWORKS` that holds most of it."""
    source: str = ""
    """Where the geometry comes from, in words for users."""
    values: tuple[int, ...] | None = None
    """Each region's value in its label image."""
    built_in: str | None = None
    """The name of a built-in atlas, if this is exactly that atlas, with its regions in the same order."""
    pieces: tuple[str, ...] | None = None
    """For each region, its part of each anchor as `x:y:z:mm³`, which locates it better than `overlap` does.

    BASC, `brainnetome`, `desikan`, `destrieux` and geometry that 0.2.0 stored have none, so theirs are estimated.
    """

    def __repr__(self) -> str:
        return f"<Geometry of {self.regions} regions: {self.source}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def regions(self) -> int:
        return len(self.centres)

    @property
    def placed(self) -> np.ndarray:
        """[N] bool: false for a column of the scans that is not a real region, such as Harvard-Oxford's 111th."""
        return self.overlap.sum(axis=0) > 0

    @cached_property
    def digest(self) -> str:
        """A hash of the overlaps and centres, for the key of anything that is computed from them."""
        figures = np.rint(np.concatenate([self.overlap * _STEPS, self.centres.T * 10])).astype("<i4")
        return hashlib.sha256(figures.tobytes()).hexdigest()[:24]

    @cached_property
    def projection(self) -> np.ndarray:
        """[256, N] float32: from regions to anchors."""
        return soft_polar_factor(self.overlap)

    def take(self, order: Sequence[int] | np.ndarray) -> "Geometry":
        """The regions at these places. A place of -1 gives a region that lies nowhere and overlaps nothing."""
        places = np.asarray(order)
        if np.array_equal(places, np.arange(self.regions)):
            return self
        known = places >= 0

        def taken(items: tuple[T, ...] | None, blank: T) -> tuple[T, ...] | None:
            return items and tuple(items[place] if place >= 0 else blank for place in places)

        return Geometry(
            self.overlap[:, places] * known,
            self.centres[places] * known[:, None],
            taken(self.names, ""),
            taken(self.networks, ""),
            self.source,
            taken(self.values, 0),
            pieces=taken(self.pieces, ""),
        )

    def order_of(self, other: "Geometry") -> np.ndarray | None:
        """For each of our regions, its place in `other`, or -1. None unless all of `other`'s regions are ours."""
        theirs = np.flatnonzero(other.placed)
        if len(theirs) == other.regions == self.regions and self._overlaps_in_order(other):
            return theirs
        distances = np.linalg.norm(other.centres[theirs, None] - self.centres, axis=-1)
        distances[:, ~self.placed] = np.inf
        ours = distances.argmin(axis=1)
        # Another resolution or release of an atlas moves a centre by far less than the distance to the next one.
        spacing = np.median(np.partition(distances, 1, axis=1)[:, 1])
        if distances.min(axis=1).max() > spacing / 2 or len(set(ours)) < len(ours):
            return None
        order = np.full(self.regions, -1)
        order[ours] = theirs
        return order

    def _overlaps_in_order(self, other: "Geometry") -> bool:
        """Whether no other pairing of the regions overlaps more. Centres can't tell for long or two-sided regions."""
        from scipy.optimize import linear_sum_assignment

        ours, theirs = linear_sum_assignment(self.overlap.T @ other.overlap, maximize=True)
        return np.array_equal(ours, theirs)

    def figures(self) -> dict[str, Any]:
        """The geometry as JSON. A region's overlaps are one text of `anchor:ten-thousandths` pairs."""
        steps = np.rint(self.overlap.T * _STEPS).astype(int)
        return {
            "source": self.source,
            "names": self.names,
            "networks": self.networks,
            "values": self.values,
            "centres": [" ".join(f"{mm:.1f}" for mm in centre) for centre in self.centres],
            "overlap": [" ".join(f"{at}:{row[at]}" for at in np.flatnonzero(row)) for row in steps],
            "pieces": self.pieces,
        }

    @classmethod
    def from_figures(cls, figures: dict[str, Any], built_in: str | None = None) -> "Geometry":
        overlap = np.zeros((ANCHORS, len(figures["overlap"])), np.float32)
        for region, text in enumerate(figures["overlap"]):
            anchors, steps = np.array(text.replace(":", " ").split(), int).reshape(-1, 2).T
            overlap[anchors, region] = steps / _STEPS
        centres = np.array([centre.split() for centre in figures["centres"]], np.float32)
        names, networks, values, pieces = (
            tuple(figures.get(key) or ()) or None for key in ("names", "networks", "values", "pieces")
        )
        return cls(overlap, centres, names, networks, figures["source"], values, built_in, pieces)
