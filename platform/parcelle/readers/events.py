"""Cut a run into its task blocks."""

import math
from dataclasses import dataclass, replace

from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_column
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.readers.entries import Entry
from parcelle.readers.tables import read_table, typed


@dataclass(frozen=True)
class Block:
    trial_type: str | None
    start: int
    stop: int


def blocks_of(entry: Entry, volumes: int, tr: float | None, delay: float) -> list[Block]:
    """The volumes that start within each event, `delay` seconds later. Some may be too few for a scan."""
    assert entry.events is not None
    if tr is None:
        raise ParcelleError("Cutting it by its events needs its repetition time.", "Give it with --tr.")
    _require_all_volumes(entry, volumes)
    table = read_table(entry.events, "onset")
    onset, duration, kind = (find_column(table, name) for name in ("onset", "duration", "trial_type"))
    times = typed(table[[onset, duration]]) if duration else None
    if times is None or times.select_dtypes("number").shape[1] < 2:
        raise ParcelleError(f"{entry.events} needs the columns onset and duration, in seconds.")
    shift = delay - entry.sidecar.get("dropped", 0) * tr
    blocks: list[Block] = []
    joining = False
    for line, begins, lasts in times.dropna().sort_values(onset).itertuples(name=None):
        start, stop = (max(math.ceil((time + shift) / tr - 1e-6), 0) for time in (begins, begins + lasts))
        if (begins + lasts + shift - delay) / tr > volumes + 1:
            raise ParcelleError(
                f"Row {line} of {entry.events.name} ends at {begins + lasts:g} s, after its {volumes} "
                f"volumes of {tr:g} s.",
                "Check the repetition time, and that no volumes were removed.",
            )
        name = table.at[line, kind] if kind else None
        block = Block(name if isinstance(name, str) and name != "n/a" else None, start, min(stop, volumes))
        trial = stop - start < MIN_VOLUMES
        if trial and joining and blocks[-1].trial_type == block.trial_type and start <= blocks[-1].stop + 1:
            blocks[-1] = replace(blocks[-1], stop=max(block.stop, blocks[-1].stop))
        else:
            blocks.append(block)
        joining = trial
    return blocks


def _require_all_volumes(entry: Entry, volumes: int) -> None:
    """XCP-D lists a run's volumes in outliers.tsv, and giga_connectome counts the scrubbed in its sidecar."""
    listed = entry.sidecar.get("censored")
    if entry.sidecar.get("scrubbed") or (listed is not None and len(listed) != volumes):
        raise ParcelleError(
            "Its pipeline removed volumes, so its rows no longer line up with its events.",
            "Export it without censoring, or ingest it whole, without --events.",
        )
