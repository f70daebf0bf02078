"""Ingesting fMRIPrep's images on four atlases, beside a script that runs nilearn's masker for each.

Run from the repository's root: python -m benchmarks.speed.images [--runs N] [--volumes T]
The script loads each image once. CPU time counts all threads, so it gives parcelle no credit for using several.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import nibabel
import numpy as np
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker
from scipy.ndimage import binary_dilation

from parcelle import ingest
from tests.support.fmriprep import write_run
from tests.support.placed_scans import random_atlas, save, series_at

SIZES = (100, 200, 300, 400)
AFFINE = np.array([[2.0, 0, 0, -91], [0, 2, 0, -127], [0, 0, 2, -73], [0, 0, 0, 1]])


def make_inputs(folder: Path, runs: int, volumes: int) -> tuple[list[Path], dict[str, Path]]:
    """Float32 images of 92 × 110 × 92 voxels, zero outside the brain, and atlases on the same grid."""
    made = {f"random{size}": random_atlas(size, size) for size in SIZES}
    fine = {name: labels.repeat(2, 0).repeat(2, 1).repeat(2, 2) for name, (labels, _) in made.items()}
    labels, centres = fine["random400"], made["random400"][1]
    mask = binary_dilation(labels > 0)
    images = [
        write_run(folder, f"sub-{run}", labels, series_at(centres, run, volumes), affine=AFFINE, mask=mask)
        for run in range(runs)
    ]
    return images, {name: save(folder / f"{name}.nii.gz", labels, AFFINE) for name, labels in fine.items()}


def with_nilearn(images: list[Path], atlases: dict[str, Path]) -> dict[str, np.ndarray]:
    matrices = {}
    for file in images:
        stored = nibabel.load(file)
        image = nibabel.Nifti1Image(np.asarray(stored.dataobj), stored.affine)
        confounds, kept = load_confounds_strategy(str(file))
        for name, atlas in atlases.items():
            masker = NiftiLabelsMasker(
                atlas, mask_img=next(file.parent.glob("*mask*")), standardize="zscore_sample", reports=False
            )
            series = masker.fit_transform(image, confounds=confounds, sample_mask=kept)
            matrices[f"{file.name.partition('_')[0]}_{name}"] = np.corrcoef(series.T)
    return matrices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--volumes", type=int, default=150)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "fmriprep")
        images, atlases = make_inputs(folder, options.runs, options.volumes)
        work = {
            "parcelle": lambda: ingest(folder, tempfile.mkdtemp(dir=scratch), geometry=atlases),
            "nilearn": lambda: with_nilearn(images, atlases),
        }
        results, seconds = {}, {name: [] for name in work}
        for _ in range(options.rounds):
            for name, function in work.items():
                cpu, wall = time.process_time(), time.perf_counter()
                results[name] = function()
                seconds[name].append((time.process_time() - cpu, time.perf_counter() - wall))
        gap = max(
            np.abs(results["parcelle"].matrix(scan) - r).max() for scan, r in results["nilearn"].items()
        )
    for at, kind in enumerate(("CPU", "Wall")):
        ours, theirs = (statistics.median(each[at] for each in seconds[name]) for name in work)
        print(f"{kind} time: parcelle {ours:.1f} s, nilearn {theirs:.1f} s, ratio {theirs / ours:.1f}×")
    print(f"The largest difference in r is {gap:.1g}.")


if __name__ == "__main__":
    main()
