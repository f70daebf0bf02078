"""`parcelle deviations`."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.output_folder import output_folder
from parcelle.core.output_table import write_table
from parcelle.core.parallel import one_blas_thread
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.norms.cohort import summarise
from parcelle.norms.deviations import Deviations
from parcelle.people.cohorts import tell_apart
from parcelle.report.deviations import write_deviations
from parcelle.study.recipe import PLAIN_RECIPE, with_reading_keys
from parcelle.tracking.models import ModelLike, load


def deviations(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place,
    controls: str | None = None,
    by: str | None = None,
    person: str | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> Deviations:
    """Show where each scan departs from healthy people of the same age and sex, and where groups differ.

    Args:
        model: A model that was pretrained with `norms.where`.
        data: One corpus or several.
        out: The folder for the report and the tables.
        controls: A filter that picks each site's healthy people, such as `diagnosis == 'control'`.
        by: A column of groups to compare.
        person: The ID of a subject, for whom to write `person.html`.
        overrides: `data.where`, `data.atlases`, and keys that say how phenotypes are read, as `key=value`.
        overwrite: Whether to replace earlier results.
    """
    recipe, loaded = with_reading_keys(PLAIN_RECIPE.portable(), overrides), load(model)
    with (
        one_blas_thread(),
        open_executor() as executor,
        output_folder(out, "deviations", overwrite) as folder,
    ):
        scans = tell_apart(
            select(data, recipe.data.where, recipe.data.atlases, executor), recipe.data.shared_ids
        )
        if person is not None and person not in (subjects := set(scans.scans["subject"])):
            raise ParcelleError(
                f"--person: no scan is of subject {person}.", suggest(person, sorted(subjects)[:1000])
            )
        keep = partial(_write_connections, folder / "connections.parquet", person)
        found = loaded.find_deviations(scans, recipe, controls, by, keep)
        write_deviations(found, [summarise(found, each) for each in found.scores], person, folder)
    return found


def _write_connections(file: Location, person: str | None, blocks: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Stream the table to its file, and return only the rows of the person whose page is wanted."""
    own = []

    def noted(block: pd.DataFrame) -> pd.DataFrame:
        own.append(block[block["subject"] == person])
        return block

    write_table(file, map(noted, blocks))
    return pd.concat(own)
