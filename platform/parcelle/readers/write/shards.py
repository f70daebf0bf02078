"""Read the scans, and store those that are new in shards. As a rule, each file is read once.

A scan can be stored only when its atlas's regions and its own orientation are known, and these depend on all the
atlas's scans. So a few scans give a first layout, under which every file is read and stored. The outlines of all the
files then give the final layout, and only a shard that it would have stored differently is made again.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.cache import Entry, cache_key
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LARGE_PASS, LOCAL, Executor, Work, cores
from parcelle.core.progress import with_progress
from parcelle.core.storage import Location
from parcelle.core.wording import counted
from parcelle.corpus.additions import Addition, unreadable
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.shards import parse_parquet, scans_per_block, write_shard
from parcelle.readers.find.copies import one_for_each_scan, same_scans, without_named_copies
from parcelle.readers.formats.grid import MAX_REGIONS
from parcelle.readers.formats.pearson import UndeclaredFisherZ
from parcelle.readers.records import FoundScan, Problems, ReadOptions, ScanIds, detached
from parcelle.readers.write.conversion import Converted, convert
from parcelle.readers.write.layout import Layout, agree_on_layout, wrong_size
from parcelle.readers.write.outline import Outline, ReadScan, read_scan

logger = logging.getLogger(__name__)

_SAMPLE = 3
"""Scans of each atlas, from which its first layout is taken."""
_FILES_PER_OUTLINE_TASK = 16
_VALUES_PER_SHARD = 8_000_000
_BLOCK = re.compile(r"_block-\d+")
_CONTENT = ["cohort", "subject", "atlas", "_digest"]
_STORED = [*_CONTENT, "scan", "tr", "_shard", "_row"]


@dataclass(frozen=True)
class _Task:
    """A shard's worth of scans on one atlas. Scans go by their place among all that were found."""

    scans: Mapping[int, FoundScan]
    layout: Layout | None
    """Without one, the scans are only outlined."""
    stored: pd.DataFrame
    """The corpus's scans that these may repeat, or clash with by name."""


@dataclass
class _Result:
    outlines: dict[int, Outline] = field(default_factory=dict)
    unread: dict[int, ParcelleError] = field(default_factory=dict)
    """Why each file without an outline could not be read."""
    refused: dict[int, ParcelleError] = field(default_factory=dict)
    """Why a scan could not be stored under the task's layout."""
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    mended: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    """Each damaged shard of the corpus, with the new rows of its scans."""


def store_scans(
    found: Mapping[int, FoundScan],
    atlases: Mapping[str, Atlas],
    repetition_times: Mapping[int, float],
    options: ReadOptions,
    addition: Addition,
    problems: Problems,
    executor: Executor,
) -> tuple[pd.DataFrame, dict[str, Atlas]]:
    """A row for each scan, and the `atlases` with the new ones.

    A row has the scan's names and its `_place` in `found`. If the scan is new, it also says where it is stored.
    `repetition_times` are those that tables give for single scans.
    """
    if not found:
        return pd.DataFrame(), dict(atlases)
    stored = (addition.before.index if addition.before else pd.DataFrame()).reindex(columns=_STORED)
    cohort = stored["cohort"].iloc[0] if len(stored) else next(iter(found.values())).ids.cohort
    writer = _ShardWriter(addition.location, options, repetition_times, cohort, problems)
    scans, copies = _choose_files(found, writer, executor)
    by_atlas: dict[str, dict[int, FoundScan]] = defaultdict(dict)
    for at, scan in scans.items():
        by_atlas[str(scan.atlas)][at] = scan

    near, tasks = _stored_near(stored, cohort), []
    for name, own in by_atlas.items():
        layout, size = _first_layout(name, own, copies.get(name), atlases.get(name), writer)
        tasks += [_Task(part, layout, near(part.values())) for part in _in_parts(own, size)]
    results = writer.run(tasks, executor)

    outlines = _without_doubtful_matrices(scans, results, problems)
    layouts = {}
    for name, own in by_atlas.items():
        if members := [outlines[at] for at in own if at in outlines]:
            layouts[name] = _final_layout(name, members, copies.get(name), atlases.get(name), problems)
    again = {}
    for at, (task, result) in enumerate(zip(tasks, results, strict=True)):
        layout = layouts.get(str(next(iter(task.scans.values())).atlas))
        if not _still_holds(task.layout, result.outlines, layout, outlines):
            sound = {place: scan for place, scan in task.scans.items() if layout and place in outlines}
            again[at] = _Task(sound, layout, task.stored)
    for at, result in zip(again, writer.run(list(again.values()), executor), strict=True):
        results[at] = result

    for result in results:
        for at, error in result.refused.items():
            problems.add(scans[at].name, error)
        for shard, rows in result.mended:
            addition.mend(shard, rows)
    if strays := sum(each.stray for each in outlines.values()):
        logger.info(
            "Dropped a column of ABIDE's that is no region of the atlas from %s.", counted(strays, "scan")
        )
    rows = pd.concat([pd.DataFrame(), *(result.rows for result in results)], ignore_index=True)
    return rows, {name: layout.atlas for name, layout in layouts.items() if layout} | dict(atlases)


