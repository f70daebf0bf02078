"""Find the columns that say who is related to whom."""

import re
from collections.abc import Callable, Mapping

import pandas as pd

from parcelle.corpus.columns import answers, plain

_KIN = "family|fam|pedigree|twins?|sibling|sibship|sib|household|mother|father|mom|dad|maternal|paternal|pair"
_ID = "identifier|id|code|key|index|number|num|nr|no|label|name|group|set|unit|cluster"
_NOTHING_ELSE = re.compile(f"(?:rel|bio|biological|{_ID})*(?:{_KIN})(?:{_KIN}|{_ID})*|fid|hhid")
_WITH_ID = re.compile(f".*(?:(?:{_KIN})id(?:entifier)?(?:v?\\d+|bl)?|id(?:{_KIN}))")
_AT_THE_END = re.compile(f".*(?:{_KIN})(?:{_ID})*")
_MEASURE = re.compile(
    "age|birth|born|dob|date|year|income|edu|school|ses|size|count|hist|hx|score|total|order|type|status|iq|bmi"
    "|height|weight|job|occup|^n(?:um|umber|o|r)?(?:of)?sib|^(?:has|is)"
)
_DATE = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(?:[ T].*)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_ANSWERS = {"yes", "no", "y", "n", "true", "false", "mz", "dz"}
_NOBODY = {"0", "-1", "no", "none", "unknown", "single", "singleton"}
_LARGEST_MEAN_SIZE = 4


def find_families(
    scans: pd.DataFrame, read: Callable[[str], pd.Series] | None = None
) -> dict[str, pd.Series]:
    """For each column that names relatives, the family of each scan that has one. `read` decodes a column."""
    cohorts = scans.groupby(["_source", "cohort"]).ngroup()
    found = {}
    for name in (name for name in scans if not name.startswith("_") and may_name_families(name)):
        values = read(name) if read else answers(scans[name]).dropna()
        if parts := [_families_in(name, own, scans["person"]) for _, own in values.groupby(cohorts)]:
            found[name] = pd.concat(parts)
    return found


def family_keys(scans: pd.DataFrame, families: Mapping[str, pd.Series]) -> pd.Series:
    """Each scan's `families` as a tuple of keys, which are the same in any table that gives the same families."""
    families = {name: values for name, values in families.items() if len(values)}
    keys: dict[object, tuple[str, ...]] = dict.fromkeys(scans.index, ())
    for name, values in families.items():
        # Two tables may name their only such column differently. Among several, mother 5 is not father 5.
        column = plain(name) if len(families) > 1 else ""
        for row, value in values.items():
            keys[row] += (f"{column}:{str(value).casefold()}",)
    return pd.Series(list(keys.values()), scans.index, dtype=object)


def families_by_person(scans: pd.DataFrame) -> pd.Series:
    """Each person's `family_keys`. A study has them in a column `_families`, since its recipe may name the columns."""
    keys = scans["_families"] if "_families" in scans else family_keys(scans, find_families(scans))
    own: dict[str, set[str]] = {}
    for person, families in zip(scans["person"], keys, strict=True):
        own.setdefault(person, set()).update(families)
    return pd.Series({person: tuple(sorted(families)) for person, families in own.items()}, dtype=object)


def may_name_families(column: str) -> bool:
    return any(pattern.fullmatch(plain(column)[:60]) for pattern in (_NOTHING_ELSE, _WITH_ID, _AT_THE_END))


def _families_in(column: str, values: pd.Series, people: pd.Series) -> pd.Series:
    """Each scan's family, or nothing at all if the column holds a measurement, a date or an answer."""
    sizes = people.groupby(values).nunique()
    # A code for "has no twin" is told from family 0 by how many people have it.
    nobody = sizes.index.astype(str).str.casefold().isin(_NOBODY)
    if sizes[nobody].sum() > sizes[~nobody].max():
        sizes = sizes[~nobody]
    return values[values.isin(sizes.index)] if len(sizes) and _are_ids(plain(column), sizes) else values[:0]


def _are_ids(name: str, sizes: pd.Series) -> bool:
    """`sizes` has the number of people with each value."""
    codes = sizes.index.astype(str).str.casefold()
    called_id = _WITH_ID.fullmatch(name) is not None
    if codes.isin(_ANSWERS).all() or (len(sizes) <= 2 and sizes.max() > 3):
        return False
    whole_families = name == "family" or re.search("(?:fam|family|pedigree)id", name)
    if sizes.mean() > _LARGEST_MEAN_SIZE and not whole_families:
        return False
    if called_id:
        return True
    if _MEASURE.search(name) or codes.str.fullmatch(r"-?\d*\.\d+").any() or codes.str.fullmatch(_DATE).all():
        return False
    # With a word that we don't know in the name, decide by the values: codes such as F012, or pairs.
    coded = codes.str.fullmatch(r"[a-z]+[-_ ]?\d+").all()
    return bool(_NOTHING_ELSE.fullmatch(name) or coded or sizes[sizes == 2].sum() > 0.6 * sizes.sum())
