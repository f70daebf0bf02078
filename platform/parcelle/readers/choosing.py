"""From files to scans: name their atlases, and keep one file for each scan."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.corpus.additions import Addition
from parcelle.readers.entries import Entry, Problems
from parcelle.readers.names import SUFFIXES, split_suffix
from parcelle.readers.survey import Survey

logger = logging.getLogger(__name__)


def name_atlases(
    entries: list[Entry], atlas: str | None, stored: Iterable[str], problems: Problems
) -> list[Entry]:
    """`atlas` chooses among several atlases, or else names the only one. Letter case makes no new atlas."""
    found = {entry.atlas.casefold(): entry.atlas for entry in reversed(entries) if entry.atlas}
    if atlas and len(found) > 1:
        if atlas.casefold() not in found:
            raise ParcelleError(
                f"The scans are on several atlases ({examples(sorted(found.values()), 20)}), so --atlas "
                "must be one of them.",
                "To rename one, choose its files with --include.",
            )
        entries = [entry for entry in entries if (entry.atlas or atlas).casefold() == atlas.casefold()]
    if entries and not atlas and not found:
        raise ParcelleError(
            f"Nothing names the atlas of scans such as {entries[0].name}.", "Name it with --atlas."
        )
    spellings = (
        found | ({atlas.casefold(): atlas} if atlas else {}) | {name.casefold(): name for name in stored}
    )
    for entry in entries:
        if name := atlas or entry.atlas:
            entry.atlas = spellings[name.casefold()]
        else:
            problems.add(entry.name, "Nothing names its atlas. Ingest it by itself, with --atlas.")
    if not (named := [entry for entry in entries if entry.atlas]):
        problems.settle(go_on=False)
    return named


def name_cohorts(entries: Sequence[Entry], cohort: str | None, addition: Addition) -> None:
    """A scan's own cohort comes first, then `cohort`, then the corpus's only one, or else its folder's name."""
    stored = [addition.location.name] if addition.before is None else addition.before.index["cohort"].unique()
    for entry in entries:
        if not (entry.cohort or cohort) and len(stored) > 1:
            raise ParcelleError(
                f"{addition.location} has several cohorts ({', '.join(stored)}).",
                "Give --cohort, to say which one these scans belong to.",
            )
        entry.cohort = entry.cohort or cohort or stored[0]


def without_copies(entries: Sequence[Entry]) -> list[Entry]:
    """Leave unread what its name shows to be a series' own matrix, a matrix's Fisher z, or another format."""
    kept: list[Entry] = []
    for group in _by_scan(entries):
        if any(entry.kind == "series" for entry in group):
            group = [entry for entry in group if entry.kind != "matrix"]
        in_z = [id(entry) for entry in group if entry.kind != "series" and entry.fisher_z]
        if in_z and (plain := [entry for entry in group if id(entry) not in in_z]):
            group = plain
            for entry in plain:  # It is r, whatever --fisher-z says of other files.
                entry.fisher_z = False
        variants: dict[tuple[str, str | None], Entry] = {}
        for entry in sorted(group, key=_preference):
            # Files whose names don't say what they hold may be a series and its matrix.
            variants.setdefault((entry.variant, entry.kind or entry.name), entry)
        kept += variants.values()
    return kept


def one_for_each_scan(surveys: Sequence[Survey]) -> list[Survey]:
    """A series wins over a matrix, since pipelines' estimators differ."""
    survey_of = {id(survey.entry): survey for survey in surveys}
    kept, rivals = [], []
    for group in _by_scan([survey.entry for survey in surveys]):
        group = [entry for entry in group if not survey_of[id(entry)].matrix] or group
        if len({entry.variant for entry in group}) > 1:
            rivals.append(group)
        kept.append(survey_of[id(min(group, key=_preference))])
    if rivals:
        first = rivals[0][0]
        raise ParcelleError(
            f"{examples((entry.name for entry in rivals[0]), 4)} are each scan {first.acquisition} on {first.atlas}"
            + f", and {len(rivals) - 1:,} more scans have several files" * (len(rivals) > 1)
            + ". If they are one recording processed in several ways, choose one with --include '*PART OF ITS NAME*'. "
            "If not, say what tells them apart, with a --pattern such as '{subject}/{task}_{run}.csv'."
        )
    return kept


def _by_scan(entries: Sequence[Entry]) -> Iterable[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.key].append(entry)
    return groups.values()


def _preference(entry: Entry) -> tuple[bool, int]:
    suffixes = [*SUFFIXES, suffix := split_suffix(entry.name)[1]]
    return bool(entry.fisher_z), suffixes.index(suffix)
