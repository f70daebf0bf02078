"""Some of the scans of one or more corpora, read a block at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.cache import Cache
from parcelle.core.errors import ParcelleError, concerning, suggest
from parcelle.core.parallel import LOCAL, Executor, Work
from parcelle.core.progress import with_progress
from parcelle.core.storage import Location
from parcelle.corpus.columns import people_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.restored import MEASURED, Restored
from parcelle.corpus.shards import read_shard, scans_per_block
from parcelle.corpus.shared_tangents import SharedTangents, TangentReference
from parcelle.corpus.store import Corpus, Place
from parcelle.corpus.where import matches

IDS = ["scan", "subject", "atlas", "cohort"]
"""The columns that name a scan in a table of results."""
SUMMED_TOGETHER = 8
"""Blocks in one piece of a pass that returns sums, which may be as large as a block."""
_SENT = "^(_.*|person|atlas|tr|volumes)$"


@dataclass(frozen=True)
class Source:
    """What reading needs to know of a corpus. It is small, so a selection travels cheaply to workers."""

    location: Location
    atlases: dict[str, Atlas]
    synthetic: bool
    fingerprint: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    """A new name for each of its cohorts that is another study than its namesake in an earlier corpus."""
    restored: Restored | None = None

    @classmethod
    def of(cls, corpus: Corpus) -> "Source":
        return cls(
            corpus.location, corpus.atlases, corpus.synthetic, corpus.fingerprint, restored=corpus.restored
        )


@dataclass(frozen=True)
class Selection:
    sources: tuple[Source, ...]
    scans: pd.DataFrame
    """The corpora's index rows, with `person` (cohort and subject) and `_source`.

    A scan keeps its row label in every subset.
    """
    executor: Executor = field(default=LOCAL, kw_only=True)
    """Where work on these scans runs."""
    finished: Cache | None = field(default=None, kw_only=True)
    """Where a long command stores each block's embeddings or scores, so that it can resume."""
    shared_ids: Literal["same", "different"] | None = field(default=None, kw_only=True)
    """What the user says of those of its people who share their IDs with another corpus's, or with a model's."""
    tangents: SharedTangents = field(default_factory=SharedTangents, kw_only=True)
    """The tangent features that this command's passes share."""

    @staticmethod
    def of(corpora: Sequence[Corpus], executor: Executor = LOCAL) -> "Selection":
        """Every scan of the corpora. Unlike `select`, it accepts two versions of one atlas."""
        return Selection(tuple(map(Source.of, corpora)), _index_of(corpora), executor=executor)

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, keep: pd.Series | np.ndarray) -> "Selection":
        """The scans where a boolean mask is true."""
        everything = len(keep) == len(self) and keep.all()  # Then pandas need not copy every column.
        return replace(self, scans=self.scans.copy(deep=False) if everything else self.scans[keep])

    @cached_property
    def atlases(self) -> dict[str, Atlas]:
        """The atlases in use. The first corpus with the most labelled regions sets their order."""
        found = {}
        for name in sorted(self.scans["atlas"].unique()):
            versions = [source.atlases[name] for source in self.sources if name in source.atlases]
            found[name] = _fullest(versions)
        return found

    @property
    def synthetic(self) -> bool:
        """Whether any of the scans is synthetic."""
        return any(self.sources[source].synthetic for source in self.scans["_source"].unique())

    @property
    def restored(self) -> str | None:
        """For reports: how any of the scans were restored."""
        used = (self.sources[number] for number in self.scans["_source"].unique() if self.sources)
        return " ".join(str(each.restored) for each in used if each.restored) or None

    def measured(self) -> "Selection":
        """The same rows, with restored scans as the matrices that were measured, on the atlas that they were on."""
        table, sources = self.scans, list(self.sources)
        for number, source in enumerate(self.sources):
            if source.restored:
                corpus, own = Corpus(source.location / MEASURED), table["_source"] == number
                stored = corpus.index.set_index("scan").loc[
                    table["scan"][own], ["atlas", "_digest", "_shard", "_row"]
                ]
                table = table.copy()
                table.update(stored.set_index(table.index[own]))
                sources[number] = replace(Source.of(corpus), renamed=source.renamed)
        return replace(self, sources=tuple(sources), scans=table)

    def require_measured(self, purpose: str) -> None:
        """Refuse restored scans where their connections would be taken as the truth."""
        for number in self.scans["_source"].unique() if self.sources else ():
            if self.sources[number].restored:
                raise ParcelleError(
                    f"{self.sources[number].location} is restored, and a model's estimates are nothing to {purpose}.",
                    "Use the corpus that it was made from.",
                )

    @property
    def fingerprint(self) -> str:
        """A hash of who the scans are and what they hold, in order, wherever they are stored."""
        content = self.scans[["person", "scan", "atlas", "_digest"]].to_csv(index=False)
        return hashlib.sha256((content + repr(self.atlases)).encode()).hexdigest()[:24]

    def on(self, atlas: str) -> "Selection":
        return self[self.scans["atlas"] == atlas]

    def comparable_with(self, atlas: Atlas) -> "Selection":
        """The scans on this atlas, without those on another one that only has its name."""
        if not self.sources:
            return self[(self.scans["atlas"] == atlas.name) & _covers(atlas, self.atlases.get(atlas.name))]
        alike = [_covers(atlas, source.atlases.get(atlas.name)) for source in self.sources]
        sources = (
            each if own else replace(each, atlases={}) for each, own in zip(self.sources, alike, strict=True)
        )
        keep = (self.scans["atlas"] == atlas.name) & self.scans["_source"].isin(np.flatnonzero(alike))
        return replace(self[keep], sources=tuple(sources))

    def by_atlas(self) -> list[tuple[Atlas, "Selection"]]:
        """Each atlas with its scans. Two versions of an atlas that can't be put in one order count as two."""
        versions = [
            each for source in self.sources for each in source.atlases.values()
        ] or self.atlases.values()
        found: list[tuple[Atlas, Selection]] = []
        for version in sorted(versions, key=lambda atlas: -len(atlas.labels or ())):
            if not any(_covers(fuller, version) for fuller, _ in found) and (
                own := self.comparable_with(version)
            ):
                found.append((own.atlases[version.name], own))
        return found

    def whole(self) -> "Selection":
        """Every scan of the same corpora, whatever chose these. Arrays in memory are whole as they are."""
        if not self.sources:
            return self
        return replace(self, scans=_index_of([Corpus(each.location) for each in self.sources])).renaming(
            [each.renamed for each in self.sources]
        )

    def renaming(self, cohorts: Sequence[Mapping[str, str]]) -> "Selection":
        """The selection with new names for some cohorts of each corpus, and so for their people."""
        table = self.scans
        for number, names in enumerate(cohorts):
            if names:
                renamed = table["cohort"].mask(
                    table["_source"] == number, table["cohort"].replace(dict(names))
                )
                table = table.assign(cohort=renamed, person=people_of(table.assign(cohort=renamed)))
        sources = (replace(each, renamed=names) for each, names in zip(self.sources, cohorts, strict=True))
        return replace(self, sources=tuple(sources), scans=table)

    def read(self, series: bool = False) -> Connectomes:
        """All the scans, in order. They must be on one atlas."""
        (atlas,) = self.atlases.values()
        numbers, shards, rows, tr = (
            self.scans[key].to_numpy() for key in ("_source", "_shard", "_row", "tr")
        )
        places_in = defaultdict(list)
        for place, key in enumerate(zip(numbers.tolist(), shards, strict=True)):
            places_in[key].append(place)
        parts = []
        for (number, shard), places in places_in.items():
            source = self.sources[number]
            part = read_shard(
                source.location / shard, source.atlases[atlas.name], rows[places], tr[places], series
            )
            parts.append(part.aligned_to(atlas))
        whole, order = Connectomes.concatenate(parts), np.concatenate(list(places_in.values()))
        return whole if len(parts) == 1 else whole.take(np.argsort(order))

    def sharing_tangents(self, references: Mapping[str, TangentReference]) -> "Selection":
        """The same scans, whose tangent features at these references, by atlas, are computed only once."""
        return replace(self, tangents=self.tangents.at(references))

    def assign(self, **columns: Any) -> "Selection":
        return replace(self, scans=self.scans.assign(**columns))

    def blocks(self, together: int = 1) -> Iterator["Selection"]:
        """The selection in one-atlas pieces that are small enough to `read`, atlas by atlas."""
        for name, atlas in (atlases := self.atlases).items():
            scans = self.scans if len(atlases) == 1 else self.on(name).scans
            size = together * scans_per_block(atlas.regions)
            for start in range(0, len(scans), size):
                yield replace(self, scans=scans if len(scans) <= size else scans.iloc[start : start + size])

    def map(
        self,
        name: str,
        function: Callable[["Selection"], Any],
        pieces: Iterable["Selection"] | None = None,
        then: Callable[[Any], Any] = lambda result: result,
        writes: Sequence[Location] = (),
        in_python: bool = False,
    ) -> Iterator[tuple["Selection", Any]]:
        """Each block, or each of `pieces` of this selection, with its result from `Executor.map`.

        `function` gets no phenotypes: only the columns of `_SENT`. Give it others under names that begin with _.
        """
        pieces = list(self.blocks() if pieces is None else pieces)
        empty = replace(self, scans=pd.DataFrame(), executor=LOCAL)
        rows = [piece.scans.filter(regex=_SENT) for piece in pieces]
        total = sum(map(len, pieces))
        work = Work(name, total, self._a_shard_of_each, writes, in_python and bool(self.sources))
        results = self.executor.map(lambda scans: function(replace(empty, scans=scans)), rows, work, then)
        return with_progress(
            zip(pieces, results, strict=True), name, total, "scans", lambda done: len(done[0])
        )

    def _a_shard_of_each(self, scans: pd.DataFrame) -> list[Location]:
        """One shard of each corpus. A node that can open it can open the rest."""
        shards = dict(zip(scans["_source"], scans["_shard"], strict=True))
        return [self.sources[source].location / shard for source, shard in shards.items()]


