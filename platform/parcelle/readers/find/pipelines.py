"""How particular pipelines name their files, and which of those files repeat others."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from parcelle.readers.find.names import Name, entities_of, read_name
from parcelle.readers.formats.files import split_suffix

_ABIDE = re.compile(r"(?:.+_)?(?P<subject>\d{5,7})_rois_(?P<atlas>[a-z0-9]+)", re.IGNORECASE)
_ADHD200 = re.compile(r"sf?nwmrda(?P<subject>\d+)_")
_AFNI_KINDS = {".netcc": "matrix", ".netts": "series"}
_CONN = re.compile(r"(results)?ROI_(?:(Subject(\d+))_)?(?:(Condition\d+)|Session(\d+))")
_DPABI = re.compile(r"ROI(?:Signals|Correlation)_(?:FisherZ_)?(.+)", re.IGNORECASE)
_DPABI_VISIT = re.compile(r"S(\d+)_(?:Results|FunImg)\w*")
_FSL = re.compile(r"dr_stage1_(subject(\d{5}))")
_GRETNA_FOLDER = re.compile(r"Gretna(?:TimeCourse|SFCMatrix([RZ])|(DFC))")
_GRETNA_PREFIXED = re.compile(r"([rz])(\D.*\d.*|\d{4,})")
_HCP_TASKS = (
    "REST|WM|MOTOR|LANGUAGE|SOCIAL|RELATIONAL|EMOTION|GAMBLING|MOVIE|CARIT|FACENAME|VISMOTOR|GUESSING"
)
_HCP_RUN = re.compile(
    r"(?<![a-z0-9])(?:(?:[rt]fMRI_|(?=REST\d?_(?:LR|RL|AP|PA)(?![a-z0-9])))"
    rf"(?P<task>{_HCP_TASKS})(?P<run>\d)?(?:_7T)?"
    r"(?:_(?P<dir>LR|RL|AP|PA))?|(?<=\d_)(?P<bare>(?-i:LR|RL)))(?![a-z0-9])",
    re.IGNORECASE,
)
_HCP_LIFESPAN = re.compile(r"(.+)_(V\d+)_MR")


def name_of(path: PurePosixPath, atlas: str | None = None, matrix_kind: str | None = None) -> Name:
    """Read a path that starts at the source folder's own name. `atlas` is a name to know besides the usual."""
    stem = split_suffix(path.name)[0]
    known = (pipeline(stem, path) for pipeline in (_abide, _afni, _conn, _dpabi, _fsl, _gretna, _hcp))
    return read_name(path, atlas, next(filter(None, known), None), matrix_kind)


def _abide(stem: str, path: PurePosixPath) -> Name | None:
    """The Preprocessed Connectomes Project's series for ABIDE and ADHD-200."""
    found = _ABIDE.fullmatch(stem) or _ADHD200.match(stem)
    return Name(found.groupdict(), time_first=True) if found else None


def _afni(stem: str, path: PurePosixPath) -> Name | None:
    """3dNetCorr: matrices in `PREFIX_000.netcc`, and series in `PREFIX_000.netts`."""
    if (kind := _AFNI_KINDS.get(path.suffix.lower())) is None:
        return None
    if path.parent.name.endswith("_INDIV"):  # One region in each file.
        return Name({}, kind="other")
    return Name({}, kind=kind, pipeline="AFNI", stem=re.sub(r"_\d{3}$", "", stem))


def _conn(stem: str, path: PurePosixPath) -> Name | None:
    """CONN: series in `ROI_Subject001_Condition001.mat`, and Fisher z in `resultsROI_*.mat`."""
    if not (found := _CONN.fullmatch(stem)):
        return None
    results, subject, number, condition, session = found.groups()
    fields = {"subject": subject, "task": condition != "Condition000" and condition, "run": session}
    return Name(
        {key: value for key, value in fields.items() if value},
        kind="matrix" if results else "series",
        fisher_z=True,
        pipeline="CONN",
        stem="",
        number=int(number) - 1 if number else None,
        several=not subject,
    )


def _dpabi(stem: str, path: PurePosixPath) -> Name | None:
    """DPABI and DPARSF: `[S2_]Results/ROISignals_*/ROI{Signals,Correlation}_[FisherZ_]ID`."""
    if not (found := _DPABI.fullmatch(stem)):
        return None
    visit = [("visit", each[1]) for folder in path.parts[1:-1] if (each := _DPABI_VISIT.fullmatch(folder))]
    return Name(dict([("subject", found[1]), *visit]), time_first=True)


