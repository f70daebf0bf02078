"""The check that scans which are added under a corpus's own IDs are of its own people."""

from collections.abc import Mapping

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.corpus.additions import Addition
from parcelle.corpus.columns import find_columns
from parcelle.people.cohorts import compare_ids, shared_subjects
from parcelle.people.shared_ids import TRAITS


def require_same_people(
    addition: Addition,
    described: pd.DataFrame,
    rows: pd.DataFrame,
    atlases: Mapping[str, Atlas],
    same_source: bool,
) -> None:
    """Refuse scans of no named cohort under stored IDs, unless their scans or phenotypes show the same people.

    `described` has the IDs and phenotypes of the scans that were found, and `rows` are as `store_scans` gives them.
    Where nothing else tells, scans from the `same_source` as earlier ones are the same study's.
    """
    # A scan that the corpus has already shows that this is its own study.
    if addition.before is None or "_shard" not in rows or rows["_shard"].isna().any():
        return
    ids, stored = ["cohort", "subject"], ["scan", "atlas", "tr", "volumes", "_digest", "_shard", "_row"]

    def with_traits(table: pd.DataFrame) -> pd.DataFrame:
        return table[[*ids, *dict.fromkeys(name for role in TRAITS for name in find_columns(table, role))]]

    new = with_traits(described).iloc[rows["_place"].astype(int)].reset_index(drop=True)
    new = new.join(rows[stored].astype({"_row": int}).reset_index(drop=True))
    old = with_traits(addition.before.index).join(addition.before.index[stored])
    if new[ids].merge(old[ids].drop_duplicates()).empty:
        return
    both = addition.preview(pd.concat([old, new], ignore_index=True), atlases)
    theirs, ours = (both[(both.scans.index >= len(old)) == is_new] for is_new in (False, True))
    verdict = compare_ids(ours, theirs)
    if verdict == "different" or not (verdict or same_source):
        shared = shared_subjects(ours, theirs)
        finding = (
            "say that they are other people" if verdict else "cannot tell whether they are the same people"
        )
        raise ParcelleError(
            f"{addition.location} already has {counted(len(shared), 'of these IDs', 'of these IDs')} "
            f"({examples(shared)}), and the scans and phenotypes {finding}.",
            f"If they are another study's, give it a name with --cohort NAME. If they are the same people, add "
            f"--cohort {old['cohort'].iloc[0]}.",
        )
