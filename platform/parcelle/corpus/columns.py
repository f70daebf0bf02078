"""The columns of a table of scans: their usual names, and how their values are compared."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# The likeliest name is first.
USUAL_NAMES = {
    "path": ("path", "file", "filename", "filepath"),
    "subject": (
        *("subject", "participant_id", "subject_id", "sub_id", "subj_id", "participant", "subj", "sub"),
        *("src_subject_id", "subjectkey", "scandir_id", "ptid", "rid", "oasisid", "patient_id", "patno"),
        *("eid", "f.eid", "participant.eid", "identifiers", "id"),
    ),
    "visit": (
        *("visit", "session", "session_id", "visit_id", "ses", "viscode2", "viscode", "timepoint"),
        *("eventname", "event_id", "redcap_event_name", "wave"),
    ),
    "day": (
        *("days_to_visit", "oasis_session_label", "adrc_adrcclinicaldata_id"),
        *("examdate", "visdate", "visit_date", "interview_date", "date"),
    ),
    "site": ("site", "site_id", "site_name", "centre", "center"),
    "label": ("diagnosis", "dx", "dx_group", "label", "group", "research_group"),
    "age": ("age", "age_at_scan", "age_years"),
    "sex": ("sex", "gender", "m/f"),
    "motion": ("motion", "mean_fd", "func_mean_fd", "fd_mean"),
}

# Any other name counts if it is made of a role's word and of words that leave its meaning alone. So
# `Current Age` is an age, and `age_at_onset` and `mother_age` are not.
_WHOSE = "subject|participant|patient|child|pt|basic|demos?|demographics?|abgstc|abgdyn|design|cohort|study"
_WHEN = "at|of|current|scan|scanning|mri|fmri|imaging|visit|session|interview|exam|assessment"
_WORDS = {
    "visit": ("visit|session|timepoint|wave", "study|mri|imaging|id|code|name|label|number|num|no|nr"),
    "site": (
        "site|cent(?:re|er)|scanlocation",
        f"{_WHOSE}|{_WHEN}|track|acquisition|id|idl|name|code|number|no",
    ),
    "scanner": (
        "scanners?|hospital|clinic|institution|institute|facility|lab|laboratory|manufacturers?|vendor|magnet|machine|"
        "device|station|fieldstrength|tesla|coil|softwareversions?|protocol|batch|pipeline|space",
        f"{_WHOSE}|{_WHEN}|mr|acquisition|recruit(?:ing|ment)|magnetic|head|receive|upgrade|info|"
        "id|name|code|number|no|serial|model|make|type|brand|version",
    ),
    "age": ("age", f"{_WHOSE}|{_WHEN}|baseline|bl|entry|enroll?ment|time|in|years?|yrs?|y$|months?|mos?$"),
    "sex": ("sex|gender", f"{_WHOSE}|at|birth|assigned|biological|reported|self|code|mf$|fm$|v2$"),
    "motion": (
        "motion|fd|framewisedisplacement|relativerms",
        "mean|average|avg|head|func|rest|rsfmri|fmri|movement|power|jenkinson|mm$",
    ),
}
_PATTERNS = {role: re.compile(f"(?:{rest})*(?:{word})(?:{rest})*") for role, (word, rest) in _WORDS.items()}
_LONGEST_NAME = 60

NO_ANSWER = ("", "n/a", "na", "nan", "-999", "-9999", "Do not know", "Prefer not to answer")
"""What tables usually hold in place of a value."""


@lru_cache(maxsize=2**16)  # A biobank's table has 20,000 columns, and is searched for many roles.
def plain(name: str) -> str:
    """A name without its capitals, spaces and punctuation: `Subject ID` and `subject_id` are one."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def spelled(value: Any) -> str:
    """A value as text, so that 1, 1.0 and " 1" are one code."""
    text = str(value).strip()
    with suppress(ValueError):
        if "." in text and float(text).is_integer():
            return str(int(float(text)))
    return text


def answers(column: "pd.Series") -> "pd.Series":
    """A column's values as text in one letter case, with NaN where there is no answer."""
    unanswered = {each.casefold() for each in NO_ANSWER}

    def answer(value: Any) -> str | float:
        return math.nan if (text := spelled(value).casefold()) in unanswered else text

    return converted(column, answer)


def converted(column: "pd.Series", convert: Callable[[Any], Any]) -> "pd.Series":
    """A column of objects, with `convert` called once for each distinct value. Missing ones stay."""
    return column.astype(object).map(lru_cache(None, typed=True)(convert), na_action="ignore").astype(object)


def find_columns(columns: Iterable[str], role: str) -> list[str]:
    """The columns that have one of the role's usual names, or else the role's own, likeliest first."""
    plainly = {column: plain(column) for column in columns}
    names = dict.fromkeys(map(plain, USUAL_NAMES.get(role, (role,))))
    usual = [column for column, name in plainly.items() if name in names]
    found = [column for name in names for column in usual if plainly[column] == name]
    if pattern := _PATTERNS.get(role):
        others = [c for c, name in plainly.items() if len(name) <= _LONGEST_NAME and pattern.fullmatch(name)]
        # An age on entering the study is the last resort.
        found += sorted(
            others, key=lambda column: bool(re.search("baseline|bl|entry|enrol", plainly[column]))
        )
    return list(dict.fromkeys(found))


def find_column(columns: Iterable[str], role: str) -> str | None:
    return next(iter(find_columns(columns, role)), None)


def first_given(scans: "pd.DataFrame", role: str, read: "Callable[[pd.Series], pd.Series]") -> "pd.Series":
    """Each scan's value in the likeliest of the role's columns in which `read` finds one, or NaN.

    Cohorts in one corpus may each have their own name for a role.
    """
    columns = scans.reindex(columns=find_columns(scans, role) or [role])
    given = (read(columns[name]) for name in columns)
    return reduce(lambda values, more: values.where(values.notna(), more), given)


def in_months(age: str) -> bool:
    """Whether a column of ages counts months, as the NIMH Data Archive's `interview_age` does."""
    return re.search("month|mos?$|^interviewage$", plain(age)) is not None


def people_of(scans: "pd.DataFrame") -> "pd.Series":
    """Each scan's person, as COHORT/SUBJECT, since two cohorts may use the same subject IDs.

    They are Python's strings, among which `isin` finds thousands fifty times as fast as among Arrow's.
    """
    return (scans["cohort"] + "/" + scans["subject"]).astype(object)


def sites_of(scans: "pd.DataFrame") -> "pd.DataFrame":
    """The cohort and any columns of sites. Scans that agree in all of them share a scanner and a pipeline."""
    return scans[["cohort", *find_columns(scans, "site")]].astype(str).fillna("")


def matrix_kinds(scans: "pd.DataFrame") -> "pd.Series":
    """What each scan's matrix holds: `pearson`, unless the user declared another kind."""
    return scans.reindex(columns=["matrix_kind"])["matrix_kind"].astype(object).fillna("pearson")
