"""Find the scans among the files of a pipeline's output folder."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cached_property
from pathlib import Path, PurePosixPath

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import local_path
from parcelle.core.wording import counted, examples
from parcelle.readers.find.names import Name, compile_pattern, remainder
from parcelle.readers.find.pipelines import conn_repeats, name_of, without_gretna_prefixes, xcpd_repeats
from parcelle.readers.find.sidecars import (
    Companions,
    RunTables,
    is_run_table,
    pipeline_of,
    read_json_sidecars,
)
from parcelle.readers.formats.files import SUFFIXES, split_suffix
from parcelle.readers.records import File, FileSource, FoundScan, Problems, RunFacts

logger = logging.getLogger(__name__)

_OTHER_FOLDERS = {"__macosx", "anat", "atlases", "code", "dwi", "figures", "fmap", "log", "logs", "nipype"}
_OTHER_FOLDERS |= {"phenotype", "realignparameter", "reorientmats", "reports", "sourcedata", "masks"}
PHENOTYPES = re.compile(
    r"(participants|phenotypic|phenotypes|sub-[^_]+_sessions)\.(tsv|csv|xlsx)", re.IGNORECASE
)


def walk(folder: Path) -> Iterator[Path]:
    """Every file under the folder, in order, except hidden ones and those in folders that hold no scans."""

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


@dataclass(frozen=True)
class Folder:
    """The files of a source: all those under a folder, or the one that the user names."""

    given: Path
    path: Path
    """The folder that was given, or that holds the given file."""
    files: list[Path]
    beside: list[Path]
    """The files that may describe them."""
    timed: list[Path]
    """The files of the folder that --events names."""

    @classmethod
    def at(cls, source: Path, events: File | bool) -> "Folder":
        folder, files = (source, list(walk(source))) if source.is_dir() else (source.parent, [source])
        timed = list(walk(existing(folder if events is True else events))) if events else []
        return cls(source, folder, files, files if source.is_dir() else list(folder.iterdir()), timed)

    @property
    def tables(self) -> list[Path]:
        """The folder's own tables of phenotypes."""
        return [file for file in self.files if PHENOTYPES.fullmatch(file.name)]

    @cached_property
    def pipeline(self) -> str | None:
        return pipeline_of(self.path)

    def relative(self, file: Path) -> str:
        return file.as_posix().removeprefix(self.path.as_posix()).lstrip("/")

    def sidecars_of(self, name: Name) -> list[Path]:
        """The JSON files that a scan inherits from, the most general first."""
        return self._sidecars.of(name.entities)

    def events_of(self, name: Name) -> Path | None:
        return next(reversed(self._events.of(name.entities)), None)

    @cached_property
    def _sidecars(self) -> Companions:
        files = (file for file in {*self.beside, *self.timed} if "desc-confounds" not in file.name)
        return Companions(
            file for file in files if file.name.lower().endswith(("_timeseries.json", "_bold.json"))
        )

    @cached_property
    def _events(self) -> Companions:
        files = {*self.files, *self.timed} if self.timed else ()
        return Companions(file for file in files if file.name.lower().endswith("_events.tsv"))


def existing(place: File) -> Path:
    path = Path(os.path.abspath(local_path(place)))  # noqa: PTH100 (a link's own name may be the subject's)
    if not path.exists():
        raise ParcelleError(f"There is no {place}.", "Give a folder or a scans table on this machine.")
    return path


def included(folder: Folder, globs: Sequence[str]) -> list[Path]:
    """The files whose name or path fits one of the globs of --include, or all if there is none."""
    wanted = re.compile("|".join(map(translate, globs)))
    return [file for file in folder.files if wanted.match(file.name) or wanted.match(folder.relative(file))]


def note_absent_people(folder: Folder, scans: Iterable[FoundScan], problems: Problems, reason: str) -> None:
    """Note each `sub-*` of a BIDS folder who has neither a scan nor a file that was refused."""
    if folder.given.is_dir():
        names = (file.name for file in folder.path.glob("sub-*"))
        accounted = {_bids_subject(name) for name in [*(scan.name for scan in scans), *problems.reasons]}
        problems.absent |= dict.fromkeys(sorted(set(map(_bids_subject, names)) - accounted), reason)


def _bids_subject(path: str) -> str:
    return found[0] if (found := re.search(r"sub-[^_./]+", path)) else ""


