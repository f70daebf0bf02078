"""NumPy's .npy and .npz. An array's size is checked before its values are read."""

import math
import threading
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.readers.formats.variables import Variable, Variables
from parcelle.readers.sheet import Sheet, check_size, check_type, numbers

PICKLE = "It is a pickle, which is never loaded. Save the array with numpy.save."
_PARSING = threading.Lock()
"""A header is Python source, and Python 3.11 can fail when two threads parse at once. So `np.load` is not used."""


def read_npy(path: Path) -> Sheet:
    with path.open("rb") as stream:
        shape, by_column, dtype = _read_header(stream)
        check_type(dtype)
        check_size(shape)
        return Sheet(numbers(_read_values(stream, shape, by_column, dtype)))


def read_array(stream: IO[bytes]) -> np.ndarray:
    return _read_values(stream, *_read_header(stream))


def _read_values(stream: IO[bytes], shape: tuple[int, ...], by_column: bool, dtype: np.dtype) -> np.ndarray:
    count = math.prod(shape)
    values = np.frombuffer(bytearray(stream.read(count * dtype.itemsize)), dtype, count)
    return values.reshape(shape, order="F" if by_column else "C")


def npz_variables(path: Path) -> Variables:
    def load(member: str) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            return read_array(stream)

    variables = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                shape, _, dtype = _read_header(stream)
            variables[member.removesuffix(".npy")] = Variable(
                shape, dtype.kind in "fiu", partial(load, member)
            )
    return variables


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if stream.read(1) == b"\x80":
        raise ParcelleError(PICKLE)
    stream.seek(0)
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    with _PARSING:
        return read(stream)
