"""Rows of bytes that wait on disk, so that memory does not grow with their number."""

import os
from typing import IO

import numpy as np


class RowFile:
    """An int8 array [rows, length] in an open file. It grows by `append`, and is read by a slice or by rows."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.shape = file, (0, 0)

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, np.int8).data)
        self._file.flush()
        self.shape = (len(self) + len(rows), rows.shape[1])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        descriptor, length = self._file.fileno(), self.shape[1]
        content = b"".join([os.pread(descriptor, length, row * length) for row in numbers])
        return np.frombuffer(content, np.int8).reshape(-1, length)
