"""End an ingest: add the stored scans and their phenotypes to the index, and make that the corpus's own."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.corpus.additions import Addition
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.corpus.store import ID_COLUMNS, Corpus
from parcelle.readers.formats.tables import holds_text, in_blocks, text_cells
from parcelle.readers.images.source import IMAGE_KEY
from parcelle.readers.phenotypes.describe import ID_KEYS, Described
from parcelle.readers.phenotypes.join import KEYS
from parcelle.readers.phenotypes.merge import merge_columns, refuse_two_diagnoses, update_stored
from parcelle.readers.records import FoundScan, Problems

logger = logging.getLogger(__name__)

_STORED = ("volumes", "tr", "dead_regions", "_digest", "_shard", "_row")


def commit_scans(
    addition: Addition,
    found: Sequence[FoundScan],
    described: Described,
    rows: pd.DataFrame,
    atlases: Mapping[str, Atlas],
    problems: Problems,
    may_change: bool,
) -> Corpus:
    """`rows` are as `store_scans` gives them. Stored phenotypes stay, unless they `may_change`.

    The corpus's notes list the files that this ingest left out, and those that an earlier one did and this did not try.
    """
    problems.check(len(rows))
    problems.warn()
    if blocks := rows["block"].count():
        logger.info("Cut %s. An event of under %s volumes makes none.", counted(blocks, "block"), MIN_VOLUMES)
    _say_false_volumes(found, rows)
    before = addition.before
    index = _extend_index(None if before is None else in_blocks(before.index), described, rows, may_change)
    notes, added = ({}, len(index)) if before is None else (before.notes, len(index) - len(before.index))
    tried = {name for scan in found for name in (scan.name, scan.ids.subject)}
    earlier = {file: reason for file, reason in notes.get("skipped", {}).items() if file not in tried}
    stored = set(index["subject"])
    absent = {subject: reason for subject, reason in problems.absent.items() if subject not in stored}
    notes = notes | {"skipped": dict(sorted((earlier | absent | problems.reasons).items()))}
    corpus = addition.commit(index, [atlases[name] for name in index["atlas"].unique()], notes)
    known = len(rows) - added
    logger.info("Added %s.%s", counted(added, "scan"), f" The corpus already had {known:,}." * (known > 0))
    return corpus


def _say_false_volumes(found: Sequence[FoundScan], rows: pd.DataFrame) -> None:
    counts = rows.reindex(columns=["_place", "_false_volumes"]).drop_duplicates()
    counts = counts[counts["_false_volumes"] > 0]
    if len(counts):
        logger.warning(
            "Left out rows that are all zeros, or far from the rest, from %s: %s.",
            counted(len(counts), "file"),
            examples((f"{found[int(at)].name} ({count:g})" for at, count in counts.itertuples(False)), 10),
        )


def _extend_index(
    before: pd.DataFrame | None, described: Described, scans: pd.DataFrame, may_change: bool
) -> pd.DataFrame:
    scans = scans.astype({"_place": int}).sort_values("_place", kind="stable", ignore_index=True)
    is_new = scans["_shard"].notna() if "_shard" in scans else pd.Series(False, scans.index)
    own = (
        described.new.drop(columns=["acquisition", "tr"], errors="ignore")
        .iloc[scans["_place"]]
        .reset_index(drop=True)
    )
    own = merge_columns(own, scans[["block", "trial_type"]].dropna(axis=1, how="all").infer_objects())[0]
    # An image that was saved again has a new key and the same series. The stored key stays.
    if IMAGE_KEY in own:
        own[IMAGE_KEY] = own[IMAGE_KEY].where(is_new)
    added = scans.reindex(columns=["scan", "acquisition", "atlas", *_STORED]).join(
        own[["cohort", "subject", *KEYS]]
    )[is_new]
    index = pd.concat([each for each in (before, added) if each is not None and len(each)], ignore_index=True)
    if len(repeated := index["scan"][index["scan"].duplicated()]):
        raise ParcelleError(
            f"Two scans would both be named {repeated.iloc[0]}.", "Give them other subjects, visits or runs."
        )
    phenotypes = own.drop(columns=[name for name in ID_KEYS if name in own])
    phenotypes = phenotypes.set_axis(pd.Index(index["scan"]).get_indexer(scans["scan"]))
    for news in (described.stored, phenotypes[~phenotypes.index.duplicated()]):
        if news is not None:
            index = update_stored(index, news, may_change)
    refuse_two_diagnoses(index)
    return _tidy(index)


def _tidy(index: pd.DataFrame) -> pd.DataFrame:
    """One order of columns and one type for each, however the scans arrived."""
    first = [*ID_COLUMNS, *(key for key in KEYS if index.get(key, pd.Series()).notna().any())]
    own = {*first, *KEYS, *_STORED}
    index = index[[*first, *(name for name in index if name not in own), *_STORED]]
    text = holds_text(index) | index.columns.isin(first)
    names, values = index.columns[~text], index.loc[:, ~text].to_numpy(float)
    whole = ((values % 1 == 0) & (np.abs(values) < 2**53)).all(axis=0) & ~names.isin(["volumes", "tr"])
    parts = [
        pd.DataFrame(text_cells(index.loc[:, text]), columns=index.columns[text], dtype=object),
        pd.DataFrame(values[:, whole].astype(int), columns=names[whole]),
        pd.DataFrame(values[:, ~whole], columns=names[~whole]),
    ]
    return pd.concat(parts, axis=1)[index.columns]
