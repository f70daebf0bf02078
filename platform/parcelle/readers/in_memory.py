"""Arrays in memory as a selection of scans, so that they take the same path as a corpus."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in_candidates, known_sizes
from parcelle.atlases.fit import infer_geometry
from parcelle.atlases.matching import require_known_order
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.parallel import one_blas_thread, threaded_map
from parcelle.core.wording import counted
from parcelle.corpus.columns import people_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.readers.formats.grid import MAX_REGIONS, MAX_VOLUMES
from parcelle.readers.formats.matrices import pearson_of
from parcelle.readers.formats.pearson import OtherKind, UndeclaredFisherZ
from parcelle.readers.formats.series import false_volumes

logger = logging.getLogger(__name__)

_TO_SETTLE = 32
_WORTH_THREADS = 20_000
"""Values in a scan. On fewer, threads mostly wait for the interpreter."""


@dataclass(frozen=True)
class ArraySelection(Selection):
    connectomes: Connectomes
    given: Sequence[np.ndarray]
    """The user's own arrays, before any standardising."""

    @cached_property
    def atlases(self) -> dict[str, Atlas]:
        return {self.connectomes.atlas.name: self.connectomes.atlas} if len(self) else {}

    @property
    def synthetic(self) -> bool:
        return False

    def read(self, series: bool = False) -> Connectomes:
        return self.connectomes.take(self.scans.index.to_numpy())


def select_arrays(
    arrays: Any,
    known: Mapping[str, Atlas],
    atlas: str | Atlas | None = None,
    tr: float | None = None,
    subjects: Sequence[Any] | None = None,
    phenotypes: pd.DataFrame | None = None,
) -> Selection:
    """Time × region series or Pearson matrices. `atlas` may be left out if their size tells one of the `known`."""
    values = _as_numbers(arrays)
    for name, given in (("subjects", subjects), ("phenotypes", phenotypes)):
        if given is not None and len(given) != len(values):
            raise ParcelleError(f"There are {len(values)} scans, but {name}= has {len(given)} entries.")
    _refuse_transposed(values, atlas, known)
    chosen = _atlas(atlas, values[0].shape[1], known)
    require_known_order(chosen)
    with one_blas_thread():
        each = threaded_map if values[0].size >= _WORTH_THREADS else map
        parts = each(lambda at: _connectome(values[at].astype(float), at, chosen, tr), range(len(values)))
        scans = Connectomes.concatenate(list(parts))
    if not isinstance(atlas, Atlas) and (not chosen.geometry or len(built_in_candidates(chosen.name)) > 1):
        # A name such as schaefer100 does not say its order, so it is inferred from the scans.
        settled = infer_geometry(
            Atlas(chosen.name, chosen.regions), scans.triangles[:_TO_SETTLE], scans.present[:_TO_SETTLE]
        )
        if not chosen.geometry or settled.trusted_geometry not in (None, chosen.geometry):
            scans = replace(scans, atlas=settled if settled.geometry else chosen)
    numbers = [str(at) for at in range(len(values))]
    table = pd.DataFrame() if phenotypes is None else phenotypes.reset_index(drop=True)
    table = table.reindex(range(len(values))).assign(
        scan=numbers,
        acquisition=numbers,
        subject=[f"(array {at})" for at in numbers] if subjects is None else list(map(str, subjects)),
        atlas=chosen.name,
        cohort="",
        volumes=[np.nan if each is None else len(each) for each in scans.series],
        tr=scans.tr,
        dead_regions=(~scans.present).sum(axis=1),
        _digest=scans.digests(),
        _source=0,
    )
    table = table.drop(columns="matrix_kind", errors="ignore")
    return ArraySelection((), table.assign(person=people_of(table)), scans, values)


