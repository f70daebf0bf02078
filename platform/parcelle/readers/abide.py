"""Download ABIDE I's regional series from the Preprocessed Connectomes Project."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.progress import with_progress

logger = logging.getLogger(__name__)

ABIDE_ATLASES = ("aal", "cc200", "cc400", "dosenbach160", "ez", "ho", "tt")
ABIDE_TERMS = (
    "ABIDE I is shared under the Creative Commons Attribution-NonCommercial-ShareAlike licence (CC BY-NC-SA): "
    "it is for non-commercial research only. Cite Di Martino et al. 2014, Molecular Psychiatry 19:659, and "
    "for the preprocessing Craddock et al. 2013, the Preprocessed Connectomes Project. "
    "Terms: https://fcon_1000.projects.nitrc.org/indi/abide/abide_I.html"
)
_PEOPLE_AT_ONCE = 25


@dataclass(frozen=True)
class Download:
    series: Path
    """The folder of the series, which may also hold those of an earlier download."""
    files: list[str]
    phenotypes: Path


def download_abide(folder: Path, atlases: Sequence[str], subjects: int | None, url: str | None) -> Download:
    """Download the files that `folder` does not have yet."""
    if unknown := [name for name in atlases if name not in ABIDE_ATLASES]:
        raise ParcelleError(f"ABIDE has no atlas {unknown[0]}.", suggest(unknown[0], ABIDE_ATLASES))
    if subjects is not None and subjects < 1:
        raise ParcelleError(f"--subjects must be 1 or more, but it is {subjects}.")
    logger.warning(ABIDE_TERMS)
    files, root = _download(folder, atlases, subjects, url), folder / "ABIDE_pcp"
    return Download(root / "cpac" / "filt_noglobal", files, root / "Phenotypic_V1_0b_preprocessed1.csv")


def _download(folder: Path, atlases: Sequence[str], subjects: int | None, url: str | None) -> list[str]:
    """The names of the files, which nilearn fetches one by one and resumes within."""
    from nilearn.datasets import fetch_abide_pcp

    options = {"data_dir": folder, "band_pass_filtering": True, "url": url and url.rstrip("/"), "verbose": 0}
    derivatives = [f"rois_{atlas}" for atlas in atlases]

    def fetch_in_parts(ids: list[int]) -> Iterator[list[int]]:
        """nilearn loads all that it fetches, so a few people at a time bounds the memory."""
        for start in range(0, len(ids), _PEOPLE_AT_ONCE):
            part = ids[start : start + _PEOPLE_AT_ONCE]
            fetch_abide_pcp(derivatives=derivatives, SUB_ID=part, **options)
            yield part

    try:
        people = fetch_abide_pcp(derivatives=[], n_subjects=subjects, **options)["phenotypic"]
        for _ in with_progress(
            fetch_in_parts(people["SUB_ID"].tolist()), "Download", len(people), "people", len
        ):
            pass
    except OSError as error:
        raise ParcelleError(
            f"The download stopped ({error}).", f"Run the command again: it goes on from what is in {folder}."
        ) from error
    except (ValueError, KeyError) as error:
        raise ParcelleError(
            f"A download is not what ABIDE holds ({error}).",
            f"Remove {folder / 'ABIDE_pcp'}, and run the command again.",
        ) from error
    return [f"{name}_{derivative}.1D" for name in people["FILE_ID"] for derivative in derivatives]
