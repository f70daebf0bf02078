"""From a recipe, and corpora or arrays, to a study."""

import logging
import os
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LOCAL, Executor
from parcelle.core.storage import Location
from parcelle.corpus.columns import answers, find_column, people_of, spelled
from parcelle.corpus.misplaced import misplaced
from parcelle.corpus.selection import Selection, passing, select
from parcelle.corpus.store import Corpus, Place
from parcelle.heads.feature_sets import check_memory
from parcelle.people.cohorts import tell_apart
from parcelle.readers.in_memory import select_arrays
from parcelle.study.publication import public_filter
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study, build_study, labelled_scans

_log = logging.getLogger(__name__)

Scans = Place | Sequence[Place] | Selection
"""One corpus or several, or arrays as `given_scans` returns them."""


def given_scans(
    data: Any, known: Mapping[str, Atlas], atlas: str | Atlas | None, phenotypes: Any, tr: float | None
) -> Scans:
    """The user's `data`: corpora as they are, and arrays as a selection. `known` are the models' atlases."""
    if data is None:
        raise ParcelleError("There are no scans.", "Give data=, as a corpus or as a list of arrays.")
    places = str | os.PathLike | Corpus | Location
    if isinstance(data, places) or (isinstance(data, Sequence) and data and isinstance(data[0], places)):
        if atlas is not None or phenotypes is not None or tr is not None:
            raise ParcelleError(
                "atlas=, phenotypes= and tr= describe arrays, and a corpus has its own.",
                "Leave them out. To choose among a corpus's atlases, set data.atlases in the recipe.",
            )
        return data
    if not isinstance(phenotypes, pd.DataFrame | Mapping):
        raise ParcelleError(
            "Arrays need a table of their labels.",
            "Give phenotypes=, as a DataFrame with a row for each array.",
        )
    try:
        table = pd.DataFrame(phenotypes).rename(columns=str)
    except ValueError as error:
        raise ParcelleError(
            f"phenotypes= is not a table ({error}).", "Give a value for each array."
        ) from None
    subjects = _subjects(table)
    scans = select_arrays(data, known, atlas, tr, subjects, table)
    # The model will remember these IDs, so made-up ones must not be those of the next list of arrays.
    made_up = "array " + scans.scans["scan"] + "-" + scans.scans["_digest"].str[:8]
    cohorts = table["cohort"].map(str).to_numpy() if "cohort" in table else "arrays"
    scans = scans.assign(subject=made_up if subjects is None else subjects, cohort=cohorts)
    return scans.assign(person=people_of(scans.scans))


def _subjects(phenotypes: pd.DataFrame) -> list[str] | None:
    """Each array's ID, from a column or the index. Without any, each array is a person of its own."""
    named = phenotypes.index.to_frame(index=False).rename(columns=str)
    for table in (phenotypes, named):
        if column := find_column(table, "subject"):
            if (missing := answers(table[column]).isna()).any():
                raise ParcelleError(
                    f"Row {missing.argmax()} of phenotypes= has no {column}, so that scan could not be kept with its "
                    "person's others.",
                    "Give every row an ID.",
                )
            _log.info("Arrays with the same %s are taken as one person.", column)
            return [spelled(each) for each in table[column]]
    _log.info("phenotypes= has no column of IDs, such as subject, so each array is taken as another person.")
    return None


def open_study(
    data: Scans,
    recipe: Recipe,
    known: Callable[[Selection], Collection[str]],
    executor: Executor = LOCAL,
) -> Study:
    """The study of `data` under `recipe`.

    `known` says which of the scans' atlases the models can read. The others are dropped, unless someone has no other.
    """
    scans, excluded = chosen_scans(data, recipe, executor)
    # A mistake in the labels, or too many people, should not wait for the search for duplicates.
    labelled, atlases = labelled_scans(scans, recipe), known(scans)
    on_known = labelled[labelled.scans["atlas"].isin(atlases)]
    narrowed = (
        on_known.scans["_unit"].nunique() == labelled.scans["_unit"].nunique() and not recipe.data.atlases
    )
    check_memory(on_known if narrowed else labelled)
    return study_of(scans, recipe, excluded, misplaced(scans), atlases if narrowed else ())


def chosen_scans(data: Scans, recipe: Recipe, executor: Executor = LOCAL) -> tuple[Selection, pd.DataFrame]:
    """The scans that pass the recipe's filter, and a table of the others with their `reason`."""
    everything = data if isinstance(data, Selection) else select(data, None, recipe.data.atlases, executor)
    everything = tell_apart(everything, recipe.data.shared_ids, must_tell=True)
    scans = replace(everything, scans=passing(everything.scans, recipe.data.where))
    quoted = public_filter(recipe.data.where, everything.scans) if recipe.data.where else ""
    reason = f"it does not pass the filter {textwrap.shorten(quoted, 200, placeholder=' …')}"
    return scans, everything.scans.drop(scans.scans.index).assign(reason=reason)


def study_of(
    scans: Selection,
    recipe: Recipe,
    excluded: pd.DataFrame,
    faults: pd.Series,
    atlases: Collection[str] = (),
) -> Study:
    """`faults` are the reasons for which some of the scans cannot be used."""
    if len(faults) == len(scans):
        raise ParcelleError(f"No scan is left to score: {faults.mode()[0]}.")
    excluded = pd.concat([excluded, scans.scans.loc[faults.index].assign(reason=faults)])
    scans = scans[~scans.scans.index.isin(faults.index)]
    study = build_study(scans, recipe, atlases, excluded)
    for why, count in study.left_out["reason"].value_counts().head(5).items():
        _log.info("Left out %s scans: %s.", f"{count:,}", why)
    _log.info(study.about_confounds)
    _log.info(study.about_families)
    return study
