"""The last step of `pretrain`: record the run, train it, complete its model, save it and register it."""

import logging
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from parcelle.analysis.audit import audited
from parcelle.bundle.files import is_bundle
from parcelle.cluster.session import has_cluster, ray_session
from parcelle.core.config import flatten
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, locked, run_storage
from parcelle.core.wording import counted
from parcelle.heads.pooled_heads import fit_heads
from parcelle.model import Model
from parcelle.models.config import PretrainConfig
from parcelle.norms.norms import NORMS_LABEL, Norms
from parcelle.people.roster import save_fingerprints
from parcelle.pretraining.chosen_settings import with_choices
from parcelle.pretraining.preparation import Execute, Pretraining
from parcelle.tracking import registry
from parcelle.tracking.client import TrackingError
from parcelle.tracking.runs import Journal
from parcelle.training.devices import usable_gpus
from parcelle.training.job import Job
from parcelle.training.loop import Callbacks, Report

logger = logging.getLogger(__name__)


def finish(
    run: Pretraining, folder: Location, name: str, on_report: Callable[[Report], None]
) -> registry.Version:
    """Do whatever is left of the run in `folder`."""
    tags = {"run": folder.name, "synthetic": run.scans.synthetic, "corpus_fingerprint": run.scans.fingerprint}
    journal = Journal(
        name, folder.name, flatten(run.config.model_dump(mode="json")), tags, run.config.cluster.storage
    )
    with locked(folder.name):
        if is_bundle(folder / "model"):
            logger.info("This run has already finished.")
            model = Model.load(folder / "model")
        else:
            try:
                model = _train(run, folder, journal, on_report)
            except BaseException as error:
                journal.abandon("FAILED" if isinstance(error, Exception) else "KILLED")
                raise
            _save(model, folder)
        try:
            return register(model, name, journal)
        except TrackingError as error:
            raise ParcelleError(
                f"{error}\nThe trained model is safe in {folder / 'model'}.",
                "Repeat the command to register it.",
            ) from error


def _train(
    run: Pretraining, folder: Location, journal: Journal, on_report: Callable[[Report], None]
) -> Model:
    logger.info(
        "Preparing %d %sscans on %s; %d are held out for validation.",
        len(run.scans),
        "synthetic " * run.scans.synthetic,
        ", ".join(run.sampler.pools),
        run.held_out.sum(),
    )
    if not run.config.train.epochs:
        record(run, folder)
        return complete(run, run.model(run.untrained), folder)

    def report(progress: Report) -> None:
        on_report(progress)
        journal.note(progress.metrics, progress.step)

    with runner(run.config) as execute:
        record(run, folder)
        job = run.job(folder / "checkpoints")
        with _graceful_stop() as should_stop:
            result = run.train(job, execute, Callbacks(report, should_stop, partial(journal.note, {}, 0)))
    if not result.finished:
        raise KeyboardInterrupt(
            f"Stopped after step {result.state.step}. The same command resumes from there."
        )
    return complete(run, run.model(result), folder)


def needs_ray(config: PretrainConfig) -> bool:
    """Whether to train on Ray. A lone worker on this machine does not: it would only share its cores with Ray."""
    cluster = config.cluster
    if cluster.engine != "auto":
        return cluster.engine == "deepspeed"
    workers = cluster.workers or (1 if cluster.device == "cpu" else min(usable_gpus(), config.most_workers))
    return has_cluster() or workers > 1 or config.train.zero_stage > 0


@contextmanager
def runner(config: PretrainConfig, threads: int | None = None) -> Iterator[Execute]:
    """What runs a job: this process, or Ray Train workers. A cluster that cannot do so is refused here."""
    if not needs_ray(config):
        yield Job.run_here
        return
    with ray_session():
        from parcelle.cluster import resources, training

        allocation = resources.allocate(config.cluster, config.most_workers, threads)
        resources.require_shared(run_storage(config.cluster.storage))
        logger.info("Training on %s.", allocation)
        yield partial(training.train, allocation)


def record(run: Pretraining, folder: Location) -> None:
    """Write down what a run is, before it starts."""
    if (folder / "run.json").exists():
        return
    save_fingerprints(run.scans, folder)
    corpora = {source.fingerprint: str(source.location) for source in run.scans.sources}
    (folder / "run.json").write_json(
        {"config": run.config.model_dump(mode="json"), "corpora": corpora, "groups": run.linked}
    )


@contextmanager
def _graceful_stop() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C or SIGTERM asked for a stop. A second signal interrupts at once."""
    asked = False

    def handle(number: int, frame: object) -> None:
        nonlocal asked
        if asked:
            raise KeyboardInterrupt
        asked = True
        print("Saving a checkpoint before stopping. Interrupt again to stop at once.", file=sys.stderr)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield lambda: asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def complete(run: Pretraining, model: Model, folder: Location) -> Model:
    """The model of a finished run, after any stage that follows the main one."""
    if run.config.model.encoder == "autoencoder" and run.config.train.epochs:
        from parcelle.analysis.generator import fit_generator

        model = fit_generator(model, run.scans[~run.held_out], run.scans[run.held_out])
    labelled = [(each.target.to_json(), each.scans) for each in run.studies.values()]
    if run.healthy:
        logger.info(
            "Fitting norms on %s.", counted(run.healthy.scans["person"].nunique(), "person", "people")
        )
        model = model.with_norms(Norms.fit(run.healthy))
        labelled.append((NORMS_LABEL, run.healthy))
    model = audited(model, run.split, run.parent, run.healthy)
    if run.studies:
        from parcelle.evaluation.evidence import (
            evidence_of_held_out,  # SciPy's statistics are slow to import.
        )

        logger.info("Fitting heads for %s.", ", ".join(run.studies))
        model = replace(model, heads=fit_heads(model.backbone, run.scans, run.studies, evidence_of_held_out))
    if labelled:
        model = replace(model, record=model.record.with_labels(labelled))
    return replace(with_choices(model), facts={**model.facts, "run": folder.name})


def _save(model: Model, folder: Location) -> None:
    """Save the model with its run or, if that disk is full, wherever there is room."""
    try:
        model.save(folder / "model")
    except OSError as error:
        for other in (tempfile.gettempdir(), "~", ".", "/dev/shm"):
            if not (rescue := _save_privately(model, Location.of(other), f"parcelle-{folder.name}-")):
                continue
            raise ParcelleError(
                f"The model could not be saved in {folder} ({error}), so it is in {rescue}.",
                f"Make room, move that folder to {folder / 'model'}, and repeat the command to register it.",
            ) from error
        raise
    (folder / "checkpoints").remove()


def _save_privately(model: Model, parent: Location, prefix: str) -> Location | None:
    """Save into a new folder that only this user can enter, since a model is patient data. None if that fails."""
    folder = None
    try:
        model.save(folder := Location(tempfile.mkdtemp(prefix=prefix, dir=parent.uri)))
    except OSError:
        if folder:
            folder.remove()
        return None
    return folder


def register(model: Model, name: str, journal: Journal) -> registry.Version:
    """The version of `name` that holds this run's model, which is added if there is none."""
    for version in registry.versions(name):
        if version.tags.get("run") == model.facts["run"]:
            return version
    tracked = journal.flush()
    tags = {key: model.facts[key] for key in ("run", "kind", "synthetic", "parent") if key in model.facts}
    number = tracked.register(model, name, tags)
    tracked.finish()
    return registry.resolve(f"models:/{name}/{number}")
