"""The corpus's index: a row of IDs and phenotypes for each scan, old and new."""

import logging
from collections.abc import Sequence

import pandas as pd

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.wording import counted, examples
from parcelle.corpus.columns import find_column, find_columns
from parcelle.corpus.store import ID_COLUMNS
from parcelle.readers.entries import Entry
from parcelle.readers.identifiers import subject_columns
from parcelle.readers.merging import combine, merge, refuse_two_diagnoses, update
from parcelle.readers.phenotypes import GAP, KEYS, Joined, Table, join
from parcelle.readers.tables import cell_text

logger = logging.getLogger(__name__)

_IDS = ("cohort", "subject", *KEYS, "acquisition")
_STORED = ("volumes", "tr", "dead_regions", "_digest", "_shard", "_row")


def describe(
    entries: Sequence[Entry], before: pd.DataFrame | None, tables: Sequence[Table], replace: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """IDs and phenotypes for each entry, and the phenotypes that the tables have for the scans of `before`.

    Only with `replace` may these differ from the stored ones.
    """
    ids = pd.DataFrame(
        [[getattr(entry, name) for name in _IDS] for entry in entries], columns=_IDS, dtype=object
    )
    listed = pd.DataFrame([entry.phenotypes for entry in entries], index=ids.index)
    refuse_two_diagnoses(ids.join(listed))
    # The cohort's earlier scans take part, so that a new 01 never gets the row of an earlier 1.
    earlier = None if before is None else before[before["cohort"].isin(ids["cohort"])].reindex(columns=_IDS)
    everyone = ids if earlier is None else pd.concat([ids, earlier.astype(object)], ignore_index=True)
    joined = [(table, each) for table in tables if (each := _join(everyone, len(ids), table))]
    if any(table.window is not None for table in tables) and not any(
        GAP in each.values for _, each in joined
    ):
        raise ParcelleError(
            "--nearest-visit needs scans whose visit is a day, such as ses-d0129 or ses-20110602, and a table with "
            "days_to_visit, or with dates such as 2011-06-02 in visit_date or EXAMDATE."
        )
    phenotypes = combine(_with_earlier(listed, everyone), joined, everyone)
    # A sidecar only fills in: it replaces neither a table's value nor a stored one.
    stored = (
        set()
        if before is None or earlier is None
        else set(zip(earlier["acquisition"], before["atlas"][earlier.index], strict=True))
    )
    for fact in ("motion", "pipeline"):
        known = pd.Series(
            [
                None if (entry.acquisition, entry.atlas) in stored else entry.sidecar.get(fact)
                for entry in entries
            ]
        )
        if known.notna().any() and find_column(phenotypes, fact) is None:
            phenotypes[fact] = known.infer_objects()
    updates = None if earlier is None else phenotypes.iloc[len(ids) :].set_axis(earlier.index)
    if before is not None and updates is not None and len(updates):
        if not replace:
            update(before, updates, asked=False)  # Now, and not after every scan has been read.
        _note_known_people(ids, everyone[len(ids) :])
    return ids.join(phenotypes), updates


def _with_earlier(listed: pd.DataFrame, everyone: pd.DataFrame) -> pd.DataFrame:
    """What a scans table says of who someone is also holds for their stored scans, on any atlas."""
    phenotypes, is_new = listed.reindex(everyone.index), everyone.index < len(listed)
    for role in ("label", "age", "site", "sex"):
        keys = [everyone["cohort"], everyone["subject" if role == "sex" else "acquisition"]]
        for name in find_columns(listed, role):
            phenotypes[name] = phenotypes[name].where(
                is_new, phenotypes[name].groupby(keys).transform("first")
            )
    return phenotypes


def _note_known_people(new: pd.DataFrame, earlier: pd.DataFrame) -> None:
    others = new[~new["acquisition"].isin(earlier["acquisition"])]
    if len(people := others.merge(earlier, on=["cohort", "subject"])["subject"].unique()):
        logger.info(
            "The corpus has other scans of %s (%s). People of another study need their own --cohort.",
            counted(len(people), "of these people", "of these people"),
            examples(people),
        )


def _join(everyone: pd.DataFrame, new: int, table: Table) -> Joined | None:
    with concerning(table.name):
        joined = join(everyone, table.cells, table.id_column, table.window)
    if joined is None:
        columns = subject_columns(table.cells, table.id_column)
        theirs = examples(table.cells[columns[0]].dropna().unique()) if columns else ""
        _complain(
            f"{table.name} has none of the scans' subjects ({examples(everyone['subject'].unique())}) "
            f"among its IDs ({theirs or 'none'}). Name the column of IDs with --id-column, "
            "or say where a path has the subject with --pattern.",
            table.required,
        )
        return None
    if GAP in joined.values and len(gaps := joined.values[GAP][:new].dropna().abs()):
        logger.info(
            "%s: %s of %s have a visit within %s days. The gaps, stored as %s, have median %g and maximum %g.",
            *(table.name, len(gaps), counted(new, "scan"), table.window, GAP, gaps.median(), gaps.max()),
        )
    if len(without := everyone[:new][~joined.found[:new]]):
        names, visits = without["subject"], ""
        if column := joined.visit_column:
            names = names + without["visit"].map(" at visit {}".format, na_action="ignore").fillna("")
            visits = f" Its {column} has {examples(table.cells[column].dropna().unique(), 6)}."
        cure = (
            "Widen --nearest-visit." if GAP in joined.values else "Write the visits as the scans have them."
        )
        _complain(
            f"{table.name} has no row for scans of {counted(without['subject'].nunique(), 'person', 'people')}: "
            f"{examples(names.unique())}.{visits}"
            + f" {cure}"
            * (joined.by_visit and not joined.found.any()),
            table.required and joined.by_visit and not joined.found.any(),
        )
    return joined


def _complain(message: str, fatal: bool) -> None:
    if fatal:
        raise ParcelleError(message)
    logger.warning(message)


def extend(
    before: pd.DataFrame | None,
    updates: pd.DataFrame | None,
    described: pd.DataFrame,
    scans: pd.DataFrame,
    replace: bool = False,
) -> pd.DataFrame:
    """The index with the `scans` of an intake. Only with `replace` may a stored phenotype change."""
    scans = scans.sort_values("_entry", kind="stable", ignore_index=True)
    own = (
        described.drop(columns=["acquisition", "tr"], errors="ignore")
        .iloc[scans["_entry"]]
        .reset_index(drop=True)
    )
    own = merge(own, scans[["block", "trial_type"]].dropna(axis=1, how="all").infer_objects())[0]
    phenotypes = own.drop(columns=[name for name in _IDS if name in own])
    is_new = scans["_shard"].notna() if "_shard" in scans else pd.Series(False, scans.index)
    added = scans.reindex(columns=["scan", "acquisition", "atlas", *_STORED]).join(
        own[["cohort", "subject", *KEYS]]
    )[is_new]
    index = pd.concat([each for each in (before, added) if each is not None and len(each)], ignore_index=True)
    rows = pd.Index(index["scan"]).get_indexer(scans["scan"]) if index["scan"].is_unique else None
    if rows is None:
        name = index["scan"][index["scan"].duplicated()].iloc[0]
        raise ParcelleError(
            f"Two scans would both be named {name}.", "Give them other subjects, visits or runs."
        )
    phenotypes = phenotypes.set_axis(rows)
    for news in (updates, phenotypes[~phenotypes.index.duplicated()]):
        if news is not None:
            index = update(index, news, replace)
    refuse_two_diagnoses(index)
    return _tidy(index)


def _tidy(index: pd.DataFrame) -> pd.DataFrame:
    """One order of columns and one type for each, however the scans arrived."""
    first = [*ID_COLUMNS, *(key for key in KEYS if index.get(key, pd.Series()).notna().any())]
    columns = {}
    for name in [*first, *(name for name in index if name not in (*first, *KEYS, *_STORED)), *_STORED]:
        values = index[name].infer_objects()
        if name in first or (not pd.api.types.is_numeric_dtype(values) and values.notna().any()):
            columns[name] = (
                values.map(cell_text, na_action="ignore").astype(object).where(values.notna(), None)
            )
        else:
            values = values.astype(float)
            whole = name not in ("volumes", "tr") and ((values % 1 == 0) & (values.abs() < 2**53)).all()
            columns[name] = values.astype(int) if whole else values
    return pd.DataFrame(columns).infer_objects()
