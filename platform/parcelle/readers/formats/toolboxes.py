"""Files whose contents only one toolbox writes: AFNI's 3dNetCorr, CONN, and DCAN's motion masks."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.text import read_text
from parcelle.readers.formats.binary import Variables
from parcelle.readers.formats.grid import Grid, Labels, check_size, real_values
from parcelle.readers.formats.text import read_numbers

_NETCC_BLOCK = re.compile(r"^# *(CC|FZ|PCB?)\b.*$", re.MULTILINE)
_CONN_NO_REGION = re.compile(r"Gr[ae]y Matter|White Matter|CSF|realignment|scrubbing|Effect of .*|Q[AC]_.*")


def is_netcc(text: str) -> bool:
    return "Number of netcc matrices" in text[:1000]


def read_netcc(text: str) -> Grid:
    """The block CC, which holds r. Above it are the regions' names, if any, and their values in the atlas."""
    head, *blocks = _NETCC_BLOCK.split(text)
    rows = [line.split() for line in head.splitlines() if line.strip() and not line.startswith("#")]
    if blocks[:1] != ["CC"] or not rows:
        raise ParcelleError("It lacks the labels and the block CC that 3dNetCorr writes.", "Export it again.")
    values = read_numbers("\n" * head.count("\n") + blocks[1]).values
    named = len(rows[0]) == len(rows[-1]) and not all(map(str.isdecimal, rows[0]))
    labels = Labels.named(rows[0] if named else rows[-1])
    if values.shape != (len(labels.names),) * 2:
        raise ParcelleError(
            f"Its block CC is incomplete for its {len(labels.names)} regions.", "Export it again."
        )
    return Grid(values, columns=labels, fisher_z=False)


def read_netts(text: str, path: Path) -> Grid:
    """A row for each region. AFNI leaves out a region that a scan lacks, so the .netcc beside it gives the labels."""
    grid = replace(read_numbers(text).transposed(), oriented=True)
    if not (netcc := path.with_suffix(".netcc")).is_file():
        return grid
    labels = read_netcc(read_text(netcc)).columns
    if labels is None or len(labels.names) != grid.values.shape[1]:
        raise ParcelleError(
            "Its rows do not match the number of regions in its .netcc.", "Export both again."
        )
    return replace(grid, columns=labels)


def read_conn(variables: Variables, atlas: str | None) -> Grid | None:
    """CONN's matrices or series. None for a .mat file that is not CONN's."""
    if {"Z", "names", "names2"} <= variables.keys():
        return _read_conn_results(variables, atlas)
    if {"data", "names"} <= variables.keys() and not variables["data"].numeric:
        return _read_conn_series(variables, atlas)
    return None


def _read_conn_results(variables: Variables, atlas: str | None) -> Grid:
    """Z is sources × targets, or that for each person. The targets are the sources, and then others."""
    check_size(variables["Z"].shape)
    z, sources, targets = (variables[name].load() for name in ("Z", "names", "names2"))
    if z.shape[:2] != (len(sources), len(targets)) or not set(sources) <= set(targets):
        raise ParcelleError(
            "Its Z does not join each of its names to all others.",
            "Use the same ROIs as sources and targets.",
        )
    rows = _conn_regions(sources, atlas)
    columns = rows if targets[: len(sources)] == sources else [targets.index(sources[row]) for row in rows]
    z, labels = z[np.ix_(rows, columns)], Labels.named(sources[row] for row in rows)
    if z.ndim == 2:
        return Grid(real_values(z), columns=labels, fisher_z=True)
    people = pd.DataFrame(index=[f"Subject{number + 1:03d}" for number in range(z.shape[2])])
    return Grid(z.transpose(2, 0, 1), columns=labels, fisher_z=True, people=people)


def _read_conn_series(variables: Variables, atlas: str | None) -> Grid:
    """The cells of `data` are ROIs, each with a `source`, and then covariates.

    Only the volumes that have weight in the condition are kept.
    """
    cells, names = variables["data"].load(), variables["names"].load()
    rois = int(np.prod(variables["source"].shape)) if "source" in variables else len(names)
    kept = [at for at in _conn_regions(names[:rois], atlas) if cells[at].size == max(cells[at].shape) > 2]
    values = real_values(np.array([cells[at].ravel() for at in kept]).T)
    if "conditionweights" in variables:
        values = values[variables["conditionweights"].load()[0].ravel() > 0]
    return Grid(values, columns=Labels.named(names[at] for at in kept), oriented=True)


def _conn_regions(names: list[str], atlas: str | None) -> list[int]:
    """CONN calls a region `ATLAS.region`, so a project's other atlases can be left out."""
    regions = [at for at, name in enumerate(names) if not _CONN_NO_REGION.fullmatch(name)]
    return [at for at in regions if names[at].lower().startswith(f"{atlas}.".lower())] or regions


def read_motion_masks(path: Path) -> dict[float, np.ndarray]:
    """For each threshold of framewise displacement, the frames to remove, from a .mat file of ABCD's pipeline.

    DCAN's dcan_bold_processing writes a cell `motion_data`, with a struct for each threshold from 0 to 0.5 mm.
    """
    import h5py
    from scipy.io import loadmat

    fields = ("FD_threshold", "frame_removal")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            masks = [[file[cell][name][()] for name in fields] for cell in file["motion_data"][()].ravel()]
    else:
        cells = loadmat(path, variable_names=["motion_data"], simplify_cells=True)["motion_data"]
        masks = [[cell[name] for name in fields] for cell in np.atleast_1d(cells)]
    return {float(np.ravel(threshold)[0]): np.ravel(flags) > 0 for threshold, flags in masks}
