"""Find the runs in fMRIPrep's folder, and for each atlas, the image of each run that suits it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.readers.find.folder import Folder, included
from parcelle.readers.find.pipelines import name_of
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.images.atlases import FSL_TEMPLATE, ImageAtlas
from parcelle.readers.images.label_images import opened

_BOLD = re.compile(
    r"(?P<run>sub-(?:(?!_(?:space|res|den|desc)-).)+?)(?:_space-(?P<space>[^_]+))?(?:_(?:cohort|res|den)-[^_]+)*"
    r"(?:_desc-(?P<desc>preproc|smoothAROMAnonaggr)_bold\.nii(?:\.gz)?|_bold\.dtseries\.nii)"
)
_ADULT_MNI = re.compile(r"MNI(152.*|Colin27)?")


@dataclass(frozen=True)
class Bold:
    """One of a run's images."""

    path: Path
    run: str
    """The entities that all the run's files begin with."""
    space: str | None
    desc: str | None
    """None for CIFTI."""

    @property
    def mask(self) -> Path | None:
        stem = self.path.name.partition("_desc-")[0]
        found = (self.path.with_name(f"{stem}_desc-brain_mask.nii{ending}") for ending in (".gz", ""))
        return next((file for file in found if self.desc and (file.exists() or file.is_symlink())), None)

    @property
    def sidecar(self) -> Path:
        return self.path.with_name(f"{self.path.name.partition('.')[0]}.json")

    @property
    def confounds(self) -> Path:
        found = (
            self.path.with_name(f"{self.run}_desc-confounds_{kind}.tsv")
            for kind in ("timeseries", "regressors")
        )
        if file := next((file for file in found if file.is_file()), None):
            return file
        raise ParcelleError(
            "Its table of confounds, *_desc-confounds_timeseries.tsv, is not beside it.",
            "Copy it from fMRIPrep's output.",
        )


def holds_images(folder: Folder, asked_for: bool) -> bool:
    """Whether to read the source as images. If it has regional series too, only when images are `asked_for`."""
    if not any(_BOLD.fullmatch(file.name) for file in folder.files):
        if asked_for:
            raise ParcelleError(
                f"--denoise and --download are for fMRIPrep's images, and {folder.path} has no "
                "*_desc-preproc_bold.nii.gz or *_bold.dtseries.nii.",
                "Leave them out, or give fMRIPrep's folder.",
            )
        return False
    others = (file for file in folder.files if split_suffix(file.name)[1] in SUFFIXES)
    names = (name_of(PurePosixPath(file.parent.name or ".", file.name)) for file in others)
    return asked_for or not any(name.kind in ("series", "matrix") or "atlas" in name.fields for name in names)


def find_runs(folder: Folder, include: Sequence[str]) -> list[list[Bold]]:
    """Each run's images. Single echoes go with the run that combines them, and phase images are left out."""
    runs = defaultdict(list)
    for file in included(folder, include):
        if (found := _BOLD.fullmatch(file.name)) and "_part-phase" not in file.name:
            run = found["run"] if found["space"] else re.sub(r"_echo-[^_]+", "", found["run"])
            runs[file.parent, run].append(Bold(file, run, found["space"], found["desc"]))
    if not runs:
        raise ParcelleError(
            f"No image in {folder.path} fits --include {' '.join(include)}.", "Check the pattern."
        )
    return list(runs.values())


def starting_desc(strategy: str) -> str:
    """The `desc` of the volumes that a strategy of denoising starts from."""
    return "smoothAROMAnonaggr" if strategy == "ica_aroma" else "preproc"


def choose_image(images: Sequence[Bold], atlas: ImageAtlas, strategy: str) -> Bold:
    """The image in the atlas's own template, and then on the grid nearest to its own."""
    if atlas.is_surface and strategy == "ica_aroma":
        raise ParcelleError(
            "fMRIPrep applies ICA-AROMA only to volumes.", "For CIFTI, choose another --denoise."
        )
    if atlas.is_surface:
        return _choose_surface([image for image in images if image.desc is None], atlas)
    desc = starting_desc(strategy)
    if not (volumes := [image for image in images if image.desc == desc]):
        raise ParcelleError(
            f"Its run has no *_desc-{desc}_bold.nii.gz, which a volume atlas needs with --denoise {strategy}.",
            "For CIFTI, give a dlabel.nii atlas.",
        )
    if not (standard := [image for image in volumes if _ADULT_MNI.fullmatch(image.space or "")]):
        spaces = " and ".join(sorted({image.space or "native" for image in volumes}))
        raise ParcelleError(
            f"It is in {spaces} space, and atlases are in MNI space.",
            f"Run fMRIPrep with --output-spaces {FSL_TEMPLATE}.",
        )

    def distance(bold: Bold) -> tuple[bool, bool, float]:
        with opened(bold.path) as image:
            ratio = abs(np.linalg.det(image.affine) / np.linalg.det(atlas.layout))
        return bold.space != atlas.template, bold.space != FSL_TEMPLATE, round(abs(np.log(ratio)), 3)

    return min(standard, key=distance) if len(standard) > 1 else standard[0]


def _choose_surface(images: Sequence[Bold], atlas: ImageAtlas) -> Bold:
    for bold in images:
        with opened(bold.path) as image:
            if atlas.has_mesh_of(image):
                return bold
    raise ParcelleError(
        f"Its run has no *_bold.dtseries.nii on the surface mesh of atlas {atlas.name}.",
        "Run fMRIPrep with the --cifti-output of that mesh, or give a volume atlas.",
    )
