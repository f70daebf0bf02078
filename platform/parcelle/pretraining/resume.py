"""Runs that go on from stored work go by its stored config, whatever the shipped configs have become."""

import logging
import os
from collections.abc import Sequence

from parcelle.bundle.files import is_bundle
from parcelle.bundle.migrations import former_config
from parcelle.core.parallel import LOCAL, Executor
from parcelle.core.storage import Location, run_storage
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.request import requested_config

logger = logging.getLogger(__name__)


def plan_run(
    source: str | os.PathLike[str],
    data: Place | Sequence[Place],
    name: str,
    overrides: Sequence[str],
    executor: Executor = LOCAL,
) -> tuple[Pretraining, Location]:
    """The run that a command stands for, and its folder."""
    config = requested_config(os.fspath(source), overrides)
    scans, runs = (
        select(data, config.data.where, config.data.atlases, executor),
        run_storage(config.cluster.storage) / "runs",
    )
    stopped = {
        each.name for each in runs.children() if each.name.startswith(f"{name}-") and _is_stopped(each)
    }
    if stopped and not config.start_from and (former := former_config(os.fspath(source), overrides)):
        run = Pretraining(former, scans)
        if former != config and f"{name}-{run.key}" in stopped:
            logger.info("This resumes a run of an earlier release, with the settings that it began with.")
            return run, runs / f"{name}-{run.key}"
    run = Pretraining(config, scans)
    return run, runs / f"{name}-{run.key}"


def _is_stopped(folder: Location) -> bool:
    return not is_bundle(folder / "model") and bool((folder / "checkpoints").children())