def scans_in(folder: Folder, names: Mapping[Path, Name], problems: Problems) -> dict[FoundScan, Name]:
    """A scan for each named file, with what the files beside it say."""
    tables, scans = RunTables(folder.beside), {}
    for file, name in names.items():
        relative = folder.relative(file)
        try:
            facts = tables.facts_of(file) | read_json_sidecars(file, folder.sidecars_of(name))
        except ParcelleError as error:
            problems.add(relative, error)
            continue
        scan = FoundScan(
            relative,
            FileSource(file),
            name.scan_ids(),
            name.fields.get("atlas"),
            name.hints(_variant(PurePosixPath(relative))),
            RunFacts(**facts, pipeline=name.pipeline or folder.pipeline, events=folder.events_of(name)),
            {"site": name.fields["site"]} if "site" in name.fields else {},
        )
        scans[scan] = name
    return scans


def name_scan_files(
    folder: Folder,
    atlas: str | None,
    matrix_kind: str | None,
    pattern: str | None,
    include: Sequence[str],
    exclude: Sequence[Path],
) -> dict[Path, Name]:
    """The files that are scans, with what their paths say. `exclude` names files that are known to be none."""
    expression = compile_pattern(pattern) if pattern else None
    excluded = {(file.name, file.resolve()) for file in exclude}
    excluded_names, names = {name for name, _ in excluded}, {}
    for file in included(folder, include):
        relative = folder.relative(file)
        if split_suffix(file.name)[1] not in SUFFIXES:
            continue
        if file.name in excluded_names and (file.name, file.resolve()) in excluded:
            continue
        name = name_of(PurePosixPath(folder.path.name or ".", relative), atlas, matrix_kind)
        if len(folder.files) == 1 and name.kind == "other" and "subjects" in relative.lower():
            name = Name({})  # By itself, all_subjects.csv is no list of IDs.
        if expression is None:
            names[file] = name
        elif found := expression.search(relative):
            # Without BIDS entities only the atlas is kept, as a word such as rest2 may be part of the subject.
            kept = {key: value for key, value in name.fields.items() if key == "atlas" or name.entities}
            other = name.kind == "other" and "*" in (pattern or "")
            names[file] = replace(
                name, fields=kept | found.groupdict(), kind=name.kind if other else name.hints().kind
            )
    scans = (
        _scans_among(without_gretna_prefixes(names))
        if expression is None
        else {f: n for f, n in names.items() if n.kind != "other"}
    )
    if ignored := [
        folder.relative(file)
        for file in names
        if file not in scans and not (PHENOTYPES.fullmatch(file.name) or is_run_table(file))
    ]:
        logger.info("Passed over %s of other kinds: %s.", counted(len(ignored), "file"), examples(ignored))
    if not scans:
        raise ParcelleError(
            f"{folder.path} has no file of regional series or correlations"
            + (" that fits --pattern and --include" if pattern or include else "")
            + ".",
            "Give .1D, .txt, .csv, .tsv, .mat, .npy, .npz, .netts, .netcc, .ptseries.nii or .pconn.nii files. "
            "Images are read only under fMRIPrep's names, such as sub-*_desc-preproc_bold.nii.gz.",
        )
    return scans


def _scans_among(names: dict[Path, Name]) -> dict[Path, Name]:
    """Where some names plainly say that they are scans, leave out the vaguer files beside them."""
    scans = {file: name for file, name in names.items() if name.kind != "other"}
    plain = {name.fields.get("subject") for name in scans.values() if name.kind}
    with_atlas = {
        name.fields.get("subject")
        for name in scans.values()
        if "atlas" in name.entities or "seg" in name.entities
    }
    repeated = xcpd_repeats(scans) | conn_repeats(scans)
    known = any(name.pipeline for name in scans.values())

    def is_scan(name: Name) -> bool:
        subject = name.fields.get("subject", "")
        if subject in with_atlas and "atlas" not in name.fields:
            return False
        another = subject not in plain and any(map(str.isdigit, subject)) and not known
        return bool(name.kind) or not plain or another

    return {file: name for file, name in scans.items() if is_scan(name) and file not in repeated}


def _variant(relative: PurePosixPath) -> str:
    """The path without its suffix and its words for a kind of file, which copies in other formats share."""
    # XCP-D names the density of its CIFTI files, and not of the same series as TSV.
    return str(
        relative.with_name(remainder(re.sub(r"_den-[^_]+", "", split_suffix(relative.name)[0])) or "_")
    )