def _fsl(stem: str, path: PurePosixPath) -> Name | None:
    """FSL's dual regression: `dr_stage1_subject00000.txt`, numbered from 0 in the order of its inputs."""
    if not (found := _FSL.fullmatch(stem)):
        return None
    return Name({"subject": found[1]}, kind="series", time_first=True, pipeline="FSL", number=int(found[2]))


def _gretna(stem: str, path: PurePosixPath) -> Name | None:
    """GRETNA: `GretnaTimeCourse/ID.txt`, `GretnaSFCMatrixR/rID.txt` and `GretnaSFCMatrixZ/zID.txt`."""
    if not (found := _GRETNA_FOLDER.search(path.parent.name)):
        return None
    if found[2] or stem == "NodalIndex":
        return Name({}, kind="other")
    if not found[1]:
        return Name({}, kind="series", time_first=True, pipeline="GRETNA")
    stem = stem.removeprefix(found[1].lower())
    return Name({}, kind="matrix", fisher_z=found[1] == "Z", pipeline="GRETNA", stem=stem)


def _hcp(stem: str, path: PurePosixPath) -> Name | None:
    """HCP: `ID_rfMRI_REST1_LR`, or its own tree, `ID/MNINonLinear/Results/rfMRI_REST1_LR/`."""
    folders = path.parts[:-1]
    in_name = _HCP_RUN.search(stem)
    if "sub" in entities_of(stem) or not (found := in_name or _HCP_RUN.fullmatch(path.parent.name)):
        return None
    fields = {key: found[key] for key in ("task", "run") if found[key]}
    entities = {"dir": way.upper()} if (way := found["dir"] or found["bare"]) else {}
    if "MNINonLinear" not in folders[1:]:
        # What is left of the name is read as any other, so the subject may stand anywhere in it, or in a folder.
        rest = re.sub(r"_Atlas_(?:MSMAll|hp\d+)(?:_(?:hp\d+|clean))*", "", _HCP_RUN.sub("", stem))
        return Name(fields, entities, stem=rest)
    subject = folders[folders.index("MNINonLinear", 1) - 1]
    if lifespan := _HCP_LIFESPAN.fullmatch(subject):
        subject, fields["visit"] = lifespan.groups()
    return Name(fields | {"subject": subject}, entities, pipeline="HCP")


def without_gretna_prefixes(names: Mapping[Path, Name]) -> dict[Path, Name]:
    """Give one subject to ID, rID and zID, where two of them lie together outside GRETNA's folders."""
    subjects, joined = {name.fields.get("subject") for name in names.values()}, dict(names)
    for file, name in names.items():
        found = _GRETNA_PREFIXED.fullmatch(name.fields.get("subject", ""))
        if found and len(subjects & {found[2], f"r{found[2]}", f"z{found[2]}"}) > 1:
            joined[file] = replace(name, fields=name.fields | {"subject": found[2]}, fisher_z=found[1] == "z")
    return joined


def conn_repeats(names: Mapping[Path, Name]) -> set[Path]:
    """CONN's files whose data are also in a better file.

    The best is one person's single condition. Next come all their conditions together (Condition000), and then
    their sessions, which are not denoised. A group's file counts only if nobody has their own.
    """
    own = {file: name.fields for file, name in names.items() if name.pipeline == "CONN" and not name.several}
    rank = {file: 0 if "task" in fields else 2 if "run" in fields else 1 for file, fields in own.items()}
    best = {own[file]["subject"]: rank[file] for file in sorted(own, key=rank.__getitem__, reverse=True)}
    singly = {fields.get("task") for fields in own.values()}
    groups = {file for file, name in names.items() if name.several and name.fields.get("task") in singly}
    return groups | {file for file, fields in own.items() if rank[file] > best[fields["subject"]]}


def xcpd_repeats(names: Mapping[Path, Name]) -> set[Path]:
    """XCP-D's series and matrices of several runs joined, where each run is there by itself too."""
    sessions = defaultdict(list)
    for file, name in names.items():
        sessions[file.parent, *map(name.entities.get, ("sub", "ses", "task", "acq", "seg", "atlas"))].append(
            file
        )
    joined = set()
    for files in sessions.values():
        if any(names[file].entities.keys() & {"stat", "measure"} for file in files):
            runs = {
                file: {each for each in names[file].entities.items() if each[0] in ("run", "dir")}
                for file in files
            }
            joined |= {file for file in files if any(runs[file] < other for other in runs.values())}
    return joined
