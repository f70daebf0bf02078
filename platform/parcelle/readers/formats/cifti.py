"""Parcellated CIFTI: .ptseries.nii and .pconn.nii."""

from pathlib import Path

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.readers.sheet import Labels, Sheet, check_size, numbers


def read_cifti(path: Path) -> Sheet:
    from nibabel import cifti2

    image = cifti2.Cifti2Image.from_filename(path)
    check_size(image.shape)
    rows, columns = (image.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(columns, cifti2.ParcelsAxis):
        raise ParcelleError("It is not parcellated.", "Run `wb_command -cifti-parcellate` on it.")
    values, labels = numbers(np.asarray(image.dataobj)), Labels.named(columns.name)
    if isinstance(rows, cifti2.ParcelsAxis):
        return Sheet(values, Labels.of(rows.name), labels)
    timed = isinstance(rows, cifti2.SeriesAxis) and rows.unit == "SECOND" and rows.step > 0
    return Sheet(values, columns=labels, tr=float(rows.step) if timed else None)
