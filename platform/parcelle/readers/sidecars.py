"""The BIDS files that describe a scan: its JSON sidecars, its events and other tables."""

import io
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text
from parcelle.corpus.columns import plain
from parcelle.readers.delimited import SEPARATORS
from parcelle.readers.names import entities_of, split_suffix

logger = logging.getLogger(__name__)

_MOST_BYTES = 16 * 2**20
_TITLE_LINES = 10
_KEYS = {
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
            if entities := _normal(entities_of(file.stem)):
                self._by_subject[entities.get("sub")].append((entities, file))

    def of(self, entities: dict[str, str]) -> list[Path]:
        """The most general first."""
        own = _normal(entities)
        near = (each for subject in {None, own.get("sub")} for each in self._by_subject.get(subject, ()))
        return [file for _, file in sorted((len(e), file) for e, file in near if e.items() <= own.items())]


def _normal(entities: dict[str, str]) -> dict[str, str]:
    return {key: value.lstrip("0") if key == "run" else value for key, value in entities.items()}


def read_sidecars(scan: Path, inherited: list[Path]) -> dict[str, float]:
    """Any of `tr`, `motion`, and the counts of volumes `dropped` at the start and `scrubbed`."""
    own = scan.with_name(f"{split_suffix(scan.name)[0]}.json")
    facts: dict[str, float] = {}
    for file in [*inherited, *[own] * own.is_file()]:
        facts |= _facts(file)
    if frequency := facts.pop("frequency", None):
        facts.setdefault("tr", 1 / frequency)
    return facts


def pipeline_of(folder: Path) -> str | None:
    description = folder / "dataset_description.json"
    match _read_json(description) if description.is_file() else None:
        case {"GeneratedBy": [{"Name": str(name)}, *_]} | {"PipelineDescription": {"Name": str(name)}}:
            return name
    return None


def read_columns(file: Path, names: str) -> pd.DataFrame:
    """The columns of a pipeline's table whose plain names fit a pattern, as numbers. It may have none."""

    def fits(name: str) -> bool:
        return re.fullmatch(names, plain(name)) is not None

    try:
        lines = [line for line in read_text(file).split("\n") if re.search(r"\w", line)]
        cells = (re.split(f"[{SEPARATORS}]", line) for line in lines[:_TITLE_LINES])
        if (at := next((at for at, each in enumerate(cells) if any(map(fits, each))), None)) is None:
            return pd.DataFrame()
        text, separator = io.StringIO("\n".join(lines[at:])), max(SEPARATORS, key=lines[at].count)
        table = pd.read_csv(
            text, sep=separator, usecols=fits, dtype=str, index_col=False, skipinitialspace=True
        )
        return table.replace(",", ".", regex=True).astype(float)
    except (OSError, ValueError, ParcelleError) as error:
        raise ParcelleError(f"Its {file.name} can't be read ({error}).", "Export it again.") from error


def _facts(file: Path) -> dict[str, float]:
    content = _read_json(file)
    given = {name: str(content[key]) for key, name in _KEYS.items() if key in content}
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
