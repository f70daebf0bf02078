"""Put phenotypes from several tables, and from earlier ingests, into one set of columns."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.corpus.columns import find_columns, plain
from parcelle.readers.formats.tables import cell_text, holds_text, text_cells
from parcelle.readers.phenotypes.join import Joined, Table

logger = logging.getLogger(__name__)

# What each of a study's forms says about itself, and not about the person.
_BOOKKEEPING = re.compile(
    r"id|sheet|phase|colprot|source|notes?|comments?|interviewage|ageatvisit|collection(?:id|title)|datasetid"
    r"|.*(?:date2?|stamp|version|sessionlabel|qcerror)|viscode2?|days(?:to|from)visit"
)


def merge_columns(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Index]]:
    """`old` with the values that `new` has for its rows, and for each column the rows whose value changed.

    A column that is text on one side becomes text. It works on whole blocks, as a biobank has 20,000 columns.
    """
    spelling = {name.casefold(): name for name in old if name not in new}
    new = new.rename(columns=lambda name: name if name in old else spelling.pop(name.casefold(), name))
    new = new.reindex(old.index)
    shared = old.columns[old.columns.isin(new.columns)]
    text = holds_text(old[shared]) | holds_text(new[shared])
    parts, changed = [old.drop(columns=shared), new.drop(columns=shared)], dict[str, pd.Index]()
    for names, cells in ((shared[~text], lambda table: table.to_numpy(float)), (shared[text], text_cells)):
        before, after = cells(old[names]), cells(new[names])
        differs = pd.notna(before) & pd.notna(after) & (before != after)
        changed |= {names[at]: old.index[differs[:, at]] for at in np.flatnonzero(differs.any(axis=0))}
        parts.append(pd.DataFrame(np.where(pd.notna(after), after, before), old.index, names, before.dtype))
    return pd.concat(parts, axis=1)[old.columns.union(new.columns, sort=False)], changed


def _comparable(first: pd.Series, second: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Both columns as text, unless both are numbers or both are text already."""
    if is_numeric_dtype(first) == is_numeric_dtype(second):
        return first, second
    first, second = (each.map(cell_text, na_action="ignore").astype(object) for each in (first, second))
    return first, second


def combine_tables(
    listed: pd.DataFrame, tables: Sequence[tuple[Table, Joined]], ids: pd.DataFrame
) -> pd.DataFrame:
    """The phenotypes that the source has `listed`, with those of each table.

    Tables that contradict each other are refused. Where both may be right, the second column gets its table's name.
    """
    phenotypes, by_visit = listed, set[str]()
    any_asked_for = any(table.asked_for for table, _ in tables)
    for table, joined in sorted(tables, key=lambda each: not each[1].by_visit):
        values, spelling = joined.values.copy(), {name.casefold(): name for name in phenotypes}
        disputed = {name.casefold() for name in merge_columns(phenotypes, values)[1]} | (
            set() if joined.by_visit else by_visit
        )
        for column in [name for name in values if name.casefold() in disputed]:
            first, second = phenotypes[spelling[column.casefold()]], values[column]
            differs = second.notna() & pd.Series.ne(*_comparable(first, second))
            if column.casefold() in by_visit and not joined.by_visit and not find_columns([column], "sex"):
                # What a table says of a person in general is no value for one of their visits.
                covered = first.notna().groupby([ids["cohort"], ids["subject"]]).transform("any")
                values[column] = second.mask(covered | (is_numeric_dtype(first) != is_numeric_dtype(second)))
                differs &= values[column].isna()
            elif (differs := differs & first.notna()).any():
                gives_way = any_asked_for and not table.asked_for
                if not (gives_way or _BOOKKEEPING.fullmatch(plain(column)) or _recoded(first, second)):
                    raise ParcelleError(
                        f"{table.name} disagrees with another table on the {column} of "
                        f"{examples(ids.loc[differs, 'subject'].unique())}.",
                        "Correct it, or rename the column.",
                    )
                del values[column]
            if differs.any():
                name = "_".join([column, *re.findall(r"[^\W_]+", Path(table.name).stem)[-3:]])
                while name in phenotypes or name in values:
                    name += "_"
                values[name] = second
                logger.info("The %s in %s is stored as %s, beside another table's.", column, table.name, name)
        phenotypes = merge_columns(phenotypes, values)[0]
        by_visit |= {name.casefold() for name in values if joined.by_visit}
    return phenotypes


def _recoded(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns say one thing in different codes, as F and M do beside 2 and 1."""
    numeric = is_numeric_dtype(first), is_numeric_dtype(second)
    pairs = pd.concat([first, second], axis=1, keys=["a", "b"]).dropna().map(cell_text).map(str.casefold)
    pairs = pairs.drop_duplicates()
    a, b = set(pairs["a"]), set(pairs["b"])
    one_to_one = len(a) == len(b) == len(pairs) > 1
    if all(numeric):
        return one_to_one and a != b and bool(find_columns([str(first.name)], "sex"))
    return bool((pairs["a"] == pairs["b"]).all()) or (a.isdisjoint(b) and (any(numeric) or one_to_one))


def update_stored(stored: pd.DataFrame, new: pd.DataFrame, asked: bool) -> pd.DataFrame:
    """A corpus's index with `new` phenotypes. A stored value changes only if that was `asked` for."""
    index, changed = merge_columns(stored, new)
    for column in dict.fromkeys([*find_columns(changed, "label"), *changed]):
        rows = changed[column]
        people = examples(index.loc[rows, "subject"].unique())
        if not asked:
            was, now = (cell_text(each.at[rows[0], column]) for each in (stored, index))
            raise ParcelleError(
                f"This would change the stored {column} of {people} (the first from {was} to {now}).",
                "If these are other people with the same IDs, name their study with --cohort. To correct "
                "the stored values, add --update-phenotypes.",
            )
        logger.warning("Changed the %s of %s.", column, people)
    return index


def refuse_two_diagnoses(index: pd.DataFrame) -> None:
    """Refuse two diagnoses for a person at one visit. A column named `label` may be a task's, so it may vary by run."""
    for column in find_columns(index, "label"):
        keys = ["cohort", "subject", "acquisition" if plain(column) == "label" else "visit"]
        groups = index.groupby([key for key in keys if key in index], dropna=False)[column]
        if len(clashing := index[groups.transform("nunique") > 1]):
            subject = clashing["subject"].iloc[0]
            values = clashing.loc[clashing["subject"] == subject, column].dropna().unique()
            raise ParcelleError(
                f"{subject} has {column} {' and '.join(map(cell_text, values))} within one visit.",
                "Correct it, tell the visits apart with a visit column, or tell two studies apart with "
                f"--cohort (people affected: {examples(clashing['subject'].unique(), 10)}).",
            )
