"""The IDs and phenotypes of the scans that were found, and the changes that the tables make to stored ones."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.wording import counted, examples
from parcelle.corpus.columns import find_column, find_columns
from parcelle.readers.formats.tables import in_blocks
from parcelle.readers.phenotypes.identifiers import subject_columns
from parcelle.readers.phenotypes.join import GAP, KEYS, Joined, Table, join_table
from parcelle.readers.phenotypes.merge import combine_tables, refuse_two_diagnoses, update_stored
from parcelle.readers.records import FoundScan

logger = logging.getLogger(__name__)

ID_KEYS = ("cohort", "subject", *KEYS, "acquisition")


@dataclass(frozen=True)
class Described:
    new: pd.DataFrame
    """A row of IDs and phenotypes for each scan that was found."""
    stored: pd.DataFrame | None
    """The phenotypes that the tables have for the corpus's scans, by their row in its index."""

    @property
    def repetition_times(self) -> dict[int, float]:
        """Those that a table gives, by each scan's place."""
        return self.new["tr"].dropna().to_dict() if "tr" in self.new else {}


def describe_scans(
    scans: Sequence[FoundScan], before: pd.DataFrame | None, tables: Sequence[Table], may_change: bool
) -> Described:
    """Join the tables to the scans, and to those in the index `before`, whose values stay unless they `may_change`."""
    ids = pd.DataFrame(
        [[getattr(scan.ids, name) for name in ID_KEYS] for scan in scans], columns=ID_KEYS, dtype=object
    )
    listed = pd.DataFrame([scan.phenotypes for scan in scans], index=ids.index)
    refuse_two_diagnoses(ids.join(listed))
    # The cohort's earlier scans take part, so that a new 01 never gets the row of an earlier 1.
    earlier = (
        None if before is None else before[before["cohort"].isin(ids["cohort"])].reindex(columns=ID_KEYS)
    )
    everyone = ids if earlier is None else pd.concat([ids, earlier.astype(object)], ignore_index=True)
    joined = [(table, each) for table in tables if (each := _join(everyone, len(ids), table))]
    if any(table.window is not None for table in tables) and not any(
        GAP in each.values for _, each in joined
    ):
        raise ParcelleError(
            "--nearest-visit needs scans whose visit is a day, such as ses-d0129 or ses-20110602, and a table with "
            "days_to_visit, or with dates such as 2011-06-02 in visit_date or EXAMDATE.",
            "Leave it out, or add these.",
        )
    phenotypes = combine_tables(_with_earlier(listed, everyone), joined, everyone)
    # A sidecar only fills in: it replaces neither a table's value nor a stored one.
    stored = (
        set()
        if before is None or earlier is None
        else set(zip(earlier["acquisition"], before["atlas"][earlier.index], strict=True))
    )
    for fact in ("motion", "pipeline", "censoring"):
        known = pd.Series(
            [
                None if (scan.ids.acquisition, scan.atlas) in stored else getattr(scan.facts, fact)
                for scan in scans
            ]
        )
        if known.notna().any() and find_column(phenotypes, fact) is None:
            phenotypes[fact] = known.infer_objects()
    updates = None if earlier is None else phenotypes.iloc[len(ids) :].set_axis(earlier.index)
    if before is not None and updates is not None and len(updates) and not may_change:
        # Now, and not after every scan has been read.
        update_stored(in_blocks(before), updates, asked=False)
    return Described(ids.join(phenotypes), updates)


def _with_earlier(listed: pd.DataFrame, everyone: pd.DataFrame) -> pd.DataFrame:
    """The `listed` phenotypes, with a row for each stored scan too.

    What a scans table says about a person also holds for their stored scans, on any atlas.
    """
    phenotypes, is_new = listed.reindex(everyone.index), everyone.index < len(listed)
    for role in ("label", "age", "site", "sex"):
        keys = [everyone["cohort"], everyone["subject" if role == "sex" else "acquisition"]]
        for name in find_columns(listed, role):
            phenotypes[name] = phenotypes[name].where(
                is_new, phenotypes[name].groupby(keys).transform("first")
            )
    return phenotypes


def _join(everyone: pd.DataFrame, new: int, table: Table) -> Joined | None:
    """Join a table to `everyone`, of whom the first `new` are being ingested, and tell the user who has no row."""
    with concerning(table.name):
        joined = join_table(everyone, table.cells, table.id_column, table.window)
    if joined is None:
        columns = subject_columns(table.cells, table.id_column)
        theirs = examples(table.cells[columns[0]].dropna().unique()) if columns else ""
        _complain(
            f"{table.name} has none of the scans' subjects ({examples(everyone['subject'].unique())}) "
            f"among its IDs ({theirs or 'none'}).",
            "Name the column of IDs with --id-column, or say where a path has the subject with --pattern.",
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
            f"{examples(names.unique())}.{visits}",
            cure if joined.by_visit and not joined.found.any() else "",
            table.required and joined.by_visit and not joined.found.any(),
        )
    return joined


def _complain(problem: str, cure: str, fatal: bool) -> None:
    if fatal:
        raise ParcelleError(problem, cure)
    logger.warning("%s", ParcelleError(problem, cure))
