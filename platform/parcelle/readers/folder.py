"""Find the scans in a pipeline's output folder."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import translate
from pathlib import Path, PurePosixPath

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.readers.entries import Entry
from parcelle.readers.names import (
    SUFFIXES,
    Name,
    compile_pattern,
    remainder,
    split_suffix,
)
from parcelle.readers.pipelines import conn, gretna, name_of, xcpd
from parcelle.readers.sidecars import Companions, pipeline_of, read_sidecars

logger = logging.getLogger(__name__)

_OTHER_FOLDERS = {"__macosx", "anat", "atlases", "code", "dwi", "figures", "fmap", "log", "logs", "nipype"}
_OTHER_FOLDERS |= {"phenotype", "realignparameter", "reorientmats", "reports", "sourcedata", "masks"}
PHENOTYPES = re.compile(
    r"(participants|phenotypic|phenotypes|sub-[^_]+_sessions)\.(tsv|csv|xlsx)", re.IGNORECASE
)


def walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise ParcelleError(f"Cannot list {error.filename}: {error.strerror}.", "Check its permissions.")

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if each[0] != "." and each.lower() not in _OTHER_FOLDERS)
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$")))


def read_folder(
    folder: Path,
    files: list[Path],
    atlas: str | None,
    pattern: str | None,
    include: Sequence[str],
    exclude: Sequence[Path],
    events: Path | None,
) -> list[tuple[Entry, Name]]:
    """The scans among a folder's `files`. One whose path names no subject has an empty one.

    `exclude` names files that are no scans; `events` is a folder in which to find each run's events.
    """
    names = _name_scans(folder, files, atlas, pattern, include, exclude)
    described = {*files, *(walk(events) if events else ())}
    sidecars = Companions(
        file for file in described if file.name.lower().endswith(("_timeseries.json", "_bold.json"))
    )
    timings = Companions(file for file in described if events and file.name.lower().endswith("_events.tsv"))
    pipeline, entries = pipeline_of(folder), []
    for file, name in names.items():
        relative = file.relative_to(folder)
        fields = dict(name.fields)
        site = fields.pop("site", None)
        own = (each for each in sidecars.of(name.entities) if "desc-confounds" not in each.name)
        sidecar = read_sidecars(file, list(own)) | {"pipeline": name.pipeline or pipeline}
        entry = Entry(
            file,
            str(relative),
            fields.get("subject", ""),
            fields.get("atlas"),
            visit=fields.get("visit"),
            task=fields.get("task"),
            run=fields.get("run"),
            recording=name.recording,
            variant=_variant(relative),
            kind=name.kind,
            fisher_z=name.fisher_z,
            time_first=name.time_first,
            sidecar=sidecar,
            events=next(reversed(timings.of(name.entities)), None),
            phenotypes={"site": site} if site else {},
            place=name.place,
        )
        entries.append((entry, name))
    return entries


def tables_among(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if PHENOTYPES.fullmatch(file.name)]


def _name_scans(
    folder: Path,
    files: list[Path],
    atlas: str | None,
    pattern: str | None,
    include: Sequence[str],
    exclude: Sequence[Path],
) -> dict[Path, Name]:
    expression = compile_pattern(pattern) if pattern else None
    wanted = re.compile("|".join(map(translate, include))) if include else None
    excluded = {(file.name, file.resolve()) for file in exclude}
    excluded_names, names = {name for name, _ in excluded}, {}
    for file in files:
        relative = file.relative_to(folder).as_posix()
        if split_suffix(file.name)[1] not in SUFFIXES:
            continue
        if file.name in excluded_names and (file.name, file.resolve()) in excluded:
            continue
        if wanted and not (wanted.match(relative) or wanted.match(file.name)):
            continue
        name = name_of(PurePosixPath(folder.name or ".", relative), atlas)
        if len(files) == 1 and name.kind == "other" and "subjects" in relative.lower():
            name = Name({})  # By itself, all_subjects.csv is no list of IDs.
        if expression is None:
            names[file] = name
        elif found := expression.search(relative):
            # A word of the usual names may be part of what the pattern calls the subject.
            kept = {key: value for key, value in name.fields.items() if key == "atlas" or name.entities}
            other = name.kind == "other" and "*" in (pattern or "")
            names[file] = replace(
                name, fields=kept | found.groupdict(), kind=name.kind if other else _kind(name)
            )
    scans = (
        _scans_among(gretna.without_prefixes(names))
        if expression is None
        else {f: n for f, n in names.items() if n.kind != "other"}
    )
    if ignored := [
        file.relative_to(folder)
        for file in names
        if file not in scans and not PHENOTYPES.fullmatch(file.name)
    ]:
        logger.info("Passed over %s of other kinds: %s.", counted(len(ignored), "file"), examples(ignored))
    if not scans:
        raise ParcelleError(
            f"{folder} has no file of regional series or correlations"
            + (" that fits --pattern and --include" if pattern or include else "")
            + ". These are .1D, .txt, .csv, .tsv, .mat, .npy, .npz, .netts, .netcc, .ptseries.nii or .pconn.nii files. "
            "Images are read only under fMRIPrep's names, such as sub-*_desc-preproc_bold.nii.gz."
        )
    return scans


def _kind(name: Name) -> str | None:
    return None if name.kind == "other" else name.kind


def _scans_among(names: dict[Path, Name]) -> dict[Path, Name]:
    """Beside files that are plainly scans, leave out those that say less."""
    scans = {file: name for file, name in names.items() if name.kind != "other"}
    plain = {name.fields.get("subject") for name in scans.values() if name.kind}
    with_atlas = {
        name.fields.get("subject")
        for name in scans.values()
        if "atlas" in name.entities or "seg" in name.entities
    }
    repeated = xcpd.repeats(scans) | conn.repeats(scans)
    known = any(name.pipeline for name in scans.values())

    def is_scan(name: Name) -> bool:
        subject = name.fields.get("subject", "")
        if subject in with_atlas and "atlas" not in name.fields:
            return False
        another = subject not in plain and any(map(str.isdigit, subject)) and not known
        return bool(name.kind) or not plain or another

    return {file: name for file, name in scans.items() if is_scan(name) and file not in repeated}


def _variant(relative: Path) -> str:
    # XCP-D names the density of its CIFTI files, and not of the same series as TSV.
    return str(
        relative.with_name(remainder(re.sub(r"_den-[^_]+", "", split_suffix(relative.name)[0])) or "_")
    )
