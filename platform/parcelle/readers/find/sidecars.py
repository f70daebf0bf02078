"""The files beside a scan that describe its run: JSON sidecars, events, confounds and lists of censored volumes."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.text import read_text
from parcelle.readers.find.names import entities_of
from parcelle.readers.formats.files import reading_file, split_suffix
from parcelle.readers.formats.links import require_content
from parcelle.readers.formats.matrices import kind_of
from parcelle.readers.formats.tables import read_columns
from parcelle.readers.formats.toolboxes import read_motion_masks

logger = logging.getLogger(__name__)

_MOST_BYTES = 16 * 2**20
_DCAN_THRESHOLD = 0.3
"""In mm. Of the masks for many thresholds, this one is used."""
_JSON_KEYS = {
    "RepetitionTime": "tr",
    "SamplingFrequency": "frequency",
    "MeanFramewiseDisplacement": "motion",
    "FDMean": "motion",
    "NumberOfVolumesDiscardedByNonsteadyStatesDetector": "dropped",
    "DummyScans": "dropped",
    "NumberOfVolumesDiscardedByMotionScrubbing": "scrubbed",
}


class Companions:
    """Files that apply to a scan by BIDS's rule of inheritance: each of their entities is one of its own."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_subject: dict[str | None, list[tuple[dict[str, str], Path]]] = defaultdict(list)
        for file in files:
            if entities := _unpadded(entities_of(file.stem)):
                self._by_subject[entities.get("sub")].append((entities, file))

    def of(self, entities: dict[str, str]) -> list[Path]:
        """The files that apply to a scan with these entities, the most general first."""
        own = _unpadded(entities)
        near = (each for subject in {None, own.get("sub")} for each in self._by_subject.get(subject, ()))
        return [file for _, file in sorted((len(e), file) for e, file in near if e.items() <= own.items())]


def _unpadded(entities: dict[str, str]) -> dict[str, str]:
    return {key: value.lstrip("0") if key == "run" else value for key, value in entities.items()}


def read_json_sidecars(scan: Path, inherited: Iterable[Path]) -> dict[str, Any]:
    """The fields of `RunFacts` that the scan's own JSON file gives, or else those that it inherits."""
    own = scan.with_name(f"{split_suffix(scan.name)[0]}.json")
    facts: dict[str, float] = {}
    for file in [*inherited, *[own] * own.is_file()]:
        facts |= _json_facts(file)
    if frequency := facts.pop("frequency", None):
        facts.setdefault("tr", 1 / frequency)
    return facts


def pipeline_of(folder: Path) -> str | None:
    """The pipeline that a BIDS folder says it was made by."""
    description = folder / "dataset_description.json"
    match _read_json(description) if description.is_file() else None:
        case {"GeneratedBy": [{"Name": str(name)}, *_]} | {"PipelineDescription": {"Name": str(name)}}:
            return name
    return None


def _json_facts(file: Path) -> dict[str, float]:
    content = _read_json(file)
    given = {name: str(content[key]) for key, name in _JSON_KEYS.items() if key in content}
    return {name: float(text) for name, text in given.items() if re.fullmatch(r"\d*\.?\d+(e-\d+)?", text)}


def _read_json(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES // 2**20} MB")
        content = json.loads(read_text(file))
    except (OSError, ParcelleError, ValueError, RecursionError) as error:
        logger.warning("%s is not valid JSON (%s), so nothing is taken from it.", file, error)
        return {}
    return content if isinstance(content, dict) else {}


class RunTables:
    """The tables that fMRIPrep, XCP-D and ABCD's pipeline write for each run, among some files."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_run: dict[tuple[object, ...], list[Path]] = defaultdict(list)
        self._read = cache(lambda read, file: read(file))  # A run has a scan on each atlas.
        for file in files:
            for read, endings in _RUN_TABLES.items():
                if file.name.lower().endswith(endings) and (run := run_of(file))[0]:
                    self._by_run[read, run].append(file)

    def facts_of(self, scan: Path) -> dict[str, Any]:
        """The fields of `RunFacts` that the tables of the scan's run give."""
        facts: dict[str, Any] = {}
        run = run_of(scan) if self._by_run else ()
        for read in _RUN_TABLES:
            # Of two pipelines' tables for one run, the scan's own lies nearer. Of two there, take the plainer.
            if files := self._by_run.get((read, run)):
                facts |= self._read(
                    read,
                    max(files, key=lambda file: (len(os.path.commonpath([file, scan])), -len(file.name))),
                )
        if "censoring" in facts and kind_of(scan.name) == "matrix":  # Its volumes can no longer be chosen.
            del facts["censoring"]
        return facts


def run_of(file: Path) -> tuple[str, ...]:
    """The entities that tell a run from every other, in one order. The subject is first."""
    entities = _unpadded(entities_of(split_suffix(file.name)[0]))
    return tuple(entities.get(key, "") for key in ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run"))


def read_confounds(file: Path) -> dict[str, Any]:
    """fMRIPrep's flags of non-steady volumes, and the mean of its framewise displacement."""
    table = read_columns(file, r"nonsteadystateoutlier\d*|framewisedisplacement")
    moved = table.filter(regex="(?i)framewise")
    motion = float(moved.mean().mean())
    flags = table.drop(columns=moved.columns).gt(0).any(axis=1).to_numpy(bool)
    return {"non_steady": flags, "motion": None if np.isnan(motion) else motion}


def _read_quality(file: Path) -> dict[str, Any]:
    """XCP-D's mean framewise displacement, and its count of dummy volumes."""
    values = read_columns(file, "meanfd|numdummyvolumes").mean().dropna()
    return {"motion" if "fd" in str(name).lower() else "dropped": value for name, value in values.items()}


def _read_outliers(file: Path) -> dict[str, Any]:
    """XCP-D's flags of censored volumes. Its columns such as exact_100 mark a random choice, not motion."""
    flags = read_columns(file, r"framewisedisplacement|denoising|\w*outliers?\d*|censor(ed)?")
    if flags.empty:
        logger.warning("%s has no flags under framewise_displacement, so it censors nothing.", file)
        return {}
    return {"censored": flags.gt(0).any(axis=1).to_numpy(), "censored_by": file.name}


def _read_motion_mask(file: Path) -> dict[str, Any]:
    """The frames that ABCD's pipeline flags, and leaves in its series."""
    with concerning(file.name), reading_file():
        require_content(file)
        masks = read_motion_masks(file)
        threshold = min(masks, key=lambda each: abs(each - _DCAN_THRESHOLD))
    censoring = f"framewise displacement over {threshold:g} mm, by the pipeline's motion mask"
    return {"censored": masks[threshold], "censored_by": file.name, "censoring": censoring}


# Where two give the same fact, the later one counts.
_RUN_TABLES = {
    read_confounds: (
        "_desc-confounds_timeseries.tsv",
        "_desc-confounds_regressors.tsv",
        "_bold_confounds.tsv",
    ),
    _read_quality: ("_desc-linc_qc.tsv", "_desc-linc_qc.csv"),
    _read_outliers: ("_outliers.tsv",),
    _read_motion_mask: ("_motion_mask.mat", "_bold_mask.mat"),
}


def is_run_table(file: Path) -> bool:
    return any(file.name.lower().endswith(endings) for endings in _RUN_TABLES.values())