def select(
    data: Place | Sequence[Place],
    where: str | None = None,
    atlases: Sequence[str] | None = None,
    executor: Executor = LOCAL,
) -> Selection:
    """The scans of the corpora in `data` that are on one of `atlases` and pass the `where` filter."""
    places = [data] if isinstance(data, str) or not isinstance(data, Sequence) else data
    corpora = [Corpus(location) for location in dict.fromkeys(map(Location.of, places))]
    scans = _index_of(corpora)
    scans = passing(scans, where, atlases)
    sources = tuple(map(Source.of, corpora))
    selection = Selection(sources, scans, executor=executor)
    for name, atlas in selection.atlases.items():
        for source in sources:
            with concerning(source.location):
                require_alike(atlas, source.atlases.get(name, atlas))
    return selection


def _index_of(corpora: Sequence[Corpus]) -> pd.DataFrame:
    indexes = [corpus.index.assign(_source=number) for number, corpus in enumerate(corpora)]
    return pd.concat(indexes, ignore_index=True).assign(person=people_of)


def passing(scans: pd.DataFrame, where: str | None, atlases: Sequence[str] | None = None) -> pd.DataFrame:
    """The rows that are on one of `data.atlases` and pass the filter `data.where`. There must be some."""
    if atlases:
        known = set(scans["atlas"])
        if unknown := [name for name in atlases if name not in known]:
            raise ParcelleError(
                f"data.atlases: no scan is on atlas {unknown[0]}.", suggest(unknown[0], known)
            )
        scans = scans[scans["atlas"].isin(atlases)]
    if where and (scans := scans[matches(scans, where)]).empty:
        raise ParcelleError(f"No scan passes data.where={where!r}.", "See `parcelle inspect` for the values.")
    return scans


def require_alike(atlas: Atlas, other: Atlas) -> None:
    """Refuse two versions of an atlas whose scans can't be put in one order."""
    if atlas.order_of(other) is None:
        for one, another in ((atlas, other), (other, atlas)):
            if one.trusted_geometry and another.misfit:
                raise ParcelleError(
                    another.misfit, "Until then, use them apart from the corpora that do fit."
                )


def _covers(atlas: Atlas, other: Atlas | None) -> bool:
    """Whether scans on `other` can be put in the order of `atlas`."""
    if other is None or other.name != atlas.name:
        return False
    try:
        require_alike(atlas, other)
    except ParcelleError:
        return False
    return True


def _fullest(versions: Sequence[Atlas]) -> Atlas:
    """The version with the most labels. If it has no geometry that its scans fit, it takes another version's."""
    leader = max(versions, key=lambda atlas: len(atlas.labels or ()))
    placed = next((atlas for atlas in versions if atlas.trusted_geometry), leader)
    if leader.trusted_geometry or not placed.geometry or placed is leader:
        return leader
    order = leader.order_of(placed)
    return replace(
        leader, geometry=placed.geometry if order is None else placed.geometry.take(order), misfit=None
    )
