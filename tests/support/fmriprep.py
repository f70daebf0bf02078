"""Make small fMRIPrep folders, by painting series into an atlas."""

import json

import numpy as np
import pandas as pd

from tests.support.placed_scans import AFFINE, save

VOLUMES = 70
SPACE = "MNI152NLin6Asym"


def confounds(seed=0, volumes=VOLUMES, moved=(30,)):
    random, columns = np.random.default_rng(seed), {}
    for name in ("csf", "white_matter", *(f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz")):
        values = random.standard_normal(volumes)
        change = np.diff(values, prepend=np.nan)
        columns |= {name: values, f"{name}_power2": values**2}
        columns |= {f"{name}_derivative1": change, f"{name}_derivative1_power2": change**2}
    times = np.arange(volumes)
    return pd.DataFrame(columns).assign(
        cosine00=np.cos(np.pi * (times + 0.5) / volumes),
        framewise_displacement=np.where(times > 0, 0.1 + np.isin(times, moved), np.nan),
        std_dvars=1.0,
        non_steady_state_outlier00=(times == 0) * 1,
    )


def write_confounds(folder, run, table):
    place = folder / run.partition("_")[0] / "func"
    place.mkdir(parents=True, exist_ok=True)
    table.to_csv(place / f"{run}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
    return place


def write_run(
    folder, run, labels, series, space=f"_space-{SPACE}", affine=AFFINE, mask=None, table=None, spike=50
):
    """The image's path. Each voxel has its region's series, motion and noise, and a `spike` in its first volume."""
    table = confounds(volumes=len(series)) if table is None else table
    place = write_confounds(folder, run, table)
    regions = np.unique(labels[labels > 0], return_inverse=True)[1]
    random, image = np.random.default_rng(1), np.zeros((*labels.shape, len(series)), np.float32)
    motion = np.resize(table["trans_x"], len(series)) + spike * (np.arange(len(series)) == 0)
    image[labels > 0] = (
        1000 + series.T[regions] + 2 * motion + random.standard_normal((len(regions), len(series)))
    )
    if mask is not None:
        save(place / f"{run}{space}_desc-brain_mask.nii.gz", mask.astype(np.uint8), affine)
    (place / f"{run}{space}_desc-preproc_bold.json").write_text(json.dumps({"RepetitionTime": 2.0}))
    return save(place / f"{run}{space}_desc-preproc_bold.nii.gz", image, affine)


def zero_pixdim(file):
    """Blank the eight doubles of a NIfTI-2 header's pixdim, as published CIFTI files have them."""
    with file.open("r+b") as stream:
        stream.seek(104)
        stream.write(bytes(64))
