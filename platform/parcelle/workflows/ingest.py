"""`parcelle ingest`."""

import os
from collections.abc import Sequence
from typing import Any

from parcelle.cluster.executor import open_executor
from parcelle.core.storage import Location
from parcelle.corpus.additions import add_geometry, adding_to
from parcelle.corpus.store import Corpus, Place
from parcelle.readers.choosing import name_atlases, name_cohorts
from parcelle.readers.corpus_writer import commit, store_scans
from parcelle.readers.entries import Problems, Reading
from parcelle.readers.images.cuts import find_images
from parcelle.readers.images.geometry_files import GeometryFiles, read_geometries
from parcelle.readers.images.image_atlases import read_image_atlases
from parcelle.readers.images.image_writer import ImageWriter
from parcelle.readers.images.runs import holds_images
from parcelle.readers.indexing import describe, extend
from parcelle.readers.sources import File, find_scans, one_atlas
from parcelle.readers.table_sources import Phenotypes, files_of, read_tables


def ingest(
    source: File | Sequence[Any] | None,
    out: Place,
    phenotypes: Phenotypes = None,
    atlas: str | Sequence[str] | None = None,
    *,
    geometry: GeometryFiles = (),
    denoise: str | None = None,
    download: bool = False,
    cohort: str | None = None,
    id_column: str | None = None,
    nearest_visit: int | None = None,
    update_phenotypes: bool = False,
    pattern: str | None = None,
    include: str | Sequence[str] = (),
    layout: str | None = None,
    fisher_z: bool = False,
    variable: str | None = None,
    columns: str | None = None,
    tr: float | None = None,
    events: File | bool = False,
    delay: float = 0.0,
    skip_invalid: bool = False,
    subjects: File | Sequence[Any] | None = None,
    labels: Sequence[Any] | None = None,
) -> Corpus:
    """Add scans to the corpus at `out`, or start it. If anything fails, the corpus stays as it was.

    Args:
        source: A pipeline's output folder, a file of one or several people, a scans table, or a list of
            time × region arrays. With None, only `geometry` is added to the corpus.
        out: A new folder, or a corpus to add to.
        phenotypes: One table of people or several: files, BIDS folders or DataFrames.
        atlas: The scans' atlas, or the one to read of several. For images, the atlases to apply.
        geometry: Label images or tables of centres, as in `{"mine": "mine.nii.gz"}`.
        denoise: For images: `simple` (the default), `scrubbing`, `compcor` or `ica_aroma`.
        download: For images: let nilearn fetch the atlases that have no `geometry`.
        cohort: The study's name, which keeps its IDs apart from other studies'.
        id_column: The column of subject IDs in the phenotypes.
        nearest_visit: Give each scan the phenotypes of the nearest visit within this many days.
        update_phenotypes: Whether the tables may change stored phenotypes.
        pattern: Where paths hold their IDs, as in `{site}/{subject}_run{run}.csv`.
        include: Read only the files that match one of these globs.
        layout: `time-by-region`, `region-by-time`, `upper-triangle` or `lower-triangle`, if the files don't say.
        fisher_z: Whether the matrices hold Fisher z.
        variable: The array to read from `.mat` and `.npz` files.
        columns: Read only these regions, counted from 1, as in `229-428`.
        tr: The repetition time, in seconds.
        events: Cut runs into task blocks, by the `events.tsv` files in the source (True) or in this folder.
        delay: Shift those blocks by this many seconds.
        skip_invalid: Leave out and record the files that can't be read.
        subjects: The IDs, in order, of arrays or of people whom the source only numbers. A list or a file.
        labels: The names of the arrays' regions.
    """
    if source is None or (
        isinstance(source, str | os.PathLike) and Location.of(source) == Location.of(out) and geometry
    ):
        return add_geometry(Location.of(out), read_geometries(geometry), alone=phenotypes is None)
    reading, problems = Reading(layout, fisher_z, variable, delay, tr, columns), Problems()
    if (
        isinstance(source, str | os.PathLike)
        and not pattern
        and holds_images(source, asked_for=bool(denoise or download))
    ):
        cutters = read_image_atlases(atlas, geometry, download)
        images = find_images(source, cutters, denoise, reading, problems, include, events)
        tables = read_tables(phenotypes, images.tables, id_column, nearest_visit)
        with open_executor() as executor, adding_to(Location.of(out), images.geometries) as addition:
            before = None if addition.before is None else addition.before.index
            name_cohorts(images.entries, cohort, addition)
            writer = ImageWriter(images, addition, problems, skip_invalid, executor)
            writer.check()
            described, updates = describe(images.entries, before, tables, update_phenotypes)
            scans, atlases = writer.store(described, reading)
            index = extend(before, updates, described, scans, update_phenotypes)
            corpus = commit(addition, index, atlases, images.entries, problems, len(scans))
        writer.clear()
        return corpus
    atlas = one_atlas(atlas)
    found = find_scans(
        source,
        reading,
        problems,
        atlas=atlas,
        pattern=pattern,
        include=include,
        exclude=files_of(phenotypes),
        events=events,
        subjects=subjects,
        labels=labels,
    )
    tables = read_tables(phenotypes, found.tables, id_column, nearest_visit)
    with open_executor() as executor, adding_to(Location.of(out), read_geometries(geometry)) as addition:
        before = None if addition.before is None else addition.before.index
        entries = name_atlases(found.entries, atlas, addition.atlases, problems)
        name_cohorts(entries, cohort, addition)
        described, updates = describe(entries, before, tables, update_phenotypes)
        scans, atlases = store_scans(entries, described, reading, addition, problems, skip_invalid, executor)
        index = extend(before, updates, described, scans, update_phenotypes)
        return commit(addition, index, atlases, entries, problems, len(scans))
