"""Find the runs in fMRIPrep's folder, and for each atlas, the image of each run that suits it."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.readers.find.folder import Folder, included
from parcelle.readers.find.pipelines import name_of
from parcelle.readers.find.sidecars import run_of
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.images.atlases import FSL_TEMPLATE, ImageAtlas
from parcelle.readers.images.label_images import opened
from parcelle.readers.records import Problems

logger = logging.getLogger(__name__)

_ANY_BOLD = re.compile(r".*(?<![a-z])bold(?!ref).*\.nii(?:\.gz)?", re.IGNORECASE)
_PREPROCESSED = re.compile(
    r"sub-[^_]+(?:_[a-z0-9]+-[^_]+)*_bold(?P<cifti>\.dtseries)?\.nii(?:\.gz)?", re.IGNORECASE
)
_DESCRIPTIONS = ("preproc", "smoothAROMAnonaggr")
_OF_OUTPUT = ("space", "cohort", "res", "den", "desc")
"""The entities that tell apart the files that are made from one run."""
_OF_PART = ("echo", "part")
"""Some releases of fMRIPrep leave these in the name of a run's image, and not in those of its other files."""
_ADULT_MNI = re.compile(r"MNI(152.*|Colin27)?")


@dataclass(frozen=True)
class Bold:
    """One of a run's preprocessed images, and the files beside it."""

    path: Path
    space: str | None
    desc: str | None
    """None for CIFTI."""
    mask: Path | None
    table: Path | None
    """Its confounds."""

    @property
    def sidecar(self) -> Path:
        return self.path.with_name(f"{self.path.name.partition('.')[0]}.json")

    @property
    def confounds(self) -> Path:
        if self.table is None:
            raise ParcelleError(
                "Its table of confounds, *_desc-confounds_timeseries.tsv, is not beside it.",
                "Copy it from fMRIPrep's output.",
            )
        return self.table

    @property
    def ending(self) -> str:
        """Its name without the entities of its run."""
        parts = self.path.name.split("_")
        return "_".join(
            ["", *(each for each in parts[:-1] if each.partition("-")[0] in _OF_OUTPUT), parts[-1]]
        )


def _entities(file: Path) -> dict[str, str]:
    """All the entities in the name, whatever their keys and their order."""
    return {key.lower(): value for key, value in re.findall(r"([^_-]+)-([^_.]+)", file.name)}


def _without(entities: Mapping[str, str], *keys: str) -> frozenset[tuple[str, str]]:
    return frozenset(each for each in entities.items() if each[0] not in keys)


def _is_preprocessed(file: Path) -> bool:
    found = _PREPROCESSED.fullmatch(file.name)
    return found is not None and (bool(found["cifti"]) or _entities(file).get("desc") in _DESCRIPTIONS)


def _beside(
    image: Path, files: Iterable[Path], endings: tuple[str, ...], desc: str, ignored: Sequence[str]
) -> Path | None:
    """The file of this `desc` with the image's entities, apart from the `ignored`. Of several, the most alike."""
    own, fitting = _entities(image), {}
    for file in (each for each in files if each.name.lower().endswith(endings)):
        theirs = _entities(file)
        if theirs.get("desc") == desc and _without(theirs, *ignored, *_OF_PART) == _without(
            own, *ignored, *_OF_PART
        ):
            fitting[file] = [(theirs.get(key) == own.get(key), key not in theirs) for key in _OF_PART]
    return max(fitting, key=fitting.__getitem__, default=None)


def holds_images(folder: Folder, asked_for: bool) -> bool:
    """Whether to read the source as images. If it has regional series too, only when images are `asked_for`."""
    if not any(map(_is_preprocessed, folder.files)):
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


def find_runs(folder: Folder, include: Sequence[str], problems: Problems) -> list[list[Bold]]:
    """Each run's preprocessed images. Any other BOLD image is a problem, unless its run has one of these.

    Single echoes go with the run that combines them, and phase images are left out.
    """
    neighbours, runs, others = defaultdict(list), defaultdict(list), []
    for file in folder.beside:
        neighbours[file.parent, file.name.partition("_")[0]].append(file)
    for file in included(folder, include):
        entities = _entities(file)
        if _is_preprocessed(file) and entities.get("part") != "phase":
            near = neighbours[file.parent, file.name.partition("_")[0]]
            desc = None if ".dtseries" in file.name.lower() else entities["desc"]
            mask = _beside(file, near, ("_mask.nii.gz", "_mask.nii"), "brain", ["desc"]) if desc else None
            table = _beside(file, near, ("_timeseries.tsv", "_regressors.tsv"), "confounds", _OF_OUTPUT)
            runs[file.parent, _without(entities, *_OF_OUTPUT, *_OF_PART)].append(
                Bold(file, entities.get("space"), desc, mask, table)
            )
        elif _ANY_BOLD.fullmatch(file.name):
            others.append(file)
    if not runs:
        raise ParcelleError(
            f"No image in {folder.path} fits --include {' '.join(include)}.", "Check the pattern."
        )
    read = {run_of(images[0].path) for images in runs.values()}
    for file in others:
        if run_of(file) not in read:
            error = ParcelleError(
                "Its name is not that of a preprocessed image, and its run has none.",
                "If it is preprocessed, name it sub-ID_task-TASK_space-SPACE_desc-preproc_bold.nii.gz.",
            )
            problems.add(folder.relative(file), error)
    if spare := [folder.relative(file) for file in others if run_of(file) in read]:
        logger.info(
            "Passed over %s of runs that are read: %s.", counted(len(spare), "other image"), examples(spare)
        )
    return [each for images in runs.values() for each in _by_echo(images)]


def _by_echo(images: list[Bold]) -> list[list[Bold]]:
    """Where echoes were each brought into a standard space, and not combined, each is a run of its own."""
    echoes = defaultdict(list)
    for image in images:
        if image.space:
            echoes[_entities(image.path).get("echo")].append(image)
    return list(echoes.values()) if len(echoes.keys() - {None}) > 1 else [images]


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
