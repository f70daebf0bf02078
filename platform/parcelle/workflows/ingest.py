"""`parcelle ingest`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from parcelle.cluster.executor import open_executor
from parcelle.core.storage import Location
from parcelle.corpus.additions import add_geometry, adding_to
from parcelle.corpus.store import Corpus, Place
from parcelle.readers.find.folder import Folder, existing
from parcelle.readers.find.phenotype_tables import Phenotypes, phenotype_files, read_phenotypes
from parcelle.readers.find.sources import find_scans, name_in_corpus, require_events, require_one_kind
from parcelle.readers.formats.pearson import declared_kind
from parcelle.readers.images.atlases import read_image_atlases
from parcelle.readers.images.geometry import GeometryFiles, read_geometries
from parcelle.readers.images.runs import holds_images
from parcelle.readers.images.series import known_strategy
from parcelle.readers.images.source import extracting_series, find_images
from parcelle.readers.phenotypes.describe import describe_scans
from parcelle.readers.records import File, Problems, ReadOptions
from parcelle.readers.write.commit import commit_scans
from parcelle.readers.write.shards import store_scans
from parcelle.readers.write.shared_ids import require_same_people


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
    matrix_kind: str | None = None,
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
        cohort: The study's name, which keeps its IDs apart from other studies'. The corpus's own says that
            equal IDs are the same people.
        id_column: The column of subject IDs in the phenotypes.
        nearest_visit: Give each scan the phenotypes of the nearest visit within this many days.
        update_phenotypes: Whether the tables may change stored phenotypes.
        pattern: Where paths hold their IDs, as in `{site}/{subject}_run{run}.csv`.
        include: Read only the files that match one of these globs.
        layout: `time-by-region`, `region-by-time`, `upper-triangle` or `lower-triangle`, if the files don't say.
        fisher_z: Whether the matrices hold Fisher z.
        matrix_kind: What the matrices hold if it is not Pearson's r, in a word such as `partial`.
        variable: The array to read from `.mat` and `.npz` files.
        columns: Read only these regions, counted from 1, as in `229-428`.
        tr: The repetition time, in seconds.
        events: Cut runs into task blocks, by the `events.tsv` files in the source (True) or in this folder.
        delay: Shift those blocks by this many seconds.
        skip_invalid: Leave out and record the files that can't be read.
        subjects: The IDs, in order, of arrays or of people whom the source only numbers. A list or a file.
        labels: The names of the arrays' regions.
    """
    location = Location.of(out)
    if source is None or (
        isinstance(source, str | os.PathLike) and Location.of(source) == location and geometry
    ):
        return add_geometry(location, read_geometries(geometry), alone=phenotypes is None)
    options = ReadOptions(layout, fisher_z, variable, delay, tr, columns, declared_kind(matrix_kind))
    problems = Problems(skip_invalid)
    atlases, globs = ([each] if isinstance(each, str) else list(each or ()) for each in (atlas, include))

    # Find the scans.
    given = Folder.at(existing(source), events) if isinstance(source, str | os.PathLike) else source
    if isinstance(given, Folder) and not pattern and holds_images(given, asked_for=bool(denoise or download)):
        strategy, image_atlases = known_strategy(denoise), read_image_atlases(atlases, geometry, download)
        found = find_images(given, image_atlases, strategy, options, problems, globs)
    else:
        found = find_scans(
            given,
            options,
            problems,
            atlases=atlases,
            pattern=pattern,
            include=globs,
            exclude=phenotype_files(phenotypes),
            events=bool(events),
            subjects=subjects,
            labels=labels,
        )
        found = replace(found, geometries=read_geometries(geometry))
    if not found.scans:
        problems.check(scans_left=0)
    if events:
        require_events(found.scans)
    tables = read_phenotypes(phenotypes, found.tables, id_column, nearest_visit)

    with open_executor() as executor, adding_to(location, found.geometries) as addition:
        require_one_kind(options.matrix_kind, addition)
        # Join the tables first: it is quick, so a mistake in them costs little, and they may give repetition times.
        scans = name_in_corpus(found.scans, cohort, addition)
        before = None if addition.before is None else addition.before.index
        described = describe_scans(scans, before, tables, update_phenotypes)
        with extracting_series(scans, addition, problems, executor) as ready:
            rows, stored_atlases = store_scans(
                ready.to_store,
                ready.atlases,
                described.repetition_times,
                options,
                addition,
                problems,
                executor,
            )
            rows = pd.concat([rows, ready.stored], ignore_index=True) if len(ready.stored) else rows
            same_source = isinstance(source, str | os.PathLike) and addition.note_origin(existing(source))
            # To name the cohort, or to correct its phenotypes, is to say whose scans these are.
            if not (cohort or update_phenotypes or any(scan.ids.cohort for scan in found.scans)):
                require_same_people(addition, described.new, rows, stored_atlases, same_source)
            return commit_scans(addition, scans, described, rows, stored_atlases, problems, update_phenotypes)
