"""An atlas: a name, a number of regions and, where known, their labels and where they lie."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parcelle.atlases.catalogue import built_in
from parcelle.atlases.geometry import Geometry
from parcelle.core.errors import ParcelleError

# With fewer labels in common, it is more likely another atlas whose regions are also numbered 1, 2, 3.
_LEAST_SHARED = 0.9


@dataclass(frozen=True)
class Atlas:
    name: str
    regions: int
    labels: tuple[str, ...] | None = None
    # Stored fingerprints of corpora hash the repr, so the fields below must stay out of it.
    geometry: Geometry | None = field(default=None, repr=False, compare=False)
    misfit: str | None = field(default=None, repr=False, compare=False)
    """A message for the user, if most scans do not fit the geometry. Models then ignore the geometry."""

    @property
    def trusted_geometry(self) -> Geometry | None:
        return None if self.misfit else self.geometry

    def to_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {"name": self.name, "regions": self.regions, "labels": self.labels}
        if self.geometry:
            described |= {
                "geometry": self.geometry.built_in or self.geometry.figures(),
                "misfit": self.misfit,
            }
        return described

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Atlas":
        labels, stored = tuple(value["labels"]) if value["labels"] else None, value.get("geometry")
        geometry = built_in(stored) if isinstance(stored, str) else stored and Geometry.from_figures(stored)
        if stored and not geometry:
            raise ParcelleError(
                f"This parcelle does not have the geometry of atlas {stored}.", "Upgrade parcelle."
            )
        return cls(value["name"], value["regions"], labels, geometry, value.get("misfit"))

    def order_of(self, other: "Atlas") -> np.ndarray | None:
        """For each of our regions, its place in `other`; None if the orders are the same.

        Regions are matched by geometry if both atlases have one that is trusted, and otherwise by label. With
        neither, they are taken to be in the same order. `other` may lack a few of our regions, whose place is -1.
        """
        ours, theirs = self.trusted_geometry, other.trusted_geometry
        if ours and theirs and ours != theirs:
            order = ours.order_of(theirs)
            if order is None or (order >= 0).sum() < _LEAST_SHARED * self.regions:
                raise ParcelleError(
                    f"Atlas {self.name} has the {self.regions} regions of {ours.source}, but these scans "
                    f"have the {other.regions} of {theirs.source}.",
                    "Give both the same --geometry, or ingest the scans under another atlas name.",
                )
            return None if np.array_equal(order, np.arange(other.regions)) else order
        if self.labels and other.labels and self.labels != other.labels:
            places = {label: place for place, label in enumerate(other.labels)}
            if set(places) <= set(self.labels) and len(places) >= _LEAST_SHARED * self.regions:
                return np.array([places.get(label, -1) for label in self.labels])
        if other.regions != self.regions:
            raise ParcelleError(
                f"Atlas {self.name} has {self.regions} regions, but these scans have {other.regions}.",
                "Parcellate them with the same atlas, or ingest them under another atlas name.",
            )
        if self.labels is None or other.labels is None or self.labels == other.labels or (ours and theirs):
            return None
        missing = [label for label in self.labels if label not in other.labels]
        extra = [label for label in other.labels if label not in self.labels]
        raise ParcelleError(
            f"Atlas {self.name} has {len(missing)} regions that these scans lack ({', '.join(missing[:5])}), "
            f"and they have others ({', '.join(extra[:5])}).",
            "Give the regions the same labels, or ingest the scans under another atlas name.",
        )
