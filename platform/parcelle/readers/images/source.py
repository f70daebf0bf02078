"""fMRIPrep's folder as a source of scans: one for each run on each atlas.

An image takes far longer to read than a series. So each is read once for all its atlases, and its series wait in the
cache until the corpus has them. An ingest that stops loses little, and one that is repeated reads no image again.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.cache import Cache, Entry
from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.parallel import Executor, Work
from parcelle.core.progress import with_progress
from parcelle.core.storage import Location
from parcelle.core.wording import counted
from parcelle.corpus.additions import Addition
from parcelle.readers.find.copies import one_for_each_scan
from parcelle.readers.find.folder import Folder, note_absent_people
from parcelle.readers.find.pipelines import name_of
from parcelle.readers.find.sidecars import read_confounds, read_json_sidecars
from parcelle.readers.formats.grid import Grid, Labels
from parcelle.readers.formats.links import require_content
from parcelle.readers.images.atlases import ImageAtlas, template_note
from parcelle.readers.images.runs import Bold, choose_image, find_runs
from parcelle.readers.images.series import CENSORING, read_denoising, regional_series
from parcelle.readers.records import Found, FoundScan, Hints, Problems, ReadOptions, RunFacts, detached

logger = logging.getLogger(__name__)

IMAGE_KEY = "_image"
"""The column of a corpus's index that holds each scan's `ImageSource.key`."""
_SAMPLED_BYTES = 2**18
_SCANS_PER_IMAGE = 100
"""Reading an image is at least as much work as reading this many series."""


@dataclass(frozen=True, eq=False)
class ImageSource:
    """One run's series on one atlas. It can be read inside `extracting_series`."""

    bold: Bold
    atlas: ImageAtlas
    strategy: str
    key: str
    """A hash of all that the series depends on."""
    cached: Entry

    @property
    def file(self) -> Location:
        return self.cached.file

    def read(self, variable: str | None, atlas: str | None) -> Grid:
        if (series := self.cached.read()) is None:  # It was damaged in the cache.
            (series,) = regional_series(self.bold, [self.atlas], self.strategy)
        return Grid(series, columns=Labels(self.atlas.labels, positional=False), oriented=True)


def find_images(
    folder: Folder,
    atlases: Sequence[ImageAtlas],
    strategy: str,
    options: ReadOptions,
    problems: Problems,
    include: Sequence[str],
) -> Found:
    scans = []
    for images in find_runs(folder, include, problems):
        bold = images[0]
        try:
            motion = read_confounds(bold.confounds)["motion"]
            own = [
                _scan(folder, bold := choose_image(images, atlas, strategy), atlas, strategy, motion, options)
                for atlas in atlases
            ]
        except (ParcelleError, OSError) as error:
            problems.add(folder.relative(bold.path), error)
        else:
            scans += own
    if not include:
        note_absent_people(folder, scans, problems, "It has no preprocessed BOLD image.")
    _say_spaces(_sources(scans).values())
    return Found(scans, folder.tables, {atlas.name: atlas.geometry for atlas in atlases if atlas.geometry})


def _scan(
    folder: Folder, bold: Bold, atlas: ImageAtlas, strategy: str, motion: float | None, options: ReadOptions
) -> FoundScan:
    name, relative = name_of(PurePosixPath(bold.sidecar.name)), folder.relative(bold.path)
    events = folder.events_of(name)
    settings = (
        bold.path.name,
        atlas.name.casefold(),
        atlas.digest,
        strategy,
        events and (options.tr, options.delay),
    )
    key = _key(settings, [bold.path, bold.confounds, bold.mask, events])
    facts: dict[str, Any] = read_json_sidecars(bold.sidecar, folder.sidecars_of(name)) | (
        {} if motion is None else {"motion": motion}
    )
    return FoundScan(
        relative,
        ImageSource(bold, atlas, strategy, key, Cache.of("images").entry(key)),
        name.scan_ids(),
        atlas.name,
        Hints("series", time_first=True, variant=relative),
        RunFacts(
            **facts, pipeline=folder.pipeline or "fMRIPrep", censoring=CENSORING.get(strategy), events=events
        ),
        {"denoise": strategy, "space": bold.space, "atlas_space": atlas.template, IMAGE_KEY: key},
    )


