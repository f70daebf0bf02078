"""Put a geometry's regions in the order of a corpus's columns: by their names, their numbers or their count."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import (
    FREESURFER,
    STRAY_VALUES,
    built_in_candidates,
    other_order,
    standard_name,
    with_subcortex,
)
from parcelle.atlases.geometry import Geometry
from parcelle.core.errors import ParcelleError, suggest

_LEAST_KEPT = 0.75
"""Scans with fewer of a geometry's regions are more likely on another atlas with like labels."""
_AAL_CEREBRUM = 90
_SIDES = {"l": -1, "lh": -1, "left": -1, "r": 1, "rh": 1, "right": 1}


def built_in_for(atlas: Atlas) -> list[Geometry]:
    """The built-in geometries that agree with the atlas's name and labels, each in the order of its regions."""
    named = built_in_candidates(atlas.name)
    # Region names overrule the order that the atlas's name states.
    for geometry in filter(None, [*named, *map(other_order, named), *map(with_subcortex, named)]):
        if (order := order_by_names(geometry, atlas.labels)) is not None:
            return [geometry.take(order)]
    if _sides_are_unsaid(atlas):
        return []
    ordered = filter(None, (in_order_of(atlas, geometry) for geometry in named))
    return [geometry for geometry in ordered if not _is_mirrored(geometry, atlas.labels or ())]


def _sides_are_unsaid(atlas: Atlas) -> bool:
    """Whether nothing says which hemisphere of a FreeSurfer atlas is first. The scans cannot tell."""
    if standard_name(atlas.name) not in FREESURFER or "first" in atlas.name.casefold():
        return False
    # FreeSurfer's own label values, from 1001 on, say the side.
    return not any(_plain(each)[0] or (region_number(each) or 0) > 1000 for each in atlas.labels or ())


def require_known_order(atlas: Atlas) -> None:
    """Refuse Glasser's atlas if nothing says which hemisphere is first: they are too alike for the scans to tell."""
    unsaid = standard_name(atlas.name) == "glasser360" and "first" not in atlas.name.casefold()
    if (
        unsaid
        and not atlas.geometry
        and atlas.regions == 360
        and not any(order_by_names(each, atlas.labels) for each in built_in_candidates(atlas.name))
    ):
        raise ParcelleError(
            f"Atlas {atlas.name} is in use with either hemisphere first, and these scans have no region names to tell.",
            "Name the atlas glasser360-left-first or glasser360-right-first, or give its label image with --geometry.",
        )


def region_number(label: str) -> int | None:
    """The number in a label that says nothing else, such as `7` or `Parcel_7`."""
    found = re.fullmatch(r"(?:roi|region|node|parcel|label)?[\W_]*(\d+)", label, re.IGNORECASE)
    return int(found[1]) if found else None


def best_names(labels: Sequence[str] | None, atlas: Atlas) -> list[str]:
    """What to call each region: its label, unless that is only a number and the atlas's geometry has a name."""
    labels = labels or [str(number + 1) for number in range(atlas.regions)]
    names = (atlas.trusted_geometry and atlas.trusted_geometry.names) or [""] * len(labels)
    return [
        name if name and region_number(label) is not None else label
        for label, name in zip(labels, names, strict=False)
    ]


def in_order_of(atlas: Atlas, geometry: Geometry) -> Geometry | None:
    """The geometry in the order of the atlas's regions, or None if those are not the geometry's regions."""
    order = order_by_names(geometry, atlas.labels)
    if order is None and (other := other_order(geometry)) and (places := order_by_names(other, atlas.labels)):
        return other.take(places)
    order = order or _order_by_numbers(geometry, atlas.labels) or _order_by_size(geometry, atlas.regions)
    return None if order is None else geometry.take(order)


def assign_geometries(geometries: Mapping[str | None, Geometry], atlases: Sequence[Atlas]) -> list[Atlas]:
    """Give the atlases the geometries of `--geometry`, which are keyed by atlas name.

    A geometry without a name goes to the only atlas whose regions match it.
    """
    by_name = {atlas.name: atlas for atlas in atlases}
    for name, geometry in geometries.items():
        if name is None:
            meant = [atlas for atlas in atlases if len(atlases) == 1 or in_order_of(atlas, geometry)]
        else:
            meant = [atlas for atlas in atlases if atlas.name.casefold() == name.casefold()]
            meant = meant or [atlas for atlas in atlases if standard_name(atlas.name) == standard_name(name)]
        if len(meant) != 1 and name:
            raise ParcelleError(f"--geometry: no scan is on atlas {name}.", suggest(name, by_name))
        if len(meant) != 1:
            sizes = ", ".join(f"{atlas.name} has {atlas.regions}" for atlas in atlases)
            raise ParcelleError(
                f"--geometry: there are {geometry.regions} regions in {geometry.source}, and {sizes}.",
                "Name its atlas, as in --geometry ATLAS=FILE.",
            )
        (atlas,) = meant
        if not (ordered := in_order_of(atlas, geometry)):
            raise ParcelleError(
                f"--geometry: there are {geometry.regions} regions in {geometry.source}, but the scans on "
                f"atlas {atlas.name} have {atlas.regions}.",
                "Give the atlas that they were parcellated with.",
            )
        by_name[atlas.name] = replace(atlas, geometry=ordered, misfit=None)
    return list(by_name.values())


