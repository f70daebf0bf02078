"""The second reading of each scan, which makes its connectome on the atlas that was agreed."""

from dataclasses import dataclass

import numpy as np

from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import MIN_VOLUMES, Connectomes
from parcelle.readers.entries import Entry, Reading
from parcelle.readers.events import blocks_of
from parcelle.readers.layout import Layout
from parcelle.readers.matrices import correlations
from parcelle.readers.regions import places_in, refuse_copies
from parcelle.readers.run_files import flagged_volumes
from parcelle.readers.sheet import MAX_VOLUMES
from parcelle.readers.survey import Survey, look


@dataclass(frozen=True)
class Converted:
    connectome: Connectomes
    block: int | None = None
    trial_type: str | None = None


def convert(survey: Survey, layout: Layout, reading: Reading) -> list[Converted]:
    """One scan, or one for each task block that is long enough."""
    entry, atlas = survey.entry, layout.atlas
    _, sheet = look(entry, reading)
    if layout.is_turned(survey):
        sheet = sheet.transposed()
    values = sheet.values
    if not sheet.columns and 0 < atlas.regions - values.shape[1] <= sheet.blank[1]:
        # The file has these cells, empty: they were cut as spare separators.
        cut = atlas.regions - values.shape[1]
        values = np.pad(values, ((0, cut * survey.matrix), (0, cut)), constant_values=np.nan)
    refuse_copies(sheet.columns, values)
    places = places_in(atlas, sheet.columns, values.shape[1])
    tr = entry.tr or sheet.tr or entry.sidecar.get("tr") or None
    if survey.matrix:
        if entry.events:
            raise ParcelleError("It is a matrix, which can't be cut by its events.", "Give its series.")
        matrix, present = correlations(values, bool(sheet.fisher_z))
        matrix = _placed(_placed(matrix, places, atlas.regions).T, places, atlas.regions).T
        present = _placed(present, places, atlas.regions)
        triangle = pack(matrix).astype(np.float32)
        return [
            Converted(Connectomes(atlas, triangle[None], present[None], [None], np.array([tr or np.nan])))
        ]
    if len(values) > MAX_VOLUMES:
        raise ParcelleError(
            f"It has {len(values):,} volumes, and the limit is {MAX_VOLUMES:,}.", "Split it into runs."
        )
    # HALFpipe and others keep a censored volume as a row without values.
    usable = ~np.isnan(values).all(axis=1) & ~flagged_volumes(entry, len(values))
    values = _placed(values, places, atlas.regions)
    if entry.events is None:
        return [Converted(Connectomes.from_series(atlas, [values[usable]], tr))]
    return _cut(entry, values, usable, layout, tr, reading.delay)


def _cut(
    entry: Entry, values: np.ndarray, usable: np.ndarray, layout: Layout, tr: float | None, delay: float
) -> list[Converted]:
    scans = []
    for number, block in enumerate(blocks_of(entry, len(values), tr, delay), 1):
        series = values[block.start : block.stop][usable[block.start : block.stop]]
        if len(series) >= MIN_VOLUMES:
            scans.append(
                Converted(Connectomes.from_series(layout.atlas, [series], tr), number, block.trial_type)
            )
    if not scans:
        raise ParcelleError(
            f"None of its events lasts {MIN_VOLUMES} volumes, the least for a correlation.",
            "Ingest it whole, without --events.",
        )
    return scans


def _placed(values: np.ndarray, places: np.ndarray | None, regions: int) -> np.ndarray:
    """The last axis in the atlas's order. A region that the scan lacks is zero, and so is masked."""
    if places is None:
        return values
    placed = np.zeros((*values.shape[:-1], regions), dtype=values.dtype)
    placed[..., places] = values
    return placed
