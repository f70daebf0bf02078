"""The scans that fMRIPrep's folder will give: each run, cut by each atlas."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from parcelle.atlases.geometry import Geometry
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted
from parcelle.readers.entries import Entry, Problems, Reading
from parcelle.readers.folder import tables_among, walk
from parcelle.readers.images.denoising import known_strategy
from parcelle.readers.images.image_atlases import ImageAtlas, template_note
from parcelle.readers.images.runs import Bold, choose, find_runs
from parcelle.readers.pipelines import name_of
from parcelle.readers.sidecars import Companions, pipeline_of, read_sidecars
from parcelle.readers.sources import File, existing, require_events

logger = logging.getLogger(__name__)

_SAMPLED_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class Cut:
    bold: Bold
    atlas: ImageAtlas
    entry: Entry

    @property
    def key(self) -> str:
        """A hash of all that its series depends on. The corpus keeps it, to know what is done."""
        return self.entry.phenotypes["_image"]


@dataclass(frozen=True)
class Images:
    cuts: list[Cut]
    strategy: str
    tables: Sequence[Path]
    """The folder's own tables of phenotypes."""

    @property
    def entries(self) -> list[Entry]:
        return [cut.entry for cut in self.cuts]

    @property
    def geometries(self) -> dict[str | None, Geometry]:
        return {cut.atlas.name: cut.atlas.geometry for cut in self.cuts if cut.atlas.geometry}


def find_images(
    source: File,
    atlases: Sequence[ImageAtlas],
    denoise: str | None,
    reading: Reading,
    problems: Problems,
    include: str | Sequence[str],
    events: File | bool,
) -> Images:
    """`source` is fMRIPrep's folder, or one of its images."""
    strategy, path = known_strategy(denoise), existing(source)
    folder, files = (path, list(walk(path))) if path.is_dir() else (path.parent, [path])
    timed = list(walk(existing(folder if events is True else events))) if events else []
    beside = {*(files if path.is_dir() else folder.iterdir()), *timed}
    sidecars = Companions(file for file in beside if file.name.endswith("_bold.json"))
    timings = Companions(file for file in timed if file.name.endswith("_events.tsv"))
    pipeline, cuts = pipeline_of(folder) or "fMRIPrep", []

    def cut(bold: Bold, atlas: ImageAtlas) -> Cut:
        name, relative = name_of(PurePosixPath(bold.sidecar.name)), str(bold.path.relative_to(folder))
        timing = next(reversed(timings.of(name.entities)), None)
        described = [*sidecars.of(name.entities), *[bold.sidecar] * bold.sidecar.is_file()]
        settings = (
            bold.path.name,
            atlas.name.casefold(),
            atlas.digest,
            strategy,
            timing and (reading.tr, reading.delay),
        )
        key = _key(settings, [bold.path, bold.confounds, bold.mask, timing])
        entry = Entry(
            bold.path,
            relative,
            name.fields["subject"],
            atlas.name,
            visit=name.fields.get("visit"),
            task=name.fields.get("task"),
            run=name.fields.get("run"),
            recording=name.recording,
            variant=relative,
            kind="series",
            time_first=True,
            sidecar=read_sidecars(bold.path, described) | {"pipeline": pipeline},
            events=timing,
            phenotypes={
                "denoise": strategy,
                "space": bold.space,
                "atlas_space": atlas.template,
                "_image": key,
            },
        )
        return Cut(bold, atlas, entry)

    for images in find_runs(folder, files, [include] if isinstance(include, str) else include):
        own, bold = [], images[0]
        try:
            for atlas in atlases:
                own.append(cut(bold := choose(images, atlas, strategy), atlas))
            cuts += own
        except (ParcelleError, OSError) as error:
            problems.add(str(bold.path.relative_to(folder)), error)
    if cuts and events:
        require_events([each.entry for each in cuts])
    _say_spaces(cuts)
    return Images(cuts, strategy, tables_among(files))


def _key(settings: tuple[object, ...], files: Sequence[Path | None]) -> str:
    """Reading all of each image would take as long as cutting it, so its size and three pieces stand for it."""
    digest = hashlib.sha256(repr(settings).encode())
    for file in filter(None, files):
        size = file.stat().st_size
        digest.update(str(size).encode())
        with file.open("rb") as stream:
            for start in (0, size // 2, max(size - _SAMPLED_BYTES, 0)):
                stream.seek(start)
                digest.update(stream.read(_SAMPLED_BYTES))
    return digest.hexdigest()[:24]


def _say_spaces(cuts: Sequence[Cut]) -> None:
    kinds = Counter(
        (cut.atlas, cut.bold.space, cut.bold.path.name.removeprefix(cut.bold.run)) for cut in cuts
    )
    for (atlas, space, ending), count in kinds.items():
        logger.info(
            "Atlas %s: %s, from *%s.%s",
            atlas.name,
            counted(count, "run"),
            ending,
            template_note(space, atlas.template),
        )
