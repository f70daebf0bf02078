"""Read scans in two passes: one to agree on each atlas, and one to store them, a shard at a time."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.parallel import LARGE_PASS, LOCAL, Executor, Work
from parcelle.core.progress import with_progress
from parcelle.core.wording import counted
from parcelle.corpus.additions import Addition
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.corpus.shards import scans_per_block
from parcelle.corpus.store import Corpus
from parcelle.readers.choosing import one_for_each_scan, without_copies
from parcelle.readers.entries import Entry, Problems, Reading
from parcelle.readers.layout import Layout, WrongSize, agree_on_layout
from parcelle.readers.matrices import UndeclaredFisherZ
from parcelle.readers.shard_writer import STORED, ShardWriter, Task, acquisition_of, files_of, in_files
from parcelle.readers.survey import Survey, take_survey

logger = logging.getLogger(__name__)

_FILES_PER_TASK, _FILES_PER_LARGE_TASK = 16, 128
_VALUES_PER_SHARD = 8_000_000
_BLOCK = re.compile(r"_block-\d+")


@dataclass(frozen=True)
class AtlasPlan:
    layout: Layout
    surveys: list[Survey]


def plan_atlases(
    entries: Sequence[Entry], reading: Reading, addition: Addition, problems: Problems, executor: Executor
) -> list[AtlasPlan]:
    """For each atlas, the files that will be its scans."""
    chosen = without_copies(entries)
    surveys = _survey(chosen, reading, problems, executor)
    # A series' own matrix is not stored, but its size tells the series' regions from its volumes.
    read = set(map(id, chosen))
    unread = {entry.atlas: entry for entry in entries if entry.kind == "matrix" and id(entry) not in read}
    hints = [found for entry in unread.values() if isinstance(found := take_survey(entry, reading), Survey)]
    by_atlas = defaultdict(list)
    for survey in (scans := one_for_each_scan(surveys)):
        by_atlas[survey.entry.atlas or ""].append(survey)
    if spare := len(entries) - len(chosen) + len(surveys) - len(scans):
        logger.info(
            "Passed over %s: a series' own matrix, or a copy in another format.", counted(spare, "file")
        )
    if strays := sum(survey.stray for survey in scans):
        logger.info(
            "Dropped a column of ABIDE's that is no region of the atlas from %s.", counted(strays, "scan")
        )
    plans = []
    for name, members in by_atlas.items():
        matrices = [each for each in [*surveys, *hints] if each.matrix and each.entry.atlas == name]
        evidence = members if any(each.settled for each in members) else [*members, *matrices[:1]]
        try:
            plans.append(AtlasPlan(agree_on_layout(name, evidence, addition.atlases.get(name)), members))
        except WrongSize as error:
            for each in members:
                size = (
                    f"{each.shape[1]:,} regions" if each.settled else "{:,} × {:,} values".format(*each.shape)
                )
                problems.add(each.entry.name, f"It has {size}, but {error}")
    return plans


def _survey(
    entries: Sequence[Entry], reading: Reading, problems: Problems, executor: Executor
) -> list[Survey]:
    size = _FILES_PER_TASK if len(entries) < LARGE_PASS else _FILES_PER_LARGE_TASK
    tasks = [entries[start : start + size] for start in range(0, len(entries), size)]
    work, executor = Work("Checking", len(entries), files_of), executor if in_files(entries) else LOCAL
    results = chain.from_iterable(
        executor.map(lambda task: [take_survey(each, reading) for each in task], tasks, work)
    )
    surveys, in_fisher_z = [], set()
    for entry, result in with_progress(zip(entries, results, strict=True), "Checking", len(entries), "files"):
        if isinstance(result, Survey):
            surveys.append(replace(result, entry=entry))  # Not a worker's copy.
        else:
            problems.add(entry.name, result)
            if isinstance(result, UndeclaredFisherZ):
                in_fisher_z.add(entry.atlas)
    sound = []
    for survey in surveys:
        if not (survey.hollow and survey.entry.atlas in in_fisher_z):
            sound.append(survey)
        else:
            problems.add(
                survey.entry.name,
                "Other matrices here are Fisher z, and with its empty diagonal it may be too. If so, add --fisher-z.",
            )
    return sound


def store_scans(
    entries: Sequence[Entry],
    described: pd.DataFrame,
    reading: Reading,
    addition: Addition,
    problems: Problems,
    skip_invalid: bool,
    executor: Executor,
) -> tuple[pd.DataFrame, dict[str, Atlas]]:
    """The rows of `write_shards`, and the corpus's atlases. `described` has a row for each entry."""
    set_repetition_times(entries, described, reading)
    plans = plan_atlases(entries, reading, addition, problems, executor)
    places = {id(entry): place for place, entry in enumerate(entries)}
    scans = write_shards(plans, places, addition, reading, problems, skip_invalid, executor)
    problems.settle(go_on=skip_invalid and len(scans) > 0)
    if blocks := scans["block"].count():
        logger.info("Cut %s. An event of under %s volumes makes none.", counted(blocks, "block"), MIN_VOLUMES)
    return scans, {plan.layout.atlas.name: plan.layout.atlas for plan in plans} | addition.atlases