def _key(settings: tuple[object, ...], files: Sequence[Path | None]) -> str:
    """Hashing a whole image would take as long as reading it, so its size and three pieces stand for it."""
    digest = hashlib.sha256(repr(settings).encode())
    for file in filter(None, files):
        with concerning(file.name) if file != files[0] else nullcontext():
            size = require_content(file)
        digest.update(str(size).encode())
        with file.open("rb") as stream:
            for start in (0, size // 2, max(size - _SAMPLED_BYTES, 0)):
                stream.seek(start)
                digest.update(stream.read(_SAMPLED_BYTES))
    return digest.hexdigest()[:24]


def _say_spaces(sources: Iterable[ImageSource]) -> None:
    kinds = Counter((each.atlas, each.bold.space, each.bold.ending) for each in sources)
    for (atlas, space, ending), count in kinds.items():
        note = template_note(space, atlas.template)
        logger.info("Atlas %s: %s, from *%s.%s", atlas.name, counted(count, "run"), ending, note)


@dataclass(frozen=True)
class Extracted:
    """The scans once their images have been dealt with."""

    to_store: dict[int, FoundScan]
    """Those that are ready to be read, by their place among all that were found."""
    stored: pd.DataFrame
    """The index's rows for those that the corpus already has, with their `_place`."""
    atlases: dict[str, Atlas]
    """The corpus's atlases, and those that the label images define."""


@contextmanager
def extracting_series(
    scans: Sequence[FoundScan], addition: Addition, problems: Problems, executor: Executor
) -> Iterator[Extracted]:
    """Read the images that the corpus does not have yet. Scans from any other source pass through as they are.

    Every run is checked before the first is read. The cached series are removed if the block ends without an error.
    """
    if not (sources := _sources(scans)):
        yield Extracted(dict(enumerate(scans)), pd.DataFrame(), addition.atlases)
        return
    atlases = _with_image_atlases(
        {str(scans[at].atlas): each.atlas for at, each in sources.items()}, addition
    )
    stored = _stored_rows({at: (scans[at].ids.cohort, each.key) for at, each in sources.items()}, addition)
    done = set(stored["_place"])

    def sound() -> dict[int, FoundScan]:
        return {at: scan for at, scan in enumerate(scans) if scan.name not in problems.reasons}

    pending = [scan for at, scan in sound().items() if at not in done]
    for _ in _each_image("Checking", 1, _check_run, pending, problems, executor):
        pass
    problems.check(len(sound()))
    one_for_each_scan(sound())
    pending = [scan for at, scan in sound().items() if at not in done and not sources[at].file.exists()]
    # Series are a thousandth of their image, so workers hand them back, and need not share the cache.
    for group, series in _each_image("Reading", _SCANS_PER_IMAGE, _read_run, pending, problems, executor):
        for source, values in zip(group, series, strict=True):
            source.cached.write(values)
    yield Extracted({at: scan for at, scan in sound().items() if at not in done}, stored, atlases)
    for source in sources.values():
        source.file.remove()


def _sources(scans: Sequence[FoundScan]) -> dict[int, ImageSource]:
    return {at: scan.source for at, scan in enumerate(scans) if isinstance(scan.source, ImageSource)}


def _with_image_atlases(applied: Mapping[str, ImageAtlas], addition: Addition) -> dict[str, Atlas]:
    """The corpus's atlases and the applied ones. One whose regions differ from the stored ones is refused."""
    atlases = dict(addition.atlases)
    for name, atlas in applied.items():
        stored = atlases.setdefault(name, Atlas(name, len(atlas.labels), atlas.labels))
        stored.order_of(
            replace(stored, regions=len(atlas.labels), labels=atlas.labels, geometry=atlas.geometry)
        )
    return atlases


def _stored_rows(keys: Mapping[int, tuple[str | None, str]], addition: Addition) -> pd.DataFrame:
    """The scans that the corpus has, undamaged, under each cohort and key, with that key's `_place`."""
    index = addition.before.index if addition.before else pd.DataFrame()
    index = index.reindex(columns=["cohort", IMAGE_KEY, "scan", "acquisition", "block", "trial_type"]).astype(
        object
    )
    wanted = pd.DataFrame(list(keys.values()), list(keys), ["cohort", IMAGE_KEY], object)
    rows = index.merge(wanted.reset_index(names="_place"))
    damaged = [key for lost in addition.damaged(list(rows["scan"])) for key in lost[IMAGE_KEY]]
    return rows[~rows[IMAGE_KEY].isin(damaged)].drop(columns=list(wanted))


def _check_run(sources: Sequence[ImageSource]) -> None:
    read_denoising(sources[0].bold, sources[0].strategy)


def _read_run(sources: Sequence[ImageSource]) -> list[np.ndarray]:
    return regional_series(sources[0].bold, [each.atlas for each in sources], sources[0].strategy)


def _each_image(
    verb: str,
    cost: int,
    work: Callable[[Sequence[ImageSource]], Any],
    scans: Sequence[FoundScan],
    problems: Problems,
    executor: Executor,
) -> Iterator[tuple[list[ImageSource], Any]]:
    """Do the work once for each image, on its scans' sources. Yield those for which it succeeds, with the result."""
    images = defaultdict(list)
    for at, source in _sources(scans).items():
        images[scans[at].name].append(source)

    def attempt(sources: Sequence[ImageSource]) -> Any:
        try:
            return work(sources)
        except ParcelleError as error:
            return detached(error)

    def files(sources: Sequence[ImageSource]) -> list[Path]:
        bold = sources[0].bold
        return [file for file in (bold.path, bold.confounds, bold.mask) if file]

    results = executor.map(attempt, list(images.values()), Work(f"{verb} images", cost * len(images), files))
    for name, result in with_progress(zip(images, results, strict=True), verb, len(images), "images"):
        if isinstance(result, ParcelleError):
            problems.add(name, result)
        else:
            yield images[name], result