def _choose_files(
    found: Mapping[int, FoundScan], writer: "_ShardWriter", executor: Executor
) -> tuple[dict[int, FoundScan], dict[str, Outline]]:
    """One file for each scan, and for each atlas the outline of a matrix that was passed over, if there is one.

    Such a matrix is not stored, but its size tells the series' regions from their volumes.
    """
    named = without_named_copies(found)
    # Only where a scan still has several files must they be read to choose.
    rivals = {at: named[at] for group in same_scans(named) if len(group) > 1 for at in group}
    tasks = [_Task(part, None, pd.DataFrame()) for part in _in_parts(rivals, _FILES_PER_OUTLINE_TASK)]
    outlines = {at: each for result in writer.run(tasks, executor) for at, each in result.outlines.items()}
    readable = {at: scan for at, scan in named.items() if at in outlines or at not in rivals}
    scans = one_for_each_scan(readable, {at for at, each in outlines.items() if each.matrix})
    if spare := len(found) - len(named) + len(readable) - len(scans):
        logger.info(
            "Passed over %s: a series' own matrix, or a copy in another format.", counted(spare, "file")
        )
    unread = {scan.atlas: at for at, scan in found.items() if scan.hints.kind == "matrix" and at not in named}
    outlines = writer.outline({at: found[at] for at in unread.values()}).outlines | outlines
    return scans, {str(found[at].atlas): each for at, each in outlines.items() if each.matrix}


def _in_parts(scans: Mapping[int, FoundScan], size: int) -> list[dict[int, FoundScan]]:
    items = list(scans.items())
    return [dict(items[start : start + size]) for start in range(0, len(items), size)]


def _agree(name: str, scans: list[Outline], matrix: Outline | None, atlas: Atlas | None) -> Layout | None:
    evidence = scans if matrix is None or any(each.settled for each in scans) else [*scans, matrix]
    return agree_on_layout(name, evidence, atlas)


