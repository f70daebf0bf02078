"""From one run's image to its regions' denoised series, on all atlases at once.

The confounds and censored volumes are those of nilearn's strategies.
"""

import shutil
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # Its modules load on first use, so a quick command does not wait for them.
from isal import igzip

from parcelle.connectome.correlation import standardise
from parcelle.core.errors import ParcelleError, concerning, suggest
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.readers.formats.grid import MAX_VOLUMES
from parcelle.readers.formats.tables import read_columns
from parcelle.readers.images.atlases import ImageAtlas, resampled
from parcelle.readers.images.label_images import opened
from parcelle.readers.images.runs import Bold, starting_desc

_VALUES_AT_ONCE = 4_000_000
STRATEGIES = ("simple", "scrubbing", "compcor", "ica_aroma")
_SCRUBBING = {"fd_threshold": 0.5, "std_dvars_threshold": 1.5, "scrub": 5}
"""These are passed to nilearn, whose defaults differ between its releases."""
CENSORING = {
    "scrubbing": "framewise displacement over {fd_threshold} mm or standardised DVARS over {std_dvars_threshold}, "
    "and stretches of under {scrub} volumes between these".format(**_SCRUBBING)
}
"""The thresholds of each strategy that censors, as they are stored with its scans."""
_USED = (
    r"(?:(?:trans|rot)[xyz]|csf|whitematter|cosine|[acw]compcor|aromamotion|nonsteadystateoutlier)\w*"
    r"|framewisedisplacement|stddvars"
)


def regional_series(bold: Bold, atlases: Sequence[ImageAtlas], strategy: str) -> list[np.ndarray]:
    """A denoised [T, N] series for each atlas: zero for a dead region, and NaN for a volume that is left out.

    It reads the image once, a piece at a time, and needs nothing but its arguments and the run's files.
    """
    denoising = read_denoising(bold, strategy)
    with opened(bold.path) as image:
        inside = _brain_mask(bold, image)
        weights = scipy.sparse.vstack(
            [_averaging(atlas.on(image) * inside, len(atlas.labels)) for atlas in atlases]
        )
        means = (_of_volumes if bold.desc else _of_grayordinates)(image, weights)
    ends = np.cumsum([len(atlas.labels) for atlas in atlases])
    return np.split(denoising.apply(means).astype(np.float32), ends[:-1], axis=1)


def _brain_mask(bold: Bold, image: Any) -> np.ndarray | bool:
    if bold.mask is None:
        return True
    with concerning(bold.mask.name), opened(bold.mask) as mask:
        inside = np.asarray(mask.dataobj).reshape(mask.shape[:3]) > 0
    return resampled(inside, mask.affine, image.shape[:3], image.affine) > 0


def _averaging(regions: np.ndarray, count: int) -> "scipy.sparse.csr_array":
    """[N, V]: its product with V values is each region's mean. `regions` counts from 1."""
    places = np.flatnonzero(regions)
    rows = regions[places] - 1
    return scipy.sparse.csr_array((1 / np.bincount(rows)[rows], (rows, places)), shape=(count, len(regions)))


def _of_volumes(image: Any, weights: "scipy.sparse.csr_array") -> np.ndarray:
    """[T, N]: the weighted means of a NIfTI image, read a volume at a time."""
    stored, voxels, file = image.dataobj, weights.shape[1], Path(image.get_filename())
    means = np.empty((image.shape[3], weights.shape[0]))
    # Decompressing is most of the work, and ISA-L does it faster than zlib.
    with igzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
        stream.read(stored.offset)
        for mean in means:
            volume = np.frombuffer(stream.read(voxels * stored.dtype.itemsize), stored.dtype, voxels)
            mean[:] = _product(weights, volume)
        stream.read(1)  # At its end, gzip checks the file against its checksum.
    return means * stored.slope


