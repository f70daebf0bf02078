"""What a file's path says about its scan: by BIDS entities, by the usual words, or by the user's pattern."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from parcelle.core.errors import ParcelleError, suggest
from parcelle.readers.formats.files import split_suffix
from parcelle.readers.formats.matrices import MATRIX_WORDS, SERIES_WORDS, kind_of, whole_words
from parcelle.readers.records import Hints, ScanIds

FIELDS = ("subject", "visit", "task", "run", "atlas", "site")
_ENTITY = re.compile(
    r"(?<![^_ .])(sub|ses|task|acq|ce|rec|dir|run|echo|atlas|seg|scale|space|res|den|desc|feature|meas|measure"
    r"|stat|reg|filt|hemi|from|to|mode)-([^_ ]+)",
    re.IGNORECASE,
)
_FIELD_OF = {"sub": "subject", "ses": "visit", "task": "task", "run": "run", "atlas": "atlas", "seg": "atlas"}
_RECORDING_ENTITIES = ("acq", "ce", "rec", "dir", "echo")
_PEARSON = re.compile(r"(?<=[_ .-])r(?=$|_(?:mat|corr|fc))")
_OTHER_MEASURE = re.compile(r"partial|covariance|precision|tangent|spearman", re.IGNORECASE)


_FISHER_Z = whole_words(r"fisher_?z|z_?fc|z_?corr|z_?mat(?:rix)?|(?<=[_ .-])(?-i:z)$")
_ATLAS = whole_words(
    r"schaefer_?(?:2018_?)?(?:\d+_?parcels(?:_1?7_?networks)?(?:_order)?|p\d+n1?7)"
    r"|(?:cc|craddock|schaefer|shen|power|dosenbach|gordon|glasser|basc|difumo|brainnetome|seitzman|yeo)_?\d{1,4}"
    r"|aal(?:\d{1,3})?|ho(?:\d{2,3})?|ez|tt|harvard_?oxford|gordon|glasser|brainnetome|msdl|destrieux|desikan"
)
_NUMBERED = {
    "visit": whole_words(r"(?:ses|session|visit)_?(\d+)"),
    "run": whole_words(r"(?:run|rest)_?(\d+)"),
}
_NOT_A_SCAN = whole_words(
    r"confounds?|regressors|nuisance|covariables|motion|movement|outliers|design|events|physio|stim|mixing|xfm"
    r"|participants|phenotyp(?:ic|es?)|demographics?|scans|sessions|subjects|subject_?(?:list|ids)|metadata|dseg"
    r"|labels|coords|coordinates|coverage|reho|alff|qc|linc|quality|readme|license|changes|notes|log|orderkey"
    r"|centerofmass|trinfo|^rp|^fd|^headmotion|^excludesubjects\w*"
)
_GENERIC_FOLDER = whole_words(r"[rt]fMRI_\w+|func|data|results?|outputs?|derivatives|rest|roisignals\w*")


@dataclass(frozen=True)
class Name:
    """All that one path says."""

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
    """The pipeline, if it is one whose folders hold many other files of numbers."""
    stem: str | None = None
    """The file's name without what its pipeline added."""
    number: int | None = None
    """The person's number, from 0, if the pipeline numbers people in place of naming them."""
    several: bool = False
    """The file holds all the people."""

    def scan_ids(self) -> ScanIds:
        """The subject is empty if the path names none."""
        visit, task, run = map(self.fields.get, ("visit", "task", "run"))
        return ScanIds(self.fields.get("subject", ""), None, visit, task, run, self.recording)

    def hints(self, variant: str = "") -> Hints:
        kind = None if self.kind == "other" else self.kind
        return Hints(kind, self.fisher_z, self.time_first, variant, self.number)

    @property
    def recording(self) -> str:
        """What tells the recording from others of its run, such as `dir-AP`."""
        return "_".join(f"{key}-{self.entities[key]}" for key in _RECORDING_ENTITIES if key in self.entities)


def entities_of(stem: str) -> dict[str, str]:
    return {key.lower(): value for key, value in _ENTITY.findall(stem)}


def remainder(text: str) -> str:
    """The text without the words for a kind of file or an atlas."""
    for pattern in (_FISHER_Z, _PEARSON, SERIES_WORDS, MATRIX_WORDS, _ATLAS):
        text = pattern.sub("", text)
    return re.sub(r"([_ .-])[_ .-]+", r"\1", text).strip("_ .-")


def read_name(
    path: PurePosixPath, atlas: str | None, known: Name | None, matrix_kind: str | None = None
) -> Name:
    """Read a path by BIDS entities and the usual words. `known` is what its pipeline's own naming has given."""
    known = known or Name({})
    stem, suffix = split_suffix(path.name)
    stem, folders = stem if known.stem is None else known.stem, path.parts[:-1]
    if matrix_kind:  # The word for a measure that the user declared is no reason to pass over a file.
        stem = _OTHER_MEASURE.sub(lambda word: "" if word[0].lower() in matrix_kind else word[0], stem)
    entities = known.entities | entities_of("_".join([*folders, stem]))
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
    elif "atlas" in fields and re.fullmatch(r"\d+(?:Parcels\w*|dimensions)", entities.get("desc", "")):
        fields["atlas"] += entities["desc"]  # As giga_connectome gave an atlas's size, before `scale`.
    fields = known.fields | fields
    if atlas and (own := whole_words(re.escape(atlas))).search("/".join([*folders[1:], words])):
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
    """The file's name or the nearest folder's that has a digit, once the words for other things are taken out."""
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
