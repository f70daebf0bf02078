"""Add scans to a corpus, or start one: all of them or none."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import fits_other_order, misfits
from parcelle.atlases.geometry import Geometry
from parcelle.atlases.matching import assign_geometries, describe_geometry, require_known_order
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, locked
from parcelle.core.wording import counted
from parcelle.corpus.columns import people_of
from parcelle.corpus.selection import Selection, Source
from parcelle.corpus.shards import read_shard
from parcelle.corpus.store import MANIFEST, Corpus, commit_corpus, sample_scans, with_geometry

logger = logging.getLogger(__name__)

_OWN_FILE = re.compile(
    r"(?:[0-9a-f]{32}\.(?:parquet|entry)|scans-[0-9a-f]{16}\.parquet|manifest\.json|first-ingest\.unfinished)"
    r"(?:\.[0-9a-f]{32}\.partial)?"
)
_UNFINISHED = "first-ingest.unfinished"


class Addition:
    """One ingest into a corpus. Its shards are written beside the others, and readers ignore them until `commit`."""

    def __init__(
        self,
        location: Location,
        geometries: Mapping[str | None, Geometry] | None = None,
        of_scans: bool = True,
    ) -> None:
        self.location, self._geometries = location, geometries or {}
        self.before = self._current()
        self._origins: list[str] = [] if self.before is None else list(self.before.notes.get("origins", ()))
        self._mended: list[pd.DataFrame] = []
        if self.before is None and (location.is_file() or not self._holds_only_leftovers()):
            location.require_empty()
        if self.before is not None and self.before.synthetic and of_scans:
            raise ParcelleError(
                f"{location} is synthetic, and real scans can't be mixed in.", "Choose another --out."
            )
        if self.before is not None and self.before.restored and of_scans:
            raise ParcelleError(
                f"{location} is restored, and measured scans can't be mixed in.",
                "Add them to the corpus that it was made from, and restore that again.",
            )

    @cached_property
    def atlases(self) -> dict[str, Atlas]:
        if self.before is None:
            return {}
        try:
            return self.before.atlases
        except ParcelleError:  # Inferring geometry reads scans, which may be the damaged ones.
            return self.before.stored_atlases

    def mend(self, shard: str, rows: pd.DataFrame) -> None:
        """Record the new places of a damaged shard's scans, which were stored again. `commit` updates the index."""
        logger.info("Mending %s of %s.", counted(len(rows), "scan"), shard)
        self._mended.append(rows)

    def damaged(self, scans: list[str]) -> Iterator[pd.DataFrame]:
        return unreadable(self.location, self._by_scan.loc[scans], self.atlases) if scans else iter(())

    @cached_property
    def _by_scan(self) -> pd.DataFrame:
        assert self.before is not None
        return self.before.index.set_index("scan")

    def note_origin(self, source: Path) -> bool:
        """Note, as a hash, the folder or file that the scans come from, and say whether earlier ones did too."""
        origin = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:12]
        if not (known := origin in self._origins):
            self._origins.append(origin)
        return known

    def preview(self, index: pd.DataFrame, atlases: Mapping[str, Atlas]) -> Selection:
        """Rows of the index to come, as scans that can be read before they are committed."""
        assigned = assign_geometries(self._geometries, [atlases[name] for name in index["atlas"].unique()])
        placed = {atlas.name: with_geometry(atlas, self.location, index) for atlas in assigned}
        source = Source(self.location, placed, synthetic=False, fingerprint="")
        return Selection((source,), index.assign(_source=0, person=people_of))

    def commit(self, index: pd.DataFrame, atlases: Iterable[Atlas], notes: Mapping[str, Any]) -> Corpus:
        if self._mended:
            mended = pd.concat(self._mended)[["_shard", "_row", "volumes"]]
            index, mended = index.set_index("scan"), mended[~mended.index.duplicated()]
            index.loc[mended.index, mended.columns] = mended
            index = index.reset_index()
        # The lock is in this user's home, so it does not keep out another user's ingest.
        current, written = self._current(), set(index["_shard"]) - _shards(self.before)
        if (current and current.fingerprint) != (self.before and self.before.fingerprint) or not all(
            (self.location / shard).exists() for shard in written
        ):
            raise ParcelleError(
                f"Something else changed {self.location} meanwhile.", "Run the command again."
            )
        atlases = assign_geometries(self._geometries, list(atlases))
        added = index if current is None else index[~index["scan"].isin(current.index["scan"])]
        for atlas in atlases:
            if atlas.name not in self.atlases:
                require_known_order(atlas)
            self._refuse_other_order(atlas, added)
        if current is None:
            (self.location / _UNFINISHED).write(b"")
        notes = {**notes, "origins": self._origins} if self._origins else notes
        corpus = commit_corpus(self.location, index, atlases, bool(current and current.synthetic), notes)
        for atlas in corpus.atlases.values():
            self._report_fit(atlas, added)
        return corpus

    def _refuse_other_order(self, atlas: Atlas, added: pd.DataFrame) -> None:
        stored = self.atlases.get(atlas.name)
        if stored and (geometry := stored.trusted_geometry) and (added["atlas"] == atlas.name).any():
            scans = sample_scans(atlas, self.location, added)
            misfit = misfits(geometry, scans.triangles, scans.present).mean() > 0.5
            if misfit and (other := fits_other_order(geometry, scans.triangles, scans.present)):
                raise ParcelleError(
                    f"The corpus's {atlas.name} is {geometry.built_in}, but the new scans fit "
                    f"{other.built_in}.",
                    f"Ingest them with --atlas {other.built_in}, or into a corpus of their own.",
                )

    def _report_fit(self, atlas: Atlas, added: pd.DataFrame) -> None:
        if atlas.misfit:
            logger.warning(atlas.misfit)
            return
        logger.info(describe_geometry(atlas))
        if atlas.geometry and (added["atlas"] == atlas.name).any():
            scans = sample_scans(atlas, self.location, added)
            if count := misfits(atlas.geometry, scans.triangles, scans.present).sum():
                logger.warning(
                    "Of %s new scans that were checked, %s do not fit it. `parcelle inspect` checks them all.",
                    *(len(scans), count),
                )

    def sweep(self, remove_folder: bool) -> None:
        """Delete files that the manifest does not list: this ingest's if it failed, and a killed one's."""
        current = self._current()
        in_use, unfinished = _shards(current), current is None and (self.location / _UNFINISHED).exists()
        for file in (self.location / "shards").children():
            if _OWN_FILE.fullmatch(file.name) and f"shards/{file.name}" not in in_use:
                file.remove()
        for file in self.location.children():
            stale = file.name.endswith(".partial") or (unfinished and file.name.startswith("scans-"))
            if stale and _OWN_FILE.fullmatch(file.name):
                file.remove()
        (self.location / _UNFINISHED).remove()
        for folder in [self.location / "shards", *[self.location] * remove_folder]:
            if not folder.children():
                folder.remove()

    def _current(self) -> Corpus | None:
        return Corpus(self.location) if (self.location / MANIFEST).exists() else None

    def _holds_only_leftovers(self) -> bool:
        """Whether the folder has only the files of a first ingest that was killed, which may be deleted.

        An index without the marker of an unfinished ingest belongs to a corpus that lost its manifest, so it stays.
        """
        shards = self.location / "shards"
        names = [file.name for file in [*shards.children(), *self.location.children()] if file != shards]
        indexed = any(name.startswith("scans-") and name.endswith(".parquet") for name in names)
        return all(map(_OWN_FILE.fullmatch, names)) and (_UNFINISHED in names or not indexed)