def _of_grayordinates(image: Any, weights: "scipy.sparse.csr_array") -> np.ndarray:
    """[T, N]: the weighted means of a CIFTI image, which stores each grayordinate's whole series together."""
    (volumes, places), columns = image.shape, weights.tocsc()
    step = max(1, _VALUES_AT_ONCE // volumes)
    parts = (slice(start, start + step) for start in range(0, places, step))
    return np.transpose(sum(_product(columns[:, part], image.dataobj[:, part].T) for part in parts))


def _product(weights: "scipy.sparse.sparray", values: np.ndarray) -> np.ndarray:
    """A missing value counts as zero, as it does for nilearn."""
    values = values.astype(np.float64)
    product = weights @ values
    return product if np.isfinite(product).all() else weights @ np.nan_to_num(values, posinf=0, neginf=0)


@dataclass(frozen=True)
class Denoising:
    regressors: np.ndarray
    """[T, C]."""
    kept: np.ndarray
    """The volumes that are neither censored nor non-steady."""

    def apply(self, series: np.ndarray) -> np.ndarray:
        """[T, N] -> [T, N]. A volume that is left out is a row of NaN, so that the rest keep their times."""
        from nilearn.signal import clean

        kept, cleaned = series[self.kept], np.full(series.shape, np.nan)
        # A region without signal becomes exactly zero, and stays so. Otherwise rounding would give it one.
        kept = standardise(kept)[0]
        cleaned[self.kept] = clean(
            kept,
            detrend=False,
            confounds=self.regressors[self.kept],
            filter=False,
            standardize="zscore_sample",
        )
        return cleaned


def known_strategy(name: str | None) -> str:
    if name and name not in STRATEGIES:
        raise ParcelleError(f"There is no --denoise {name}.", suggest(name, STRATEGIES))
    return name or STRATEGIES[0]


def read_denoising(bold: Bold, strategy: str) -> Denoising:
    """The run's regressors and kept volumes. Only the image's header is read, so all runs can be checked first."""
    table = bold.confounds
    with opened(bold.path) as image:
        if len(image.shape) != (4 if bold.desc else 2):
            raise ParcelleError(f"It has shape {image.shape}, so it is not a series of volumes.")
        volumes = image.shape[-1 if bold.desc else 0]
    if volumes > MAX_VOLUMES:
        raise ParcelleError(
            f"It has {volumes:,} volumes, and the limit is {MAX_VOLUMES:,}.", "Split it into runs."
        )
    regressors, kept = _load_confounds(table, strategy)
    if len(regressors) != volumes:
        raise ParcelleError(
            f"It has {volumes:,} volumes, but its table of confounds has {len(regressors):,} rows.",
            "Use the image and table of one run of fMRIPrep, both uncut.",
        )
    kept = np.arange(volumes) if kept is None else kept
    if len(kept) < (least := regressors.shape[1] + MIN_VOLUMES):
        raise ParcelleError(
            f"Too few volumes are left: {len(kept)} of {volumes}, and the {regressors.shape[1]} regressors of "
            f"--denoise {strategy} need {least} or more."
        )
    if not np.isfinite(regressors[kept]).all():
        raise ParcelleError(
            "Its table of confounds has missing values.", "Give the table as fMRIPrep wrote it."
        )
    return Denoising(regressors, kept)


def _load_confounds(file: Path, strategy: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The regressors and kept volumes, from nilearn.

    It gets a clean copy of the table in a folder of its own, since it reads only TSV and may pick another run's.
    """
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    table = read_columns(file, _USED).rename(columns=lambda name: name.strip().lower())
    # It finds the JSON by replacing "tsv" anywhere in the path, which a name of hex digits can't have.
    folder = Path(tempfile.gettempdir(), uuid.uuid4().hex)
    folder.mkdir(mode=0o700)
    try:
        copy = folder / "sub-1_desc-confounds_timeseries.tsv"
        table.to_csv(copy, sep="\t", index=False)
        if file.with_suffix(".json").is_file():
            shutil.copyfile(file.with_suffix(".json"), copy.with_suffix(".json"))
        image = folder / f"sub-1_desc-{starting_desc(strategy)}_bold.nii.gz"  # It is never opened.
        confounds, kept = load_confounds_strategy(
            str(image), strategy, **(_SCRUBBING if strategy == "scrubbing" else {})
        )
        return confounds.to_numpy(float), kept
    except (ValueError, LookupError, TypeError) as error:
        cause = " ".join(str(error).replace(str(copy.with_suffix("")), file.stem).split())[:300].rstrip(".")
        raise ParcelleError(
            f"--denoise {strategy} can't use its table of confounds ({cause}).",
            "Give the table as fMRIPrep wrote it.",
        ) from error
    finally:
        shutil.rmtree(folder)
