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
    stopped = [each for each in runs.children() if each.name.startswith(f"{name}-") and _is_stopped(each)]
    former = former_config(os.fspath(source), overrides) if stopped and not config.start_from else None
    configs = [former, config] if former and former != config else [config]
    for folder in stopped:
        for each in configs:
            run = Pretraining(each, scans, _groups_of(folder))
            if folder.name == f"{name}-{run.key}":
                if each != config:
                    logger.info(
                        "This resumes a run of an earlier release, with the settings that it began with."
                    )
                return run, folder
    run = Pretraining(config, scans)
    return run, runs / f"{name}-{run.key}"


def _groups_of(folder: Location) -> list[list[str]]:
    """A stopped run keeps its validation split. Releases up to 0.2.0 split by ID alone, and stored no groups."""
    file = folder / "run.json"
    return file.read_json().get("groups", []) if file.exists() else []


def _is_stopped(folder: Location) -> bool:
    return not is_bundle(folder / "model") and bool((folder / "checkpoints").children())
