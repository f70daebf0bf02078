"""`parcelle sweep`."""

import os
from collections.abc import Sequence
from pathlib import Path

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location, locked
from parcelle.corpus.store import Place
from parcelle.report.sweep import sweep_page
from parcelle.sweeps.results import SweepResults
from parcelle.sweeps.running import plan_sweep


def sweep(
    source: str | os.PathLike[str],
    data: Place | Sequence[Place],
    out: Place,
    overrides: Sequence[str] = (),
    eval_data: Place | Sequence[Place] | None = None,
    name: str | None = None,
) -> SweepResults:
    """Run a sweep's trials, report on them and register the winner. The same call again resumes it.

    Args:
        source: A YAML file, or a shipped name such as `kernel`.
        data: The corpus or corpora to pretrain on.
        out: The folder for the report and `trials.parquet`.
        overrides: Keys of the sweep, of pretraining and, after `recipe.`, of the recipe, as `key=value`.
        eval_data: The labelled scans that score each trial. The default is `data`.
        name: What to register the winner as. The default is sweep-SOURCE.
    """
    with open_executor() as executor:
        run = plan_sweep(source, data, eval_data, name or f"sweep-{Path(source).stem}", overrides, executor)
        run.require_own(Location.of(out))
        with locked(run.key), output_folder(out, "sweep", overwrite=True) as location:
            results = run.finish(location)
            sweep_page(results, run.context.plan.plot == "lines").save(location)
    if results.winner is None:
        raise ParcelleError(
            f"No trial finished. The first failed with: {results.trials['error'].dropna().iloc[0]}"
        )
    return results