def _first_layout(
    name: str,
    scans: Mapping[int, FoundScan],
    matrix: Outline | None,
    atlas: Atlas | None,
    writer: "_ShardWriter",
) -> tuple[Layout | None, int]:
    """The layout that a sample of an atlas's scans agree on, if they do, and how many scans fill a shard."""
    places = list(scans)[:: -(-len(scans) // _SAMPLE)]
    sample = list(writer.outline({at: scans[at] for at in places}).outlines.values())
    layout = None
    with suppress(ParcelleError):  # All the scans together may yet agree.
        layout = _agree(name, sample, matrix, atlas) if sample else None
    shape = max((each.shape for each in sample), key=math.prod, default=(MAX_REGIONS, MAX_REGIONS))
    most = scans_per_block(layout.atlas.regions if layout else min(shape))
    # A few scans are shared among the cores too, unless they are very small.
    share = max(len(scans) / cores(), _VALUES_PER_SHARD / 16 / math.prod(shape))
    return layout, math.ceil(min(most, share, _VALUES_PER_SHARD / math.prod(shape)))


def _final_layout(
    name: str, scans: list[Outline], matrix: Outline | None, atlas: Atlas | None, problems: Problems
) -> Layout | None:
    layout = _agree(name, scans, matrix, atlas)
    if layout is None:
        for scan in scans:
            problems.add(scan.name, wrong_size(name, scan))
    elif layout.presumed:
        logger.info(
            "Atlas %s is read as %s regions, in columns, with a row for each volume.",
            name,
            layout.atlas.regions,
        )
    return layout


def _without_doubtful_matrices(
    scans: Mapping[int, FoundScan], results: Sequence[_Result], problems: Problems
) -> dict[int, Outline]:
    """All the outlines, less those of matrices that may be Fisher z on an atlas where others plainly are."""
    unread = (each for result in results for each in result.unread.items())
    in_fisher_z = {scans[at].atlas for at, error in unread if isinstance(error, UndeclaredFisherZ)}
    doubt = ParcelleError(
        "Other matrices here are Fisher z, and with its empty diagonal it may be too.",
        "If so, add --fisher-z.",
    )
    outlines = {}
    for at, outline in (each for result in results for each in result.outlines.items()):
        if outline.maybe_z and scans[at].atlas in in_fisher_z:
            problems.add(outline.name, doubt)
        else:
            outlines[at] = outline
    return outlines


def _still_holds(
    first: Layout | None, outlines: Mapping[int, Outline], final: Layout | None, sound: Collection[int]
) -> bool:
    """Whether scans that were stored under the `first` layout would be stored the same under the `final` one."""
    if first is None or final is None or first.atlas != final.atlas:
        return False
    return all(
        at in sound and first.is_turned(each) == final.is_turned(each) for at, each in outlines.items()
    )


def _stored_near(
    stored: pd.DataFrame, first_cohort: str | None
) -> Callable[[Collection[FoundScan]], pd.DataFrame]:
    """A look-up of the stored scans that have the subject and atlas of some new ones, or a name that they may get."""
    rows = defaultdict[object, list[int]](list)
    for row, (scan, subject, atlas) in enumerate(stored[["scan", "subject", "atlas"]].itertuples(False)):
        rows[subject, atlas].append(row)
        rows[_BLOCK.sub("", scan)].append(row)

    def near(scans: Collection[FoundScan]) -> pd.DataFrame:
        names = (_BLOCK.sub("", f"{_acquisition(each.ids, first_cohort)}_{each.atlas}") for each in scans)
        keys = {*names, *((each.ids.subject, each.atlas) for each in scans)}
        return stored.iloc[sorted({row for key in keys for row in rows.get(key, ())})]

    return near


def _acquisition(ids: ScanIds, first_cohort: str | None) -> str:
    """Every study has a sub-01, so the names of all cohorts but the corpus's first begin with their cohort."""
    return ids.acquisition if ids.cohort == first_cohort else f"{ids.cohort}/{ids.acquisition}"


def _files(task: _Task) -> list[Path | Location]:
    """The files that a task opens. One that is missing here is reported alike by any machine."""
    files = (each for scan in task.scans.values() for each in (scan.source.file, scan.facts.events))
    return [file for file in files if file is not None and file.is_file()]


@dataclass(frozen=True)
class _ShardWriter:
    """Does tasks, in any process."""

    corpus: Location
    options: ReadOptions
    repetition_times: Mapping[int, float]
    first_cohort: str | None
    problems: Problems
    """Once these are fatal, files are only checked."""

    def run(self, tasks: Sequence[_Task], executor: Executor) -> list[_Result]:
        """Do the tasks, and note the files that cannot be read."""
        scans = {at: scan for task in tasks for at, scan in task.scans.items()}
        in_files = all(scan.source.file is not None for scan in scans.values())
        large = in_files and len(scans) >= LARGE_PASS
        work, results = Work("Storing", len(scans), _files, [self.corpus / "shards"], in_python=in_files), []
        done = executor.map(self.resume, tasks, work) if large else LOCAL.map(self.store, tasks, work)
        for result in with_progress(
            done, "Reading", len(scans), "files", lambda each: len(each.outlines) + len(each.unread)
        ):
            results.append(result)
            for at, error in result.unread.items():
                self.problems.add(scans[at].name, error)
        return results

    def outline(self, scans: Mapping[int, FoundScan]) -> _Result:
        result = _Result()
        for _ in self._read(scans, result):
            pass
        return result

    def store(self, task: _Task) -> _Result:
        if task.layout is None:
            return self.outline(task.scans)
        result, atlas = _Result(), task.layout.atlas
        contents = dict(zip(task.stored["scan"], task.stored[_CONTENT].itertuples(False, None), strict=True))
        names = {content: name for name, content in contents.items()}
        rows: list[dict[str, Any]] = []
        new, known, shards = dict[int, Connectomes](), dict[str, Connectomes](), []

        def flush() -> None:
            failed = self.problems.fatal or (
                (result.unread or result.refused) and not self.problems.skip_invalid
            )
            if new and not failed:
                shards.append(write_shard(self.corpus, new.values()).set_axis(list(new)))
            new.clear()

        values = 0
        for at, read in self._read(task.scans, result):
            scan, options = (
                task.scans[at],
                replace(self.options, tr=self.repetition_times.get(at, self.options.tr)),
            )
            try:
                parts = convert(scan, read, task.layout, options)
                named = [self._name(scan, part, contents, names) for part in parts]
            except ParcelleError as error:
                result.refused[at] = detached(error)
                continue
            for part, row in zip(parts, named, strict=True):
                if row["scan"] in contents:
                    known[row["scan"]] = part.connectome
                else:
                    new[len(rows)] = part.connectome
                rows.append(row | {"_place": at, "_false_volumes": part.false_volumes})
            if (
                values := values + read.grid.values.size
            ) >= 2 * _VALUES_PER_SHARD:  # The sample's scans were short.
                flush()
                values = 0
        flush()
        repeated = task.stored[task.stored["scan"].isin(known)].set_index("scan")
        for lost in unreadable(self.corpus, repeated, {atlas.name: atlas}) if known else ():
            again = write_shard(self.corpus, [known[name] for name in lost.index]).set_axis(lost.index)
            result.mended.append((lost["_shard"].iloc[0], again))
        result.rows = pd.DataFrame(rows).join(pd.concat(shards)) if shards else pd.DataFrame(rows)
        return result

    def resume(self, task: _Task) -> _Result:
        """`store`, but keep the shards that an interrupted ingest wrote for the same task.

        Their rows wait in a file beside them, which is deleted with all else that a corpus does not use.
        """
        scans = [
            (at, each.name, each.ids, each.hints, each.facts, self.repetition_times.get(at))
            for at, each in task.scans.items()
        ]
        files = [
            (str(file), file.stat().st_size, file.stat().st_ctime_ns) if isinstance(file, Path) else str(file)
            for file in _files(task)
        ]
        key = cache_key(
            scans, files, task.stored.to_csv(), repr(task.layout), self.options, self.first_cohort
        )
        kept = Entry(self.corpus / f"shards/{key}.entry")
        if (content := kept.read()) is not None:
            rows = parse_parquet(content)
            if all((self.corpus / shard).exists() for shard in rows["_shard"].dropna().unique()):
                return replace(self.outline(task.scans), rows=rows)
        result = self.store(task)
        if "_shard" in result.rows and not (result.unread or result.refused or result.mended):
            kept.write(result.rows.to_parquet())
        return result

    def _read(self, scans: Mapping[int, FoundScan], result: _Result) -> Iterator[tuple[int, ReadScan]]:
        """Each scan that can be read. Its outline, or why it has none, goes into `result`."""
        for at, scan in scans.items():
            try:
                read = read_scan(scan, self.options)
            except ParcelleError as error:
                result.unread[at] = detached(error)
            else:
                result.outlines[at] = read.outline
                yield at, read

    def _name(
        self,
        scan: FoundScan,
        part: Converted,
        contents: Mapping[str, tuple[str, ...]],
        names: Mapping[Any, str],
    ) -> dict[str, Any]:
        """The part's names. If the corpus has the same values for this person, it gets their stored name."""
        acquisition = _acquisition(scan.ids, self.first_cohort) + (
            f"_block-{part.block}" if part.block else ""
        )
        name = f"{acquisition}_{scan.atlas}"
        if contents:
            content = (scan.ids.cohort, scan.ids.subject, scan.atlas, part.connectome.digests()[0])
            if contents.get(name) != content and content in names:
                name = names[content]
            elif contents.get(name, content) != content:
                raise ParcelleError(
                    f"The corpus already has scan {name}, with other values.",
                    "If this is another recording, give it a visit or run; if another study's, give "
                    "--cohort; to replace it, ingest into a new corpus.",
                )
        return {"scan": name, "acquisition": acquisition, "block": part.block, "trial_type": part.trial_type}
