"""What the files beside a scan say about its run: the head's motion, and the volumes to leave out."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.readers.entries import Entry, Problems
from parcelle.readers.names import entities_of, split_suffix
from parcelle.readers.pipelines import fmriprep, xcpd

_FILES = {"outliers": xcpd.OUTLIERS, "quality": xcpd.QUALITY, "confounds": fmriprep.CONFOUNDS}


def with_run_files(entries: Sequence[Entry], files: Iterable[Path], problems: Problems) -> list[Entry]:
    """Note in each entry's sidecar what those `files` say that are of its run."""
    by_run = defaultdict(list)
    for file in files:
        for role, endings in _FILES.items():
            if file.name.lower().endswith(endings) and (run := _run(file))[0]:
                by_run[role, run].append(file)
    facts, sound = cache(_facts), []
    for entry in entries:
        run, own = _run(entry.source), entry.source
        # Of two pipelines' files for one run, the scan's own lie nearer.
        nearest = {
            role: max(by_run[role, run], key=lambda file: len(os.path.commonpath([file, own])), default=None)
            for role in _FILES
        }
        try:
            entry.sidecar = facts(**nearest) | entry.sidecar
            sound.append(entry)
        except ParcelleError as error:
            problems.add(entry.name, error)
    return sound


def flagged_volumes(entry: Entry, volumes: int) -> np.ndarray:
    """Which of a series' volumes are censored or not steady, and were kept by its pipeline all the same."""
    flagged, none = np.zeros(volumes, dtype=bool), np.zeros(0, dtype=bool)
    censored, non_steady = entry.sidecar.get("censored", none), entry.sidecar.get("non_steady", none)
    if len(censored) == volumes:
        flagged |= censored
    elif (~censored).sum() == volumes:
        non_steady = non_steady[~censored] if len(non_steady) == len(censored) else non_steady
    elif censored.any():
        raise ParcelleError(
            f"It has {volumes:,} volumes, but its outliers.tsv lists {len(censored):,} and censors "
            f"{censored.sum():,}, so they can't be matched.",
            "Use the files of one run of XCP-D.",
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


def _run(file: Path) -> tuple[str, ...]:
    entities = entities_of(split_suffix(file.name)[0])
    return (
        *(entities.get(key, "") for key in ("sub", "ses", "task", "acq", "ce", "rec", "dir")),
        entities.get("run", "").lstrip("0"),
    )


def _facts(outliers: Path | None, quality: Path | None, confounds: Path | None) -> dict[str, Any]:
    readers = (
        (fmriprep.read_confounds, confounds),
        (xcpd.read_quality, quality),
        (xcpd.read_outliers, outliers),
    )
    return {fact: value for read, file in readers if file for fact, value in read(file).items()}