def unreadable(
    corpus: Location, stored: pd.DataFrame, atlases: Mapping[str, Atlas]
) -> Iterator[pd.DataFrame]:
    """Of these rows of a corpus's index, those whose scans cannot be read, shard by shard."""
    for shard, rows in stored.groupby("_shard"):
        atlas = atlases[rows["atlas"].iloc[0]]
        try:
            read_shard(corpus / shard, atlas, rows["_row"].values, rows["tr"].values, series=True)
        except ParcelleError:
            yield rows


def _shards(corpus: Corpus | None) -> set[str]:
    return set() if corpus is None else set(corpus.index["_shard"])


@contextmanager
def adding_to(
    location: Location, geometries: Mapping[str | None, Geometry] | None = None, of_scans: bool = True
) -> Iterator[Addition]:
    """`geometries` are the user's, by atlas, and are added with the scans."""
    with locked(str(location)):
        is_new, addition = not location.exists(), Addition(location, geometries, of_scans)
        try:
            yield addition
        finally:
            addition.sweep(remove_folder=is_new)


def add_geometry(location: Location, geometries: Mapping[str | None, Geometry], alone: bool) -> Corpus:
    """Give a corpus's atlases geometry, and leave its scans as they are. `alone` says that no table came with it."""
    if not (geometries and alone):
        raise ParcelleError(
            "Without a SOURCE of scans, ingest can only add --geometry to the corpus.", "Name a SOURCE."
        )
    corpus = Corpus(location)
    with adding_to(location, geometries, of_scans=False) as addition:
        corpus = addition.before or corpus
        return addition.commit(corpus.index, corpus.atlases.values(), corpus.notes)