def set_repetition_times(entries: Sequence[Entry], described: pd.DataFrame, reading: Reading) -> None:
    for entry, own in zip(entries, described.get("tr", [None] * len(entries)), strict=True):
        entry.tr = own if pd.notna(own) else reading.tr


def commit(
    addition: Addition,
    index: pd.DataFrame,
    atlases: dict[str, Atlas],
    entries: Sequence[Entry],
    problems: Problems,
    read: int,
) -> Corpus:
    """Its notes keep the files that were left out and have not been read since. `read` counts this ingest's scans."""
    before = addition.before
    notes, added = ({}, len(index)) if before is None else (before.notes, len(index) - len(before.index))
    tried = {entry.name for entry in entries}
    earlier = {file: reason for file, reason in notes.get("skipped", {}).items() if file not in tried}
    notes = notes | {"skipped": dict(sorted((earlier | problems.reasons).items()))}
    corpus = addition.commit(index, [atlases[name] for name in index["atlas"].unique()], notes)
    logger.info(
        "Added %s.%s", counted(added, "scan"), f" The corpus already had {read - added:,}." * (read > added)
    )
    return corpus


def write_shards(
    plans: Sequence[AtlasPlan],
    places: dict[int, int],
    addition: Addition,
    reading: Reading,
    problems: Problems,
    skip_invalid: bool,
    executor: Executor,
) -> pd.DataFrame:
    """A row for each scan: its names, its `_entry` from `places`, and if it is new, where it is stored."""
    entries = [survey.entry for plan in plans for survey in plan.surveys]
    if not entries:
        return pd.DataFrame()
    before = (addition.before.index if addition.before else pd.DataFrame()).reindex(columns=STORED)
    cohort = before["cohort"].iloc[0] if len(before) else entries[0].cohort
    layouts = {plan.layout.atlas.name: plan.layout for plan in plans}
    writer = ShardWriter(addition.location, layouts, reading, cohort, None if skip_invalid else problems)
    near = _stored_near(before, cohort)
    tasks = [
        Task(part, [places[id(each.entry)] for each in part], near([each.entry for each in part]))
        for plan in plans
        for part in _shard_sized(plan)
    ]
    shards = addition.location / "shards"
    work = Work(
        "Storing", len(entries), lambda task: files_of([each.entry for each in task.surveys]), [shards]
    )
    if len(entries) >= LARGE_PASS and in_files(entries):
        results = executor.map(writer.write_once, tasks, work)
    else:
        results = LOCAL.map(writer.write, tasks, work)
    parts = []
    for written in with_progress(results, "Storing", len(tasks), "shards"):
        parts.append(written.rows)
        for name, reason in written.problems.reasons.items():
            problems.add(name, reason)
        for shard, mended in written.mended:
            addition.mend(shard, mended)
    return pd.concat(parts, ignore_index=True)


def _stored_near(stored: pd.DataFrame, first_cohort: str | None) -> Callable[[Sequence[Entry]], pd.DataFrame]:
    """Finds the stored scans that have the subject and atlas of some entries, or a name that they could be given."""
    rows = defaultdict[object, list[int]](list)
    for row, (scan, subject, atlas) in enumerate(stored[["scan", "subject", "atlas"]].itertuples(False)):
        rows[subject, atlas].append(row)
        rows[_BLOCK.sub("", scan)].append(row)

    def near(entries: Sequence[Entry]) -> pd.DataFrame:
        names = (_BLOCK.sub("", f"{acquisition_of(each, first_cohort)}_{each.atlas}") for each in entries)
        keys = {*names, *((each.subject, each.atlas) for each in entries)}
        return stored.iloc[sorted({row for key in keys for row in rows.get(key, ())})]

    return near


def _shard_sized(plan: AtlasPlan) -> Iterator[list[Survey]]:
    most, part, values = scans_per_block(plan.layout.atlas.regions), [], 0
    for survey in plan.surveys:
        part.append(survey)
        values += survey.shape[0] * survey.shape[1]
        if len(part) == most or values >= _VALUES_PER_SHARD:
            yield part
            part, values = [], 0
    if part:
        yield part
