"""Binary files of scans: NumPy's .npy and .npz, MATLAB's .mat, and parcellated CIFTI. Nothing is unpickled."""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.connectomes import MIN_REGIONS
from parcelle.readers.formats.grid import MAX_PEOPLE_BYTES, MAX_REGIONS, Grid, Labels, check_size, real_values
from parcelle.readers.formats.matrices import kind_of

_LABELS = re.compile(r"(roi|region|parcel|node)?_?(labels|names)", re.IGNORECASE)
_FISHER_Z = re.compile(r"z|z_?(fc|corr|mat)|.*fisher_?z.*", re.IGNORECASE)
_SMALL_BYTES = 2**24
_PARSING = threading.Lock()
"""NumPy parses a header as Python source, and Python 3.11 can fail when two threads parse at once."""
_MATLAB_NUMBERS = re.compile(r"double|single|u?int\d+")


@dataclass(frozen=True)
class Variable:
    """A named array in a file, whose shape is known before its values are read."""

    shape: tuple[int, ...]
    numeric: bool
    load: Callable[[], Any]
    """Gives an array, or for MATLAB's cells and text a list of their contents."""


Variables = Mapping[str, Variable]


def pickle_error() -> ParcelleError:
    return ParcelleError(
        "It holds pickled Python objects, which are never loaded.", "Save it with numpy.save."
    )


def read_numpy(path: Path, wanted: str | None) -> Grid:
    """A large .npy file is mapped, so that its shape is checked before its values are read."""
    large = path.stat().st_size > _SMALL_BYTES
    try:
        with _PARSING:
            loaded = np.load(path, mmap_mode="r" if large else None, allow_pickle=False)
    except ValueError as error:
        raise (pickle_error() if re.search("pickle|objects", str(error)) else error) from None
    if isinstance(loaded, np.ndarray):
        return Grid(np.array(real_values(loaded)) if large else real_values(loaded))
    with loaded:
        return read_variable(_npz_variables(loaded), wanted)


def _npz_variables(archive: Any) -> Variables:
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_PEOPLE_BYTES:
        raise ParcelleError(
            f"It unpacks to more than the limit of {MAX_PEOPLE_BYTES // 2**30} GB.",
            "Save the scan by itself.",
        )
    variables = {}
    for name in archive.files:
        try:
            with _PARSING:
                array = np.asarray(archive[name])
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            if _LABELS.fullmatch(name):  # Without them, regions in another order would go unnoticed.
                raise ParcelleError(
                    f"Its {name} are pickled, and never loaded.", "Save them as an array of str."
                ) from None
        else:
            variables[name] = Variable(array.shape, array.dtype.kind in "fiu", array.view)
    return variables


def read_variable(variables: Variables, wanted: str | None) -> Grid:
    """The array that is the scan, labelled by any array of the regions' names."""
    name = _choose({name: each.shape for name, each in variables.items() if each.numeric}, wanted)
    check_size(variables[name].shape)
    values = real_values(variables[name].load())
    # A Z with ones on its diagonal is r all the same.
    fisher_z = _FISHER_Z.fullmatch(name) and not np.isclose(values.flat[0], 1)
    grid = Grid(values, fisher_z=bool(fisher_z) or None)
    for name, each in variables.items():
        if _LABELS.fullmatch(name) and MAX_REGIONS >= np.prod(each.shape) in values.shape:
            return grid.labelled(Labels.named(np.ravel(each.load())))
    return grid


