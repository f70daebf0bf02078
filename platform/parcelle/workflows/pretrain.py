"""`parcelle pretrain`."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from filelock import FileLock, Timeout

from parcelle.bundle import MANIFEST, Bundle
from parcelle.cluster.session import ray_session
from parcelle.config.loading import flatten
from parcelle.config.pretrain import PretrainConfig, load_config
from parcelle.data.corpus import Place
from parcelle.data.duplicates import save_fingerprints
from parcelle.data.selection import select
from parcelle.errors import ParcelleError
from parcelle.storage import Location, home, run_storage
from parcelle.tracking import registry
from parcelle.tracking.client import TrackingError
from parcelle.tracking.journal import Journal
from parcelle.training.job import Job, Result
from parcelle.training.loop import Callbacks, Report
from parcelle.workflows.preparation import Pretraining
from parcelle.workflows.stopping import graceful_stop

logger = logging.getLogger(__name__)


def pretrain(
    config: str | os.PathLike[str],
    data: Place | Sequence[Place],
    name: str,
    overrides: Sequence[str] = (),
    on_report: Callable[[Report], None] = lambda report: None,
) -> registry.Version:
    """Pretrain a model and register it as `name`. The same call again resumes it, or finds it done."""
    settings = load_config(config, overrides)
    registry.require_valid_name(name)
    run = Pretraining(settings, select(data, settings.data.where, settings.data.atlases))
    run_name = f"{name}-{run.key}"
    folder = run_storage(settings.cluster.storage) / "runs" / run_name
    tags = {"run": run_name, "synthetic": run.scans.synthetic, "corpus_fingerprint": run.scans.fingerprint}
    journal = Journal(name, run_name, flatten(settings.model_dump(mode="json")), tags)
    with alone(run_name):
        if (folder / "model" / MANIFEST).exists():
            logger.info("This run has already finished.")
            bundle = Bundle.load(folder / "model")
        else:
            try:
                bundle = _train(run, folder, journal, on_report)
            except BaseException as error:
                journal.abandon("FAILED" if isinstance(error, Exception) else "KILLED")
                raise
            _keep(bundle, folder)
        try:
            return register(bundle, name, journal)
        except TrackingError as error:
            raise ParcelleError(
                f"{error}\nThe trained model is safe in {folder / 'model'}. Repeat the command to register it."
            ) from error


def register(bundle: Bundle, name: str, journal: Journal) -> registry.Version:
    """The version of `name` that holds this run's bundle, which is added if there is none."""
    for version in registry.versions(name):
        if version.tags.get("run") == bundle.facts["run"]:
            return version
    tracked = journal.flush()
    tags = {key: bundle.facts[key] for key in ("run", "kind", "synthetic", "parent") if key in bundle.facts}
    with tempfile.TemporaryDirectory() as scratch:
        bundle.save(scratch)
        number = tracked.register(scratch, name, tags)
    tracked.finish()
    return registry.resolve(f"models:/{name}/{number}")


@contextmanager
def runner(config: PretrainConfig) -> Iterator[Callable[[Job, Callbacks], Result]]:
    """What runs a job: this process, or Ray Train workers. A cluster that cannot do so is refused here."""
    if config.cluster.engine == "torch":
        yield Job.run_here
        return
    with ray_session():
        from parcelle.cluster import resources, training

        allocation = resources.allocate(config.cluster, config.train.batch_size)
        resources.require_shared(run_storage(config.cluster.storage))
        logger.info("Training on %s.", allocation)
        yield partial(training.train, allocation)


def complete(run: Pretraining, bundle: Bundle, folder: Location) -> Bundle:
    """The bundle of a finished run, after any stage that follows the main one."""
    if run.config.model.encoder == "autoencoder" and run.config.train.epochs:
        from parcelle.workflows.latent_diffusion import fit_generator

        bundle = fit_generator(bundle, run.scans[~run.held_out], run.scans[run.held_out])
    return replace(bundle, facts={**bundle.facts, "run": folder.name})


def record(run: Pretraining, folder: Location) -> None:
    """Write down what a run is, before it starts."""
    if (folder / "run.json").exists():
        return
    save_fingerprints(run.scans, folder)
    corpora = {source.fingerprint: str(source.location) for source in run.scans.sources}
    (folder / "run.json").write_json({"config": run.config.model_dump(mode="json"), "corpora": corpora})


def _train(
    run: Pretraining, folder: Location, journal: Journal, on_report: Callable[[Report], None]
) -> Bundle:
    logger.info(
        "Preparing %d %sscans on %s; %d are held out for validation.",
        len(run.scans),
        "synthetic " * run.scans.synthetic,
        ", ".join(run.plan.pools),
        run.held_out.sum(),
    )
    if not run.config.train.epochs:
        record(run, folder)
        return complete(run, run.bundle(run.untrained), folder)

    def report(progress: Report) -> None:
        on_report(progress)
        journal.note(progress.metrics, progress.step)

    with runner(run.config) as execute:
        record(run, folder)
        job = run.job(folder / "checkpoints")
        with graceful_stop() as should_stop:
            result = execute(job, Callbacks(report, should_stop, partial(journal.note, {}, 0)))
    if not result.finished:
        raise KeyboardInterrupt(
            f"Stopped after step {result.outcome.step}. The same command resumes from there."
        )
    return complete(run, run.bundle(result), folder)


def _keep(bundle: Bundle, folder: Location) -> None:
    """Save the model with its run or, if that disk is full, wherever there is room."""
    try:
        bundle.save(folder / "model")
    except OSError as error:
        for other in (tempfile.gettempdir(), "~", ".", "/dev/shm"):
            rescue = Location.of(other) / f"parcelle-{folder.name}"
            try:
                bundle.save(rescue)
            except OSError:
                continue
            raise ParcelleError(
                f"The model could not be saved in {folder} ({error}), so it is in {rescue}. "
                f"Make room, move that folder to {folder / 'model'}, and repeat the command to register it."
            ) from error
        raise
    (folder / "checkpoints").remove()


@contextmanager
def alone(run_name: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home() / "locks" / f"{run_name}.lock", timeout=0))
        except Timeout:
            raise ParcelleError(f"{run_name} is already running in another process. Wait for it.") from None
        yield
