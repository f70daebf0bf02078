"""Files of named arrays, .npz and .mat: which array is the scan, and which one labels it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.names import kind_of
from parcelle.readers.sheet import MAX_REGIONS, Labels, Sheet, check_size, numbers

_LABELS = re.compile(r"(roi|region|parcel|node)?_?(labels|names)", re.IGNORECASE)
_FISHER_Z = re.compile(r"z|z_?(fc|corr|mat)|.*fisher_?z.*", re.IGNORECASE)


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    numeric: bool
    load: Callable[[], Any]
    """Gives an array, or for MATLAB's cells and text a list of their contents."""


Variables = Mapping[str, Variable]


def read_variable(variables: Variables, wanted: str | None) -> Sheet:
    name = _choose({name: each.shape for name, each in variables.items() if each.numeric}, wanted)
    check_size(variables[name].shape)
    values = numbers(variables[name].load())
    # A Z with ones on its diagonal is r all the same.
    fisher_z = _FISHER_Z.fullmatch(name) and not np.isclose(values.flat[0], 1)
    sheet = Sheet(values, fisher_z=bool(fisher_z) or None)
    for name, each in variables.items():
        if _LABELS.fullmatch(name) and MAX_REGIONS >= np.prod(each.shape) in values.shape:
            return sheet.labelled(Labels.named(np.ravel(each.load())))
    return sheet


def _choose(shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """The array that is named, the only one, a series beside its matrices, or r beside its Fisher z."""
    if wanted is not None:
        if wanted not in shapes:
            raise ParcelleError(f"It has no array of numbers named {wanted}.", suggest(wanted, shapes))
        return wanted
    arrays = [name for name, shape in shapes.items() if sum(side >= MIN_REGIONS for side in shape) >= 2]
    arrays = arrays or [name for name, shape in shapes.items() if np.prod(shape) > MIN_REGIONS]
    if not arrays:
        raise ParcelleError(
            "It holds no array of numbers.", "Save the scan as a variable, outside any struct or cell."
        )
    oblong = [name for name in arrays if len(set(shapes[name])) > 1]
    beside_matrices = all(shapes[name][0] in shapes[series] for name in arrays for series in oblong)
    for choice in (
        arrays,
        [name for name in arrays if kind_of(name) == "series"],
        oblong if beside_matrices else [],
        [name for name in arrays if not _FISHER_Z.fullmatch(name)] if not oblong else [],
    ):
        if len(choice) == 1:
            return choice[0]
    raise ParcelleError(
        f"It holds several arrays ({', '.join(arrays[:8])}).", "Name the scan's with --variable."
    )