def _choose(shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """The array that the user names; or else the only one, a series among its matrices, or r beside its Fisher z."""
    if wanted is not None:
        if wanted not in shapes:
            raise ParcelleError(f"It has no array of numbers named {wanted}.", suggest(wanted, shapes))
        return wanted
    arrays = [name for name, shape in shapes.items() if sum(side >= MIN_REGIONS for side in shape) >= 2]
    arrays = arrays or [name for name, shape in shapes.items() if np.prod(shape) > MIN_REGIONS]
    if not arrays:
        raise ParcelleError(
            "It holds no array of numbers.", "Save the scan as a variable, outside any struct or cell."
        )
    oblong = [name for name in arrays if len(set(shapes[name])) > 1]
    beside_matrices = all(shapes[name][0] in shapes[series] for name in arrays for series in oblong)
    for choice in (
        arrays,
        [name for name in arrays if kind_of(name) == "series"],
        oblong if beside_matrices else [],
        [name for name in arrays if not _FISHER_Z.fullmatch(name)] if not oblong else [],
    ):
        if len(choice) == 1:
            return choice[0]
    raise ParcelleError(
        f"It holds several arrays ({', '.join(arrays[:8])}).", "Name the scan's with --variable."
    )


def matlab_variables(path: Path) -> Variables:
    """The arrays and cells of either kind of .mat file."""
    import h5py
    from scipy.io import whosmat

    if not h5py.is_hdf5(path):
        return {
            name: Variable(shape, kind not in ("cell", "char"), partial(_load_matlab, path, name))
            for name, shape, kind in whosmat(path)
            if kind in ("cell", "char") or _MATLAB_NUMBERS.fullmatch(kind)
        }
    with h5py.File(path, "r") as file:
        own = ((name, file[name]) for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink))
        return {
            name: Variable(each.shape[::-1], each.dtype.kind in "fiu", partial(_load_matlab_73, path, name))
            for name, each in own
            if isinstance(each, h5py.Dataset) and not each.external and not each.is_virtual
        }


def _load_matlab(path: Path, name: str) -> Any:
    from scipy.io import loadmat

    values = loadmat(path, variable_names=[name])[name]
    if values.dtype.kind == "U":
        return np.char.strip(values).tolist()
    if not values.dtype.hasobject:
        return values
    return ["".join(cell) if cell.dtype.kind == "U" else cell for cell in values.ravel()]


def _load_matlab_73(path: Path, name: str) -> Any:
    """HDF5, in which MATLAB stores each array transposed, and text as 16-bit numbers."""
    import h5py

    with h5py.File(path, "r") as file:
        if not h5py.check_ref_dtype(file[name].dtype):
            return file[name][()].T
        cells = (file[cell] for cell in file[name][()].ravel())
        return [
            cell[:256].tobytes().decode("utf-16-le") if cell.dtype == "<u2" else cell[()].T for cell in cells
        ]


def load_cifti(path: Path) -> Any:
    """The file as a Cifti2Image, without its NIfTI header.

    CIFTI does not use that header's pixdim, so published files leave it 0, which nibabel 5.5 refuses to copy.
    """
    from nibabel import Nifti2Header, arrayproxy, cifti2

    with path.open("rb") as stream:
        header = Nifti2Header.from_fileobj(stream, check=False)
    if not (found := [each for each in header.extensions if isinstance(each, cifti2.Cifti2Extension)]):
        raise ParcelleError("It is not CIFTI-2.", "Convert it with `wb_command -file-convert`.")
    values = arrayproxy.ArrayProxy(str(path), header)
    return cifti2.Cifti2Image(values.reshape(values.shape[4:]), found[0].get_content())


def read_cifti(path: Path) -> Grid:
    from nibabel import cifti2

    image = load_cifti(path)
    check_size(image.shape)
    rows, columns = (image.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(columns, cifti2.ParcelsAxis):
        raise ParcelleError("It is not parcellated.", "Run `wb_command -cifti-parcellate` on it.")
    values, labels = real_values(np.asarray(image.dataobj)), Labels.named(columns.name)
    if isinstance(rows, cifti2.ParcelsAxis):
        return Grid(values, Labels.of(rows.name), labels)
    timed = isinstance(rows, cifti2.SeriesAxis) and rows.unit == "SECOND" and rows.step > 0
    return Grid(values, columns=labels, tr=float(rows.step) if timed else None)
