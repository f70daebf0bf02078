"""What a file's path says about its scan: BIDS entities, the usual names, or the user's pattern."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from parcelle.core.errors import ParcelleError, suggest

# Of two files that hold one scan, the one whose suffix comes first is read.
SUFFIXES = {
    **dict.fromkeys((".ptseries.nii", ".pconn.nii"), "cifti"),
    ".mat": "matlab",
    **dict.fromkeys((".tsv", ".csv", ".1d", ".txt"), "text"),
    ".netts": "netts",
    ".netcc": "netcc",
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
}
FIELDS = ("subject", "visit", "task", "run", "atlas", "site")


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


_ENTITY = re.compile(
    r"(?<![^_ .])(sub|ses|task|acq|ce|rec|dir|run|echo|atlas|seg|scale|space|res|den|desc|feature|meas|measure"
    r"|stat|reg|filt|hemi|from|to|mode)-([^_ ]+)",
    re.IGNORECASE,
)
_FIELD_OF = {"sub": "subject", "ses": "visit", "task": "task", "run": "run", "atlas": "atlas", "seg": "atlas"}
_RECORDING_ENTITIES = ("acq", "ce", "rec", "dir", "echo")
_SERIES = _words(r"(?:features_)?time[ _-]?(?:series|courses?)|roi_?signals?|ptseries|series|ts|tcs?|rois")
_MATRIX = _words(
    r"relmat|pconn|roicorrelation|conmat|correlations?|corr_?mat|corr|connectivity|connectomes?|matri(?:x|ces)|z?fc"
    r"|zcorr|zmat(?:rix)?"
)
_FISHER_Z = _words(r"fisher_?z|z_?fc|z_?corr|z_?mat(?:rix)?|(?<=[_ .-])(?-i:z)$")
_PEARSON = re.compile(r"(?<=[_ .-])r(?=$|_(?:mat|corr|fc))")
_ATLAS = _words(
    r"(?:cc|craddock|schaefer|shen|power|dosenbach|gordon|glasser|basc|difumo|brainnetome|seitzman|yeo)_?\d{1,4}"
    r"|aal(?:\d{1,3})?|ho(?:\d{2,3})?|ez|tt|harvard_?oxford|gordon|glasser|brainnetome|msdl|destrieux|desikan"
)
_NUMBERED = {"visit": _words(r"(?:ses|session|visit)_?(\d+)"), "run": _words(r"(?:run|rest)_?(\d+)")}
_NOT_A_SCAN = _words(
    r"confounds?|regressors|nuisance|covariables|motion|movement|outliers|design|events|physio|stim|mixing|xfm"
    r"|participants|phenotyp(?:ic|es?)|demographics?|scans|sessions|subjects|subject_?(?:list|ids)|metadata|dseg"
    r"|labels|coords|coordinates|coverage|reho|alff|qc|linc|quality|readme|license|changes|notes|log|orderkey"
    r"|centerofmass|trinfo|^rp|^fd|^headmotion|^excludesubjects\w*"
)
_OTHER_MEASURE = re.compile(r"partial|covariance|precision|tangent|spearman", re.IGNORECASE)
_GENERIC_FOLDER = _words(r"func|data|results?|outputs?|derivatives|rest|roisignals\w*")


@dataclass(frozen=True)
class Name:
    fields: dict[str, str]
    """Those of `FIELDS` that the path gives."""
    entities: dict[str, str] = field(default_factory=dict)
    kind: str | None = None
    """`series`, `matrix`, `other` for a file that is known to be no scan, or None."""
    fisher_z: bool | None = None
    """None unless the name says whether a matrix is z or r."""
    time_first: bool = False
    """The pipeline that writes such names always writes time × region."""
    pipeline: str | None = None
    """Set for one whose folders hold many other files of numbers."""
    stem: str | None = None
    """The file's name without what its pipeline added."""
    place: int | None = None
    """From 0, where the pipeline numbers people in place of their IDs."""
    several: bool = False
    """The file holds all the people."""

    @property
    def recording(self) -> str:
        """What tells the recording from others of its run, such as `dir-AP`."""
        return "_".join(f"{key}-{self.entities[key]}" for key in _RECORDING_ENTITIES if key in self.entities)


def split_suffix(name: str) -> tuple[str, str]:
    suffix = next((each for each in SUFFIXES if name.lower().endswith(each)), PurePosixPath(name).suffix)
    return name[: len(name) - len(suffix)], suffix


def entities_of(stem: str) -> dict[str, str]:
    return {key.lower(): value for key, value in _ENTITY.findall(stem)}


