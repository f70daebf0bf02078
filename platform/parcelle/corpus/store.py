"""A corpus: a manifest, an index of scans and their phenotypes, and shards of arrays."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import infer_geometry, possible_geometries
from parcelle.connectome.correlation import unpack
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.migrations import CORPUS
from parcelle.corpus.restored import NOTE, Restored
from parcelle.corpus.shards import parse_parquet, read_shard

MANIFEST = "manifest.json"
ID_COLUMNS = ("scan", "cohort", "subject", "acquisition", "atlas")
_KEYS = {"format_version", "atlases", "synthetic", "fingerprint", "notes", "index"}
_SAMPLE = 25
_CURE = "Restore it from a copy, or ingest the scans into a new corpus."

Place = str | os.PathLike[str] | Location


class Corpus:
    """The scans in a folder that `parcelle ingest` wrote.

    Args:
        path: The folder, or its `s3://` URI.
    """

    def __init__(self, path: Place) -> None:
        self.location = Location.of(path)
        if not (self.location / MANIFEST).exists():
            raise ParcelleError(
                f"{self.location} is not a corpus: it has no {MANIFEST}.", "Make one with `parcelle ingest`."
            )
        manifest = (self.location / MANIFEST).read_json()
        if not isinstance(manifest, dict) or manifest.get("format") != "parcelle-corpus":
            raise ParcelleError(f"{self.location} is not a corpus.", "Make one with `parcelle ingest`.")
        CORPUS.require_readable(manifest.get("format_version", 1), self.location)
        if manifest.pop("checksum", None) not in (None, _checksum(manifest)) or _KEYS - manifest.keys():
            raise ParcelleError(f"{self.location / MANIFEST} is damaged, or was edited.", _CURE)
        manifest = CORPUS.migrate(manifest, manifest["format_version"])
        self._infers_geometry: bool = manifest.get("infer_geometry", False)
        self.stored_atlases = {atlas["name"]: Atlas.from_json(atlas) for atlas in manifest["atlases"]}
        self.synthetic: bool = manifest["synthetic"]
        self.fingerprint: str = manifest["fingerprint"]
        self.notes: dict[str, Any] = manifest["notes"]
        self._index_name: str = manifest["index"]

    @property
    def restored(self) -> Restored | None:
        """What `parcelle restore` changed, if it wrote this corpus."""
        return Restored(**self.notes[NOTE]) if NOTE in self.notes else None

    def __fspath__(self) -> str:
        """So that a corpus goes wherever its path does."""
        return self.location.uri

    def __repr__(self) -> str:
        kind = "synthetic " * self.synthetic + "restored " * bool(self.restored)
        return f"<{kind}Corpus {self.location}: {len(self.index)} scans>"

    @cached_property
    def atlases(self) -> dict[str, Atlas]:
        """Each atlas by its name, with its `regions`, `labels` and `geometry`."""
        if not self._infers_geometry:
            return self.stored_atlases
        return {
            name: with_geometry(each, self.location, self.index) for name, each in self.stored_atlases.items()
        }

    @cached_property
    def index(self) -> pd.DataFrame:
        """`scans`, and also the columns (named _like_this) that say where each scan's arrays are."""
        file = self.location / self._index_name
        stored = file.read() if file.exists() else b""
        if _index_name(stored) != file.name:
            raise ParcelleError(f"{file} is missing or damaged.", _CURE)
        return parse_parquet(stored)

    @cached_property
    def scans(self) -> pd.DataFrame:
        """A row for each scan on each atlas: its IDs and phenotypes."""
        return self.index[[column for column in self.index if not column.startswith("_")]].copy()

    def matrix(self, scan: str) -> np.ndarray:
        """The scan's N × N Pearson matrix, with NaN in the row and column of a dead region.

        Args:
            scan: An ID from the column `scan` of `scans`.
        """
        found = self._read(scan, series=False)
        return np.where(np.outer(found.present[0], found.present[0]), unpack(found.triangles[0]), np.nan)

    def series(self, scan: str) -> np.ndarray | None:
        """The scan's z-scored time × region series, or None if it came as a matrix.

        Args:
            scan: An ID from the column `scan` of `scans`.
        """
        series = self._read(scan, series=True).series[0]
        return None if series is None else series.astype(np.float32)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {scan: place for place, scan in enumerate(self.index["scan"])}

    def _read(self, scan: str, series: bool) -> Connectomes:
        if scan not in self._places:
            raise ParcelleError(f"{self.location} has no scan {scan!r}.", "Its IDs are in `.scans['scan']`.")
        row = self.index.iloc[self._places[scan]]
        file, atlas = self.location / row["_shard"], self.stored_atlases[row["atlas"]]
        return read_shard(file, atlas, [row["_row"]], np.array([row["tr"]]), series)


def commit_corpus(
    location: Location,
    index: pd.DataFrame,
    atlases: Iterable[Atlas],
    synthetic: bool = False,
    notes: Mapping[str, Any] | None = None,
) -> Corpus:
    """Create or update a corpus from shards that are written. Readers see no change until the manifest is replaced.

    `index` has the `ID_COLUMNS` as text, the columns from `write_shard`, and any phenotypes. An atlas without
    geometry gets the built-in one, and every geometry is checked against the scans.
    """
    index = index[[*ID_COLUMNS, *(column for column in index if column not in ID_COLUMNS)]]
    if (repeated := index["scan"][index["scan"].duplicated()]).size:
        raise ParcelleError(f"Each scan needs an ID of its own, but {repeated.iloc[0]} is used twice.")
    described = [with_geometry(atlas, location, index).to_json() for atlas in atlases]
    content = index.drop(columns=["_shard", "_row"]).to_csv(index=False) + repr(described)
    stored = index.to_parquet(index=False)
    name = _index_name(stored)
    (location / name).write(stored)
    manifest = {
        "format": "parcelle-corpus",
        "format_version": CORPUS.version,
        "synthetic": synthetic,
        "fingerprint": hashlib.sha256(content.encode()).hexdigest()[:24],
        "index": name,
        "atlases": described,
        "notes": dict(notes or {}),
    }
    (location / MANIFEST).write_json(manifest | {"checksum": _checksum(manifest)})
    return Corpus(location)


def sample_scans(atlas: Atlas, location: Location, index: pd.DataFrame) -> Connectomes:
    """A few of the atlas's scans, from evenly spaced rows of the index."""
    rows = index[index["atlas"] == atlas.name]
    rows = rows.iloc[np.unique(np.linspace(0, len(rows) - 1, _SAMPLE).round().astype(int))]
    return Connectomes.concatenate(
        [
            read_shard(location / shard, atlas, part["_row"].values, part["tr"].values, series=False)
            for shard, part in rows.groupby("_shard")
        ]
    )


def with_geometry(atlas: Atlas, location: Location, index: pd.DataFrame) -> Atlas:
    """The atlas with the geometry that a sample of its scans fits, or with the reason why none does."""
    if not possible_geometries(atlas) or not (index["atlas"] == atlas.name).any():
        return atlas
    scans = sample_scans(atlas, location, index)
    return infer_geometry(atlas, scans.triangles, scans.present)


def _index_name(stored: bytes) -> str:
    return f"scans-{hashlib.sha256(stored).hexdigest()[:16]}.parquet"


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]