def describe_geometry(atlas: Atlas) -> str:
    """A sentence on which geometry the atlas has, and on what decided the order of its regions."""
    if atlas.geometry is None and _sides_are_unsaid(atlas):
        return (
            f"Atlas {atlas.name} has no geometry, since nothing says which hemisphere is first. Give region names or, "
            f"for the cortex in FreeSurfer's order, name it {standard_name(atlas.name)}-left-first."
        )
    if atlas.geometry is None:
        return f"Atlas {atlas.name} has no geometry, so nothing transfers to or from it. Add one with --geometry."
    if order_by_names(atlas.geometry, atlas.labels):
        basis = ", in the order of the regions' labels"
    else:
        basis = ", which is the order that the scans fit" * (
            len(built_in_candidates(atlas.name)) > 1 and not atlas.misfit
        )
    return f"Atlas {atlas.name} has the geometry of {atlas.geometry.source}{basis}."


def order_by_names(geometry: Geometry, labels: Sequence[str] | None) -> list[int] | None:
    if not (labels and geometry.names):
        return None
    return _places(list(map(_plain, labels)), list(map(_plain, geometry.names)))


def _order_by_numbers(geometry: Geometry, labels: Sequence[str] | None) -> list[int] | None:
    """Labels such as `2001` or `ROI_7` are values in the atlas's image, unless they only count the regions."""
    parts = [found for label in labels or () if (found := re.fullmatch(r"(\D*)(\d{1,9})(?:\.0)?", label))]
    if not labels or len(parts) < len(labels) or len({part[1] for part in parts}) > 1:
        return None
    numbers = [int(part[2]) for part in parts]
    if (first := min(numbers)) <= 1 and sorted(numbers) == list(range(first, first + len(numbers))):
        order = _order_by_size(geometry, len(numbers))
        return order and [order[number - first] for number in numbers]
    stray = STRAY_VALUES.get(geometry.built_in or "")
    places = _places(numbers, [*(geometry.values or range(1, geometry.regions + 1)), stray])
    places = places or _places(numbers, range(1, geometry.regions + 1))
    return places and [place if place < geometry.regions else -1 for place in places]


def _order_by_size(geometry: Geometry, regions: int) -> list[int] | None:
    places, stray = list(range(geometry.regions)), STRAY_VALUES.get(geometry.built_in or "")
    if stray and regions == geometry.regions + 1:
        places.insert(int(np.searchsorted(geometry.values or (), stray)), -1)
    elif (geometry.built_in, regions) == ("aal", _AAL_CEREBRUM):
        del places[regions:]
    return places if len(places) == regions else None


def _places(wanted: Sequence[Hashable], known: Sequence[Hashable]) -> list[int] | None:
    places = {key: place for place, key in enumerate(known)}
    distinct = len(places) == len(known) and len(set(wanted)) == len(wanted)
    if distinct and len(wanted) >= _LEAST_KEPT * len(known) and places.keys() >= set(wanted):
        return [places[key] for key in wanted]
    return None


def _is_mirrored(geometry: Geometry, labels: Sequence[str]) -> bool:
    """Whether most labels name the other hemisphere than their regions lie in, which the scans could not show."""
    agreement = [_plain(label)[0] * x for label, x in zip(labels, geometry.centres[:, 0], strict=False)]
    return sum(each < 0 for each in agreement) > _LEAST_KEPT * geometry.regions


def _plain(name: str) -> tuple[int, str]:
    """The sign of x on the side that a name states, or 0, and the rest of the name without its punctuation.

    `L_V1_ROI` is `Left_V1`, `7Networks_LH_Vis_1` is `LH_Vis_1`, and `ctx-lh-insula` is `insula_L`. FreeSurfer's
    releases differ in `G_and_S` or `G&S`, and in `Thalamus-Proper` or `Thalamus`.
    """
    bare = re.sub(r"^1?7networks|^ctx|(?:_roi|proper|area)$", "", name.casefold()).replace("&", "and")
    words = re.findall(r"[^\W_]+", bare)
    side = next((word for word in words if word in _SIDES), "")
    if side:
        words.remove(side)
    return _SIDES.get(side, 0), re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))