def kind_of(words: str) -> str | None:
    """Of `rois_correlation` and `connectivity_timeseries`, the last word counts."""
    found = [
        (m.start(), kind) for kind, p in (("series", _SERIES), ("matrix", _MATRIX)) for m in p.finditer(words)
    ]
    return max(found)[1] if found else None


def remainder(text: str) -> str:
    """The text without the words for a kind of file or an atlas."""
    for pattern in (_FISHER_Z, _PEARSON, _SERIES, _MATRIX, _ATLAS):
        text = pattern.sub("", text)
    return re.sub(r"([_ .-])[_ .-]+", r"\1", text).strip("_ .-")


def read_name(path: PurePosixPath, atlas: str | None, known: Name | None) -> Name:
    """Complete what is `known` from a pipeline's own way of naming, by BIDS entities and the usual words."""
    known = known or Name({})
    stem, suffix = split_suffix(path.name)
    stem, folders = stem if known.stem is None else known.stem, path.parts[:-1]
    entities = entities_of("_".join([*folders, stem]))
    words = _ENTITY.sub("", stem)
    kind = known.kind or kind_of(words + suffix)
    described = " ".join(entities_of(stem).get(key, "") for key in ("desc", "meas", "measure", "stat"))
    if kind == "other" or _is_no_scan(words, described, kind):
        return Name({}, entities, "other")

    fields = {_FIELD_OF[key]: value for key, value in entities.items() if key in _FIELD_OF}
    if "subject" in fields:
        fields["subject"] = f"sub-{fields['subject']}"
    if "atlas" in fields and "scale" in entities:
        fields["atlas"] += entities["scale"]
    fields = known.fields | fields
    if atlas and (own := _words(re.escape(atlas))).search("/".join([*folders[1:], words])):
        fields.setdefault("atlas", atlas)
        words = own.sub("", words)
    for part in (words, *reversed(folders)):
        if found := _ATLAS.search(part):
            fields.setdefault("atlas", found[0].lower().replace("_", ""))
    for part in (words, *reversed(folders[1:])):
        for key, pattern in _NUMBERED.items():
            if found := pattern.search(part):
                fields.setdefault(key, found[1])
    if subject := fields.get("subject") or _guess_subject(words, folders[1:]):
        fields["subject"] = subject
    time_first = known.time_first or suffix == ".1d" or not entities.keys().isdisjoint({"feature", "seg"})
    declared = any(_FISHER_Z.search(each) for each in (words, f" {described.strip()}"))
    declared = declared or _FISHER_Z.fullmatch(f"_{path.parent.name.lower()}", 1) is not None
    fisher_z = (declared or None) if known.fisher_z is None else known.fisher_z
    return replace(
        known, fields=fields, entities=entities, kind=kind, fisher_z=fisher_z, time_first=time_first
    )


def _is_no_scan(words: str, described: str, kind: str | None) -> bool:
    if _NOT_A_SCAN.search(described) and not (kind == "matrix" or _ATLAS.search(words)):
        return any(_NOT_A_SCAN.fullmatch(word) for word in described.split())
    return bool(
        _NOT_A_SCAN.search(words) or (kind != "series" and _OTHER_MEASURE.search(f"{words} {described}"))
    )


def _guess_subject(words: str, folders: tuple[str, ...]) -> str | None:
    """The nearest name with a digit in it, once every word that means something else is gone."""
    names = []
    for part in (
        words,
        *(_ENTITY.sub("", each) for each in reversed(folders) if not _GENERIC_FOLDER.fullmatch(each)),
    ):
        for pattern in _NUMBERED.values():
            part = pattern.sub("", part)
        names.append(remainder(part))
    return next((name for name in names if re.search(r"\d", name)), None) or next(filter(None, names), None)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """`{site}/{subject}_*.csv` as an expression for the end of a path. Neither `*` nor a field crosses a `/`."""
    expression, seen = "", set()
    for at, part in enumerate(re.split(r"\{([^{}]*)\}", pattern.removeprefix("./"))):
        if at % 2 == 0:
            expression += "[^/]*".join(map(re.escape, re.split(r"\*+", part)))
        elif part not in FIELDS:
            raise ParcelleError(f"--pattern has no field {{{part}}}.", suggest(part, FIELDS))
        else:
            expression += f"(?P={part})" if part in seen else f"(?P<{part}>[^/]+?)"
            seen.add(part)
    if "subject" not in seen:
        raise ParcelleError("--pattern needs {subject}, as in '{site}/{subject}_run{run}.csv'.")
    return re.compile(f"(?:^|/){expression}$")
