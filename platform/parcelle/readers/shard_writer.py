"""Read one shard's worth of scans, and store those that are new. Any process may do it."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.core.cache import Cache
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.additions import unreadable
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.shards import write_shard
from parcelle.readers.conversion import Converted, convert
from parcelle.readers.entries import Entry, Problems, Reading
from parcelle.readers.layout import Layout
from parcelle.readers.survey import Survey

_CONTENT = ["cohort", "subject", "atlas", "_digest"]
STORED = [*_CONTENT, "scan", "tr", "_shard", "_row"]


@dataclass(frozen=True)
class Task:
    surveys: Sequence[Survey]
    """Of one atlas."""
    places: Sequence[int]
    """Each one's `_entry`."""
    stored: pd.DataFrame
    """The `STORED` columns of the corpus's scans that these may repeat or clash with."""


@dataclass(frozen=True)
class Written:
    rows: pd.DataFrame
    problems: Problems = field(default_factory=Problems)
    mended: Sequence[tuple[str, pd.DataFrame]] = ()
    """Each damaged shard, with the new rows of its scans."""


def files_of(entries: Sequence[Entry]) -> Iterator[Path]:
    """The files that reading opens. One that is missing here is reported alike by any machine."""
    named = (each for entry in entries for each in (entry.source, entry.events))
    return filter(Path.is_file, (Path(each) for each in named if isinstance(each, os.PathLike)))


def in_files(entries: Sequence[Entry]) -> bool:
    """Arrays, and the people of one file, are in this process's memory."""
    return all(isinstance(entry.source, os.PathLike) for entry in entries)


@dataclass(frozen=True)
class ShardWriter:
    corpus: Location
    layouts: Mapping[str, Layout]
    reading: Reading
    first_cohort: str | None
    fatal: Problems | None
    """Once there are any, the ingest is bound to fail, and files are only checked. None if bad files are skipped."""

    def write(self, task: Task) -> Written:
        layout, problems = self.layouts[task.surveys[0].entry.atlas or ""], Problems()
        contents = dict(zip(task.stored["scan"], task.stored[_CONTENT].itertuples(False, None), strict=True))
        names = {content: name for name, content in contents.items()}
        rows: list[dict[str, Any]] = []
        new, known = dict[int, Connectomes](), dict[str, Connectomes]()
        for survey, place in zip(task.surveys, task.places, strict=True):
            try:
                scans = convert(survey, layout, self.reading)
                named = [self._name(survey.entry, scan, contents, names) for scan in scans]
            except ParcelleError as error:
                problems.add(survey.entry.name, error)
                continue
            for scan, row in zip(scans, named, strict=True):
                if row["scan"] in contents:
                    known[row["scan"]] = scan.connectome
                else:
                    new[len(rows)] = scan.connectome
                rows.append(row | {"_entry": place})
        repeated = task.stored[task.stored["scan"].isin(known)].set_index("scan")
        mended = [
            (
                lost["_shard"].iloc[0],
                write_shard(self.corpus, map(known.__getitem__, lost.index)).set_axis(lost.index),
            )
            for lost in unreadable(self.corpus, repeated, {layout.atlas.name: layout.atlas})
        ]
        table = pd.DataFrame(rows)
        if new and not (self.fatal is not None and (self.fatal.reasons or problems.reasons)):
            table = table.join(write_shard(self.corpus, new.values()).set_axis(list(new)))
        return Written(table, problems, mended)

    def write_once(self, task: Task) -> Written:
        """`write`, but skip a shard that an interrupted ingest wrote. The receipt is deleted at clean-up."""
        entries = [survey.entry for survey in task.surveys]
        layout = self.layouts[entries[0].atlas or ""]
        described = (
            (
                task.surveys,
                task.places,
                task.stored.to_numpy().tolist(),
                repr(layout),
                self.reading,
                self.first_cohort,
            ),
            [(stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, files_of(entries))],
        )
        receipt = Cache(self.corpus / "shards").entry(described)
        if stored := receipt.read():
            rows = pd.read_parquet(io.BytesIO(stored))
            if (self.corpus / rows["_shard"].dropna().iloc[0]).exists():
                return Written(rows)
        written = self.write(task)
        if "_shard" in written.rows and not (written.problems.reasons or written.mended):
            receipt.write(written.rows.to_parquet())
        return written

    def _name(
        self, entry: Entry, scan: Converted, contents: Mapping[str, tuple[str, ...]], names: Mapping[Any, str]
    ) -> dict[str, Any]:
        acquisition = acquisition_of(entry, self.first_cohort) + (
            f"_block-{scan.block}" if scan.block else ""
        )
        name = f"{acquisition}_{entry.atlas}"
        content = (entry.cohort or "", entry.subject, entry.atlas or "", scan.connectome.digests()[0])
        if contents.get(name) != content:
            if content in names:
                name = names[content]
            elif name in contents:
                raise ParcelleError(
                    f"The corpus already has scan {name}, with other values.",
                    "If this is another recording, give it a visit or run; if another study's, give "
                    "--cohort; to replace it, ingest into a new corpus.",
                )
        return {"scan": name, "acquisition": acquisition, "block": scan.block, "trial_type": scan.trial_type}


def acquisition_of(entry: Entry, first_cohort: str | None) -> str:
    """Every study has a sub-01, so those after the corpus's first carry their cohort."""
    return entry.acquisition if entry.cohort == first_cohort else f"{entry.cohort}/{entry.acquisition}"
