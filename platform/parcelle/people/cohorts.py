"""Whether two cohorts of one name are one study. A cohort is named after its folder, so often they are not."""

import logging
from dataclasses import replace
from itertools import count

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import counted, examples
from parcelle.corpus.selection import Selection
from parcelle.people.roster import Roster
from parcelle.people.shared_ids import SAY_WHICH, Verdict

logger = logging.getLogger(__name__)

_SAMPLE = 60
"""People on each side. Their fingerprints must be taken, and so many are enough to tell."""


def tell_apart(scans: Selection, said: Verdict | None = None, must_tell: bool = False) -> Selection:
    """The scans, with a name of its own for each cohort that shares its name and IDs with another study's.

    The second `corpus` becomes `corpus-2`. Where neither the user nor the evidence tells, the two stay one cohort, or
    are refused if the caller `must_tell`.
    """
    scans = replace(scans, shared_ids=said or scans.shared_ids)
    if len(scans.sources) < 2 or any(source.renamed for source in scans.sources):
        return scans
    whole = scans.measured().whole()
    table, renamed = whole.scans, [dict[str, str]() for _ in scans.sources]
    for cohort, rows in table.groupby("cohort"):
        parts = {source: whole[table.index.isin(own.index)] for source, own in rows.groupby("_source")}
        names = (name for at in count(2) if not (table["cohort"] == (name := f"{cohort}-{at}")).any())
        first, *others = parts
        studies = {str(cohort): [first]}
        for source in others:
            fitting = (
                name
                for name, members in studies.items()
                if not any(_are_strangers(parts[source], parts[each], must_tell) for each in members)
            )
            name = next(fitting, None) or next(names)
            studies.setdefault(name, []).append(source)
            if name != cohort:
                renamed[source][str(cohort)] = name
                place = scans.sources[source].location
                logger.info("%s is another study with the same IDs, so its cohort is called %s.", place, name)
    return scans.renaming(renamed) if any(renamed) else scans


def shared_subjects(ours: Selection, theirs: Selection) -> list[str]:
    return sorted(set(ours.scans["subject"]) & set(theirs.scans["subject"]))


def compare_ids(ours: Selection, theirs: Selection) -> Verdict | None:
    """Whether the shared subject IDs of two parts of one cohort are the same people. None if nothing tells."""
    keys = ["subject", "_digest"]
    if len(ours.scans[keys].merge(theirs.scans[keys])):
        return "same"
    shared = shared_subjects(ours, theirs)[:_SAMPLE]
    roster = Roster.of(_sample(theirs, shared))
    return roster.weigh_ids(_sample(ours, shared)).verdict(same_name=True)


def _are_strangers(ours: Selection, theirs: Selection, must_tell: bool) -> bool:
    if not (shared := shared_subjects(ours, theirs)):
        return False
    verdict = ours.shared_ids or (
        "same" if ours.synthetic and theirs.synthetic else compare_ids(ours, theirs)
    )
    if verdict is None and must_tell:
        places = (str(each.sources[each.scans["_source"].iloc[0]].location) for each in (theirs, ours))
        raise ParcelleError(
            f"{' and '.join(places)} share the name of a cohort and {counted(len(shared), 'ID')} ({examples(shared)}), "
            "and their scans and phenotypes cannot tell whether these are the same people.",
            SAY_WHICH,
        )
    return verdict == "different"


def _sample(scans: Selection, subjects: list[str]) -> Selection:
    """The scans of these subjects, and of enough others to rank them among."""
    others = pd.Index(scans.scans["subject"].unique()).difference(subjects)[: _SAMPLE - len(subjects)]
    return scans[scans.scans["subject"].isin([*subjects, *others])]
