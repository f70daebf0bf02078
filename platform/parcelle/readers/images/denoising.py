"""A run's confounds, by nilearn's strategies."""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.readers.images.label_images import opened
from parcelle.readers.images.runs import Bold, description
from parcelle.readers.sheet import MAX_VOLUMES
from parcelle.readers.sidecars import read_columns

STRATEGIES = ("simple", "scrubbing", "compcor", "ica_aroma")
_USED = (
    r"(?:(?:trans|rot)[xyz]|csf|whitematter|cosine|[acw]compcor|aromamotion|nonsteadystateoutlier)\w*"
    r"|framewisedisplacement|stddvars"
)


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
        # Centred, a region without signal stays exactly zero. Otherwise rounding would give it one.
        kept = (kept - kept.mean(axis=0)) * (np.ptp(kept, axis=0) > 0)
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
    """It reads only the image's header, so every run can be checked before any is cut."""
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
    """nilearn is given a clean copy in a folder of its own, since it reads one dialect and may find another run's."""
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
        image = folder / f"sub-1_desc-{description(strategy)}_bold.nii.gz"  # It is never opened.
        confounds, kept = load_confounds_strategy(str(image), strategy)
        return confounds.to_numpy(float), kept
    except (ValueError, LookupError, TypeError) as error:
        cause = " ".join(str(error).replace(str(copy.with_suffix("")), file.stem).split())[:300].rstrip(".")
        raise ParcelleError(
            f"--denoise {strategy} can't use its table of confounds ({cause}).",
            "Give the table as fMRIPrep wrote it.",
        ) from error
    finally:
        shutil.rmtree(folder)
