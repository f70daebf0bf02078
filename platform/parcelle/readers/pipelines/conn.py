"""The CONN toolbox: series in `ROI_Subject001_Condition001.mat`, and Fisher z in `resultsROI_*.mat`."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.readers.formats.variables import Variables
from parcelle.readers.names import Name
from parcelle.readers.sheet import Labels, Sheet, check_size, numbers

_FILE = re.compile(r"(results)?ROI_(?:(Subject(\d+))_)?(?:(Condition\d+)|Session(\d+))")
_NO_REGION = re.compile(r"Gr[ae]y Matter|White Matter|CSF|realignment|scrubbing|Effect of .*|Q[AC]_.*")


def claim(stem: str, path: PurePosixPath) -> Name | None:
    if not (found := _FILE.fullmatch(stem)):
        return None
    results, subject, number, condition, session = found.groups()
    fields = {"subject": subject, "task": condition != "Condition000" and condition, "run": session}
    return Name(
        {key: value for key, value in fields.items() if value},
        kind="matrix" if results else "series",
        fisher_z=True,
        pipeline="CONN",
        stem="",
        place=int(number) - 1 if number else None,
        several=not subject,
    )


def repeats(names: Mapping[Path, Name]) -> set[Path]:
    """Files whose data are in better ones: a condition's own come before all conditions together in
    Condition000, that before the sessions, which are not denoised, and a person's own before the group's.
    """
    own = {file: name.fields for file, name in names.items() if name.pipeline == "CONN" and not name.several}
    rank = {file: 0 if "task" in fields else 2 if "run" in fields else 1 for file, fields in own.items()}
    best = {own[file]["subject"]: rank[file] for file in sorted(own, key=rank.__getitem__, reverse=True)}
    singly = {fields.get("task") for fields in own.values()}
    groups = {file for file, name in names.items() if name.several and name.fields.get("task") in singly}
    return groups | {file for file, fields in own.items() if rank[file] > best[fields["subject"]]}


def read(variables: Variables, atlas: str | None) -> Sheet | None:
    """None for a .mat file that is not CONN's."""
    if {"Z", "names", "names2"} <= variables.keys():
        return _read_results(variables, atlas)
    if {"data", "names"} <= variables.keys() and not variables["data"].numeric:
        return _read_series(variables, atlas)
    return None


def _read_results(variables: Variables, atlas: str | None) -> Sheet:
    """Z is sources × targets, or that for each person. The targets are the sources, and then others."""
    check_size(variables["Z"].shape)
    z, sources, targets = (variables[name].load() for name in ("Z", "names", "names2"))
    if z.shape[:2] != (len(sources), len(targets)) or not set(sources) <= set(targets):
        raise ParcelleError(
            "Its Z does not join each of its names to all others.",
            "Use the same ROIs as sources and targets.",
        )
    rows = _regions(sources, atlas)
    columns = rows if targets[: len(sources)] == sources else [targets.index(sources[row]) for row in rows]
    z, labels = z[np.ix_(rows, columns)], Labels.named(sources[row] for row in rows)
    if z.ndim == 2:
        return Sheet(numbers(z), columns=labels, fisher_z=True)
    people = pd.DataFrame(index=[f"Subject{number + 1:03d}" for number in range(z.shape[2])])
    return Sheet(z.transpose(2, 0, 1), columns=labels, fisher_z=True, people=people)


def _read_series(variables: Variables, atlas: str | None) -> Sheet:
    """The cells are ROIs, each with a `source`, and then covariates. A condition's volumes have weight."""
    cells, names = variables["data"].load(), variables["names"].load()
    rois = int(np.prod(variables["source"].shape)) if "source" in variables else len(names)
    kept = [at for at in _regions(names[:rois], atlas) if cells[at].size == max(cells[at].shape) > 2]
    values = numbers(np.array([cells[at].ravel() for at in kept]).T)
    if "conditionweights" in variables:
        values = values[variables["conditionweights"].load()[0].ravel() > 0]
    return Sheet(values, columns=Labels.named(names[at] for at in kept), oriented=True)


def _regions(names: list[str], atlas: str | None) -> list[int]:
    """CONN calls a region `ATLAS.region`, so a project's other atlases can be left out."""
    regions = [at for at, name in enumerate(names) if not _NO_REGION.fullmatch(name)]
    return [at for at in regions if names[at].lower().startswith(f"{atlas}.".lower())] or regions
