"""Make a scan's connectome on its atlas: drop flagged volumes, place the regions, and cut task blocks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_column
from parcelle.corpus.connectomes import MIN_VOLUMES, Connectomes
from parcelle.readers.formats.grid import MAX_VOLUMES, SUMMARY, Labels
from parcelle.readers.formats.series import false_volumes
from parcelle.readers.formats.tables import read_table, typed
from parcelle.readers.records import FoundScan, ReadOptions, RunFacts
from parcelle.readers.write.layout import LAYOUT_CURE, Layout, places_in
from parcelle.readers.write.outline import ReadScan


@dataclass(frozen=True)
class Converted:
    connectome: Connectomes
    block: int | None = None
    trial_type: str | None = None
    false_volumes: int = 0
    """How many rows of its run were left out as zeros, or as far from the rest."""


def convert(scan: FoundScan, read: ReadScan, layout: Layout, options: ReadOptions) -> list[Converted]:
    """One scan, or one for each task block that is long enough."""
    if (turned := layout.is_turned(read.outline)) is None:
        raise ParcelleError(
            "It is square and has no labels, so time can't be told from regions.", LAYOUT_CURE
        )
    grid, atlas, facts = read.grid.transposed() if turned else read.grid, layout.atlas, scan.facts
    values = grid.values
    _refuse_derived_columns(grid.columns, values)
    if not grid.columns and 0 < atlas.regions - values.shape[1] <= grid.blank[1]:
        # The last regions are empty, and were cut off as spare separators.
        places: np.ndarray | None = np.arange(values.shape[1])
    else:
        places = places_in(atlas, grid.columns, values.shape[1])
    tr = options.tr or grid.tr or facts.tr or None
    if read.correlations is not None:
        if facts.events:
            raise ParcelleError("It is a matrix, which can't be cut by its events.", "Give its series.")
        matrix, present = read.correlations
        triangle = pack(_placed(_placed(matrix, places, atlas.regions).T, places, atlas.regions).T)
        present = _placed(present, places, atlas.regions)
        return [
            Converted(
                Connectomes(
                    atlas, triangle[None].astype(np.float32), present[None], [None], np.array([tr or np.nan])
                )
            )
        ]
    if len(values) > MAX_VOLUMES:
        raise ParcelleError(
            f"It has {len(values):,} volumes, and the limit is {MAX_VOLUMES:,}.", "Split it into runs."
        )
    # HALFpipe and others keep a censored volume as a row without values.
    usable = ~np.isnan(values).all(axis=1) & ~_flagged_volumes(facts, len(values))
    false = false_volumes(values if usable.all() else values[usable])
    usable[usable] = ~false
    values = _placed(values, places, atlas.regions)
    if facts.events is not None:
        return [
            replace(each, false_volumes=int(false.sum()))
            for each in _cut(facts, values, usable, atlas, tr, options.delay)
        ]
    if false.any() and usable.sum() < MIN_VOLUMES:
        raise ParcelleError(
            f"It has {usable.sum()} volumes besides {false.sum():,} rows that are zeros or far from the rest, and a "
            f"correlation needs {MIN_VOLUMES} or more."
        )
    series = values if usable.all() else values[usable]
    return [Converted(Connectomes.from_series(atlas, [series], tr), false_volumes=int(false.sum()))]


def _refuse_derived_columns(labels: Labels | None, values: np.ndarray) -> None:
    """Refuse a column that was made from the others. Regions may share a label, but not their values too."""
    if labels and SUMMARY.fullmatch(labels.names[-1]):
        raise ParcelleError(
            f"Its {labels.names[-1]} is no region.", "Remove it, or leave it out with --columns."
        )
    first: dict[str, int] = {}
    for place, name in enumerate(labels.names if labels else ()):
        own = values[:, place]
        if first.setdefault(name, place) != place and (own == values[:, first[name]]).all() and np.ptp(own):
            raise ParcelleError(f"It has region {name} twice.", "Remove the copy.")


def _flagged_volumes(facts: RunFacts, volumes: int) -> np.ndarray:
    """Which of a series' volumes are censored or not steady, and were kept by its pipeline all the same."""
    flagged, none = np.zeros(volumes, dtype=bool), np.zeros(0, dtype=bool)
    censored, non_steady = (none if each is None else each for each in (facts.censored, facts.non_steady))
    if len(censored) == volumes:
        flagged |= censored
    elif (~censored).sum() == volumes:
        non_steady = non_steady[~censored] if len(non_steady) == len(censored) else non_steady
    elif censored.any() or volumes + facts.dropped < len(censored):
        raise ParcelleError(
            f"It has {volumes:,} volumes, but its {facts.censored_by} lists {len(censored):,} and censors "
            f"{censored.sum():,}, so they can't be matched.",
            "It may have been cut off. Use the whole files of one run of the pipeline.",
        )
    # A series that is shorter than its confounds has had its first volumes removed.
    if len(non_steady) == volumes:
        flagged |= non_steady
    elif len(non_steady) < volumes and non_steady.any():
        raise ParcelleError(
            f"It has {volumes:,} volumes, but its table of confounds has {len(non_steady):,}.",
            "Use its run's table.",
        )
    return flagged


