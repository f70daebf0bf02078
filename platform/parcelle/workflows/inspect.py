"""`parcelle inspect`."""

import logging
from collections.abc import Sequence

import pandas as pd

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location
from parcelle.corpus.columns import people_of
from parcelle.corpus.store import Corpus, Place
from parcelle.inspection.findings import Inspection, inspect_corpora
from parcelle.people.duplicates import overrule

logger = logging.getLogger(__name__)

REPORT = "inspection.html"


def inspect(
    data: Place | Sequence[Place],
    out: Place | None = None,
    label: str | None = None,
    same: Sequence[Sequence[str]] = (),
    different: Sequence[Sequence[str]] = (),
) -> Inspection:
    """Count what corpora hold, and find bad scans, confounds and duplicate people.

    Args:
        data: One corpus or several.
        out: A folder or an .html file for the report.
        label: The column to count and to compare with the site. The default is `diagnosis` or another usual name.
        same: Pairs of IDs to record as one person, each as SUBJECT or COHORT/SUBJECT.
        different: Pairs of IDs to record as two people.

    Returns:
        The `findings` as sentences, and the tables `duplicates` and `outliers`.
    """
    places = [data] if isinstance(data, str) or not isinstance(data, Sequence) else data
    corpora = [Corpus(location) for location in dict.fromkeys(map(Location.of, places))]
    people = pd.concat(corpus.index[["cohort", "subject"]] for corpus in corpora).drop_duplicates()
    rulings = [
        (_pair(pair, people), ruling)
        for ruling, pairs in ((True, same), (False, different))
        for pair in pairs
    ]
    for (first, second), ruling in rulings:
        overrule(first, second, ruling)
        logger.info("From now on, %s and %s are %s.", first, second, "one person" if ruling else "two people")
    with open_executor() as executor:
        found = inspect_corpora(corpora, label, executor)
    if out is not None:
        logger.info("Wrote %s", _write_report(found, Location.of(out)))
    return found


def _pair(names: Sequence[str], people: pd.DataFrame) -> tuple[str, str]:
    persons, found = people_of(people), []
    for name in names:
        fitting = persons[(persons == name) | (people["subject"] == name)].tolist()
        if len(fitting) != 1:
            cure = (
                f"Write one of {', '.join(fitting)}." if fitting else "Name each corpus that the pair is in."
            )
            raise ParcelleError(f"These corpora have {len(fitting) or 'no'} subjects called {name}.", cure)
        found += fitting
    if len(set(found)) != 2:
        raise ParcelleError(f"A pair is two IDs, but this one is {' and '.join(found)}.")
    return found[0], found[1]


def _write_report(found: Inspection, out: Location) -> Location:
    from parcelle.report.corpus import corpus_page  # Matplotlib takes a second to import.

    page = corpus_page(found)
    if out.name.lower().endswith(".html"):
        page.save_alone(out)
        return out
    with output_folder(out, "inspect", overwrite=True, shared=True) as folder:
        page.save(folder, REPORT)
    return out / REPORT