def _as_numbers(arrays: Any) -> list[np.ndarray]:
    advice = "Give a list of time × region series, or of region × region Pearson matrices."
    try:
        values = [] if isinstance(arrays, str | os.PathLike) else list(map(_as_floats, arrays))
    except (TypeError, ValueError) as error:
        raise ParcelleError(f"A scan is not an array of numbers ({error}).", advice) from None
    if not values:
        raise ParcelleError("There is no scan.", advice)
    if odd := [each.shape for each in values if each.ndim != 2 or min(each.shape) < 2]:
        raise ParcelleError(f"A scan has shape {odd[0]}.", f"{advice} One scan goes in a list too.")
    for place, each in enumerate(values):
        if each.shape[1] > MAX_REGIONS or len(each) > MAX_VOLUMES:
            raise ParcelleError(
                f"Scan {place} has shape {each.shape}, and the limits are {MAX_VOLUMES:,} volumes and "
                f"{MAX_REGIONS:,} regions.",
                "Parcellate it or split it into runs. If it is region × time, transpose it.",
            )
    return values


def _as_floats(array: Any) -> np.ndarray:
    """Single precision stays, since a copy of every scan would take twice their memory."""
    return np.asarray(
        array, np.float32 if isinstance(array, np.ndarray) and array.dtype == np.float32 else float
    )


def _refuse_transposed(
    values: Sequence[np.ndarray], atlas: str | Atlas | None, known: Mapping[str, Atlas]
) -> None:
    """Refuse series whose rows number the atlas's regions, and whose columns do not."""
    if atlas is None:
        sizes = {each.regions for each in known.values()}
    elif named := atlas if isinstance(atlas, Atlas) else known.get(atlas):
        sizes = {named.regions}
    else:
        sizes = set(known_sizes(str(atlas)))
    rows, columns = values[0].shape
    if rows in sizes and columns not in sizes and all(len(each) == rows for each in values):
        raise ParcelleError(
            f"Scan 0 has shape {values[0].shape}, so it seems to be region × time, with {rows} regions.",
            "Transpose each series to time × region. If it is that already, name its own atlas with atlas=.",
        )


def _atlas(atlas: str | Atlas | None, regions: int, known: Mapping[str, Atlas]) -> Atlas:
    if atlas is not None:
        return atlas if isinstance(atlas, Atlas) else known.get(atlas) or Atlas(atlas, regions)
    fitting = [each for each in known.values() if each.regions == regions]
    if len(fitting) != 1:
        sizes = ", ".join(f"{each.name} ({each.regions} regions)" for each in known.values())
        raise ParcelleError(
            f"These scans have {regions} regions.",
            "Name their atlas with atlas=. "
            + (f"The model has seen: {sizes}." if sizes else "For one of your own, any name will do."),
        )
    return fitting[0]


def _connectome(array: np.ndarray, place: int, atlas: Atlas, tr: float | None) -> Connectomes:
    if array.shape[1] != atlas.regions:
        raise ParcelleError(
            f"Scan {place} has shape {array.shape}, but on atlas {atlas.name} a series is time × {atlas.regions}, "
            f"and a matrix {atlas.regions} × {atlas.regions}."
        )
    with concerning(f"Scan {place}"):
        try:
            matrix = pearson_of(array)
        except UndeclaredFisherZ as error:
            raise ParcelleError(error.problem, "If it holds Fisher z, give its np.tanh.") from None
        except OtherKind as error:
            raise ParcelleError(
                error.problem, "Give the series or the whole Pearson matrix, or ingest it with matrix_kind=."
            ) from None
        if matrix is None:
            return Connectomes.from_series(atlas, [_true_volumes(array, place)], tr)
    return Connectomes(
        atlas, pack(matrix[0])[None].astype(np.float32), matrix[1][None], [None], np.full(1, np.nan)
    )


def _true_volumes(series: np.ndarray, place: int) -> np.ndarray:
    """The series without censored rows, which have no values, and without `false_volumes`."""
    series = series[~np.isnan(series).all(axis=1)] if np.isnan(series[:, 0]).any() else series
    if not (false := false_volumes(series)).any():
        return series
    logger.warning("Scan %s: left out %s of zeros, or far from the rest.", place, counted(false.sum(), "row"))
    return series[~false]