def _cut(
    facts: RunFacts, values: np.ndarray, usable: np.ndarray, atlas: Atlas, tr: float | None, delay: float
) -> list[Converted]:
    scans = []
    for number, block in enumerate(_blocks(facts, len(values), tr, delay), 1):
        series = values[block.start : block.stop][usable[block.start : block.stop]]
        if len(series) >= MIN_VOLUMES:
            scans.append(Converted(Connectomes.from_series(atlas, [series], tr), number, block.trial_type))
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


@dataclass(frozen=True)
class _Block:
    trial_type: str | None
    start: int
    stop: int


def _blocks(facts: RunFacts, volumes: int, tr: float | None, delay: float) -> list[_Block]:
    """The volumes that start within each event, `delay` seconds later.

    Short trials of one type that follow without a gap are joined. A block may still be too short for a scan.
    """
    assert facts.events is not None
    if tr is None:
        raise ParcelleError("Cutting it by its events needs its repetition time.", "Give it with --tr.")
    if facts.scrubbed or (facts.censored is not None and len(facts.censored) != volumes):
        raise ParcelleError(
            "Its pipeline removed volumes, so its rows no longer line up with its events.",
            "Export it without censoring, or ingest it whole, without --events.",
        )
    if facts.non_steady is not None and len(facts.non_steady) > volumes + facts.dropped:
        raise ParcelleError(
            f"It has {volumes:,} volumes and its confounds {len(facts.non_steady):,}, so its rows may not line up "
            "with its events.",
            "If its first volumes were dropped, give their number as DummyScans in its JSON sidecar.",
        )
    table = read_table(facts.events, "onset")
    onset, duration, kind = (find_column(table, name) for name in ("onset", "duration", "trial_type"))
    times = typed(table[[onset, duration]]) if duration else None
    if times is None or times.select_dtypes("number").shape[1] < 2:
        raise ParcelleError(f"{facts.events} needs the columns onset and duration, in seconds.")
    shift = delay - facts.dropped * tr
    blocks: list[_Block] = []
    joining = False
    for line, begins, lasts in times.dropna().sort_values(onset).itertuples(name=None):
        start, stop = (max(math.ceil((time + shift) / tr - 1e-6), 0) for time in (begins, begins + lasts))
        if (begins + lasts + shift - delay) / tr > volumes + 1:
            raise ParcelleError(
                f"Row {line} of {facts.events.name} ends at {begins + lasts:g} s, after its {volumes} "
                f"volumes of {tr:g} s.",
                "Check the repetition time, and that no volumes were removed.",
            )
        name = table.at[line, kind] if kind else None
        block = _Block(name if isinstance(name, str) and name != "n/a" else None, start, min(stop, volumes))
        trial = stop - start < MIN_VOLUMES
        if trial and joining and blocks[-1].trial_type == block.trial_type and start <= blocks[-1].stop + 1:
            blocks[-1] = replace(blocks[-1], stop=max(block.stop, blocks[-1].stop))
        else:
            blocks.append(block)
        joining = trial
    return blocks
