"""AFNI's 3dNetCorr: matrices in `PREFIX_000.netcc`, and a row for each region in `PREFIX_000.netts`."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text
from parcelle.readers.formats.text import read_delimited
from parcelle.readers.names import Name
from parcelle.readers.sheet import Labels, Sheet

_KINDS = {".netcc": "matrix", ".netts": "series"}
_BLOCK = re.compile(r"^# *(CC|FZ|PCB?)\b.*$", re.MULTILINE)


def claim(stem: str, path: PurePosixPath) -> Name | None:
    if (kind := _KINDS.get(path.suffix.lower())) is None:
        return None
    if path.parent.name.endswith("_INDIV"):  # One region in each file.
        return Name({}, kind="other")
    return Name({}, kind=kind, pipeline="AFNI", stem=re.sub(r"_\d{3}$", "", stem))


def is_netcc(text: str) -> bool:
    return "Number of netcc matrices" in text[:1000]


def read_netcc(text: str) -> Sheet:
    """The block CC, which holds r. Above it are the regions' names, if any, and their values in the atlas."""
    head, *blocks = _BLOCK.split(text)
    rows = [line.split() for line in head.splitlines() if line.strip() and not line.startswith("#")]
    if blocks[:1] != ["CC"] or not rows:
        raise ParcelleError("It lacks the labels and the block CC that 3dNetCorr writes.", "Export it again.")
    values = read_delimited("\n" * head.count("\n") + blocks[1]).values
    named = len(rows[0]) == len(rows[-1]) and not all(map(str.isdecimal, rows[0]))
    labels = Labels.named(rows[0] if named else rows[-1])
    if values.shape != (len(labels.names),) * 2:
        raise ParcelleError(
            f"Its block CC is incomplete for its {len(labels.names)} regions.", "Export it again."
        )
    return Sheet(values, columns=labels, fisher_z=False)


def read_netts(text: str, path: Path) -> Sheet:
    """AFNI leaves out a region that a scan lacks, so the labels are taken from the .netcc beside it."""
    sheet = replace(read_delimited(text).transposed(), oriented=True)
    if not (netcc := path.with_suffix(".netcc")).is_file():
        return sheet
    labels = read_netcc(read_text(netcc)).columns
    if labels is None or len(labels.names) != sheet.values.shape[1]:
        raise ParcelleError(
            "Its rows do not match the number of regions in its .netcc.", "Export both again."
        )
    return replace(sheet, columns=labels)
