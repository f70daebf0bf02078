"""From corpora and a recipe to a study."""

import logging
import textwrap
from collections.abc import Callable, Collection, Sequence

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LOCAL, Executor
from parcelle.corpus.misplaced import misplaced
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.store import Place
from parcelle.heads.feature_sets import check_memory
from parcelle.study.publication import public_filter
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study, build_study, labelled_scans

_log = logging.getLogger(__name__)


def open_study(
    data: Place | Sequence[Place],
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


def chosen_scans(
    data: Place | Sequence[Place], recipe: Recipe, executor: Executor = LOCAL
) -> tuple[Selection, pd.DataFrame]:
    """The scans that pass the recipe's filter, and a table of the others with their `reason`."""
    everything = select(data, None, recipe.data.atlases, executor)
    scans = (
        select(data, recipe.data.where, recipe.data.atlases, executor) if recipe.data.where else everything
    )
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
