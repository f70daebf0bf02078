"""Pair the IDs of people and visits in file names with a table's spelling of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.corpus.columns import find_columns, plain

_STUDY_SPELLINGS = (
    (r"^adni(?=\d{3}s\d)", ""),  # ADNI in BIDS: sub-ADNI002S0413 and ses-M000.
    (r"^bl$", "m0"),
    (r"^ndarinv", ""),  # ABCD from release 6: sub-003RTV85, ses-00A and ses-02A.
    (r"^baselineyear1arm1$", "0a"),
    (r"^(\d+)yearfollowupyarm1$", r"\1a"),
    (r"^(ndar\w+?),?assessment$", r"\1"),  # HBN's Identifiers.
)


def _bare(name: str) -> str:
    """The ID in lower case, without its BIDS prefix or a spreadsheet's `.0`."""
    return re.sub(r"^(?:(?:sub|ses|task|run)-|sub_?(?=\d))|(?<=\d)\.0$", "", name.casefold())


def _unpunctuated(name: str) -> str:
    """BIDS allows no punctuation in a label. Between digits it stays, or 1-12 would be 11-2."""
    return re.sub(r"(?<=[^\W\d_])[\W_]+|[\W_]+(?=[^\W\d_])", "", _bare(name))


def _unpadded(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", name)


def without_padding(name: str) -> str:
    """The ID without its prefix and leading zeros: `sub-0090003` is `90003`."""
    return _unpadded(_bare(name))


def _as_studies_do(name: str) -> str:
    """One form for the spellings that ADNI, ABCD and HBN use in file names and in tables."""
    name = _unpunctuated(name)
    for pattern, replacement in _STUDY_SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return _unpadded(name)


def _roster_number(name: str) -> str:
    """ADNI's RID is the end of its PTID."""
    return re.sub(r"^\d{1,3}s(?=\d+$)", "", _as_studies_do(name))


# From strict to loose. An ID is matched by the first spelling that finds it.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    _bare,
    without_padding,
    _unpunctuated,
    _as_studies_do,
)


def match_ids(ours: Iterable[str], theirs: Iterable[str], column: str = "") -> dict[str, str]:
    """For each of our IDs, the table's spelling of it. `sub-0010042` finds `10042`; `01` and `1` stay two."""
    left, right, found = set(ours), set(theirs), {}
    for spell in (*_SPELLINGS, *[_roster_number] * (plain(column) in ("rid", "ptid"))):
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((left, right) if left else ()):
            for name in sorted(names):
                groups[spell(name)][side].append(name)
        for mine, yours in groups.values():
            if mine and yours:
                if len(mine) + len(yours) > 2:
                    raise ParcelleError(
                        f"Its {' and '.join(yours)} can't be paired with the scans' {' and '.join(mine)}.",
                        "Write these IDs as the scans have them.",
                    )
                found[mine[0]] = yours[0]
        left, right = left - found.keys(), right - set(found.values())
    return found


def in_one_spelling(ours: pd.Series, theirs: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The scans' and the table's visits, tasks or runs, spelled alike.

    Unlike a person, a visit may be `bl` in one row and `BL` in the next.
    """
    mine, yours = (
        each.map({name: _as_studies_do(name) for name in each.dropna().unique()}) for each in (ours, theirs)
    )
    if mine.nunique() == ours.nunique():
        return mine, yours
    return ours.map(match_ids(ours.dropna(), theirs.dropna())), theirs


def subject_columns(table: pd.DataFrame, id_column: str | None) -> list[str]:
    """The columns that may name people. Beside a better name, an `ID` of plain numbers is a record number."""
    columns = find_columns(table, id_column or "subject")
    records = [
        name
        for name in columns[1:]
        if plain(name) == "id" and table[name].dropna().str.fullmatch(r"\d+(?:\.0)?").mean() > 0.5
    ]
    return [name for name in columns if name not in records]
