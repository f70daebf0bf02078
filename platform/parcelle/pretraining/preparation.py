"""The second step of `pretrain`: split the scans, find the run's folder, and prepare what the loop needs."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from parcelle.bundle.files import is_bundle
from parcelle.bundle.migrations import former_config, read_run_record, run_settings
from parcelle.core.cache import Cache
from parcelle.core.config import flatten
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.storage import Location, run_storage
from parcelle.corpus.misplaced import misplaced
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import GraphBatch
from parcelle.heads.pooled_heads import labelled_study
from parcelle.model import Model
from parcelle.models.backbone import Backbone, fitted_arrays
from parcelle.models.base import Objective
from parcelle.models.catalogue import architecture
from parcelle.models.config import PretrainConfig
from parcelle.norms.norms import covariates_of, healthy_scans
from parcelle.people.cohorts import tell_apart
from parcelle.people.groups import groups, list_groups, stored_groups
from parcelle.people.training_record import TrainingRecord
from parcelle.pretraining.request import Request
from parcelle.privacy.stored_parts import Split
from parcelle.study.recipe import PLAIN_RECIPE, load_recipe
from parcelle.tracking.models import load
from parcelle.training.checkpoints import Checkpoints, TrainState
from parcelle.training.features import DamagedFeatures, FeatureCache, Layout, cache_features
from parcelle.training.feed import Feed
from parcelle.training.job import Job, Result
from parcelle.training.loop import Callbacks
from parcelle.training.partition import partition, split_digest
from parcelle.training.sampler import Pool, Sampler

logger = logging.getLogger(__name__)

# What may change between an interrupted run and its continuation.
_INCIDENTAL = (
    "cluster",
    "start_from",
    "train.checkpoint_seconds",
    "train.compile",
    "train.micro_batch",
    "train.zero_stage",
)
_SAMPLE, _SAMPLE_BATCH = 256, 8
"""The most scans of an atlas that an objective sees outside the loop, and how many at a time."""

Execute = Callable[[Job, Callbacks], Result]
"""Runs a job, in this process or on Ray."""


def plan_run(request: Request, scans: Selection, name: str) -> tuple["Pretraining", Location]:
    """The run that a command stands for, and its folder: a stopped run's, if the command began one."""
    config = request.config
    runs = run_storage(config.cluster.storage) / "runs"
    stopped = [each for each in runs.children() if each.name.startswith(f"{name}-") and _is_stopped(each)]
    former = former_config(request.source, request.overrides) if stopped and not request.parent else None
    apart = tell_apart(scans, config.data.shared_ids)
    for folder in stopped:
        linked = record["groups"] if (record := read_run_record(folder)) else []  # It keeps its split.
        configs = [former, config] if former and former != config else [config]
        # Earlier releases took two cohorts of one name for one.
        for each, people in product(configs, [apart, scans] if apart.sources != scans.sources else [apart]):
            run = Pretraining(each, people, linked, request.parent)
            if folder.name == f"{name}-{run.key}":
                if each != config:
                    logger.info(
                        "This resumes a run of an earlier release, with the settings that it began with."
                    )
                return run, folder
    run = Pretraining(config, apart, parent=request.parent)
    return run, runs / f"{name}-{run.key}"


def _is_stopped(folder: Location) -> bool:
    return not is_bundle(folder / "model") and bool((folder / "checkpoints").children())


class Pretraining:
    """One config on one set of scans. Building it checks them, and the work waits until it is asked for."""

    def __init__(
        self,
        config: PretrainConfig,
        scans: Selection,
        linked: list[list[str]] | None = None,
        parent: Model | None = None,
    ) -> None:
        """`linked` lists the groups of people, as a stopped run began with them. Without it, they are found."""
        if architecture(config.model.encoder).needs_labels and config.train.epochs:
            raise ParcelleError(
                f"model.encoder={config.model.encoder} learns from labels alone, so it cannot be pretrained.",
                "Use `parcelle finetune RECIPE --data CORPUS --out DIR mode=scratch architecture=CONFIG`.",
            )
        scans.require_measured("pretrain on")
        self.config = config
        if config.shares_weights and len(faults := misplaced(scans)):
            logger.warning("Left out %s scans. For each, %s.", f"{len(faults):,}", faults.iloc[0])
            scans = scans[~scans.scans.index.isin(faults.index)]
        if linked is None:
            splits = config.data.validation or config.data.fraction < 1
            linked = list_groups(scans, groups(scans)) if splits else []
        self.linked = linked
        self.scans, self.held_out = partition(scans, stored_groups(scans, linked), config.data, config.seed)
        self.split = Split.of(scans, self.scans[~self.held_out])
        self.sampler = self._sampler()
        self.parent = parent or (load(config.start_from) if config.start_from else None)
        if self.parent:
            self._require_fit(self.parent)
        recipes = {Path(target).stem: load_recipe(target) for target in config.targets}
        self.studies = {name: labelled_study(name, recipe, self.scans) for name, recipe in recipes.items()}
        self.healthy = healthy_scans(self.scans, config.norms.where) if config.norms.where else None

    @cached_property
    def key(self) -> str:
        """Names the run. Two runs have the same key only if they end with the same model."""
        # Without defaults, so that a checkpoint still resumes in a release that has more keys.
        chosen = run_settings(self.config)
        settings = repr(sorted(item for item in chosen.items() if not item[0].startswith(_INCIDENTAL)))
        digest = hashlib.sha256((settings + self.scans.fingerprint).encode())
        if self.linked:
            digest.update(split_digest(self.scans, self.held_out).encode())
        for pool in self.sampler.pools.values():
            digest.update(pool.group.tobytes())
        for tensor in self.parent.backbone.objective.state_dict().values() if self.parent else ():
            digest.update(tensor.numpy().tobytes())
        if self.healthy:
            about = covariates_of(self.healthy, PLAIN_RECIPE).join(self.healthy.scans["_batch"])
            digest.update(about.to_csv().encode())
        for study in self.studies.values():
            digest.update(study.units[["person", "label", "site"]].to_csv().encode())
        for atlas in self.scans.atlases.values() if self.config.shares_weights else ():
            digest.update(atlas.trusted_geometry.digest.encode() if atlas.trusted_geometry else b"")
        return digest.hexdigest()[:16]

    @cached_property
    def initial(self) -> Backbone:
        """The network before training, with preprocessing fitted on the training people."""
        known = self.parent.backbone.preprocessors if self.parent else {}
        fitted = architecture(self.config.model.encoder).inputs.fit_all(
            self.config, self.scans[~self.held_out], known
        )
        if self.config.shares_weights and (
            apart := [name for name, each in fitted.items() if not each.placed]
        ):
            logger.info(
                "Nothing transfers to or from %s: if an atlas's geometry is unknown or does not fit its scans, it "
                "gets its own layers. See `parcelle ingest --geometry`.",
                ", ".join(apart),
            )
        if self.parent:
            return self.parent.backbone.extended(fitted, self.config)
        return Backbone.untrained(self.config, fitted)

    @cached_property
    def _started(self) -> Objective:
        """The initial network, with whatever it solves for in closed form."""
        objective = self.initial.to("cpu").objective
        objective.start(self._sample(held_out=False))
        return objective

    @property
    def untrained(self) -> Result:
        """What a run of no epochs ends with."""
        return Result(TrainState(), self._started.state_dict(), True)

    def job(self, checkpoints: Location, pause_after: int | None = None) -> Job:
        """What the workers are sent. This fills the cache of features."""
        fitted, weights = fitted_arrays(self.initial.preprocessors), self._started.state_dict()
        feed = Feed(self.sampler, self._features(), self.config.cluster.feed == "stream")
        return Job(self.config, fitted, weights, feed, Checkpoints(checkpoints), pause_after)

    def train(self, job: Job, execute: Execute, callbacks: Callbacks) -> Result:
        """Run the job. If it meets damaged features, make them again, and go on from its last checkpoint."""
        try:
            return execute(job, callbacks)
        except DamagedFeatures as error:
            logger.info("%s Checking the cached features, and making them again.", error.problem)
        self._features(verify=True)
        return execute(job, callbacks)

    def model(self, result: Result) -> Model:
        """The model with a result's weights, and a record of how it came about."""
        backbone, state, parent = self.initial.to("cpu"), result.state, self.parent
        backbone.objective.load_state_dict(result.weights)
        if state.step:
            backbone.objective.settle(self._started, self._sample(held_out=True))
        facts = {
            "kind": "pretrained",
            "synthetic": self.scans.synthetic or bool(parent and parent.synthetic),
            "scans": len(self.scans),
            "people": self.scans.scans["person"].nunique(),
            "cohorts": sorted(self.scans.scans["cohort"].unique()),
            "steps": state.step,
            "epochs": len(state.history),
            "scans_seen": state.scans_seen,
            "validation_loss": state.validation_loss(self.config.train),
            "resumed_from_step": state.resumed_from_step,
            "corpora": [source.fingerprint for source in self.scans.sources],
        }
        if self.linked or any(source.renamed for source in self.scans.sources):
            facts["split"] = split_digest(self.scans, self.held_out)
        if parent and "version" in parent.facts:
            facts["parent"] = f"models:/{parent.facts['name']}/{parent.facts['version']}"
        # The parent's heads do not fit the new weights, and their labels go with them.
        earlier = parent.record.without_heads() if parent else TrainingRecord()
        return Model(backbone, record=earlier.with_scans(self.scans), facts=facts)

    def _features(self, verify: bool = False) -> dict[str, FeatureCache]:
        cache = Cache.of("features", self.config.cluster.storage)
        fitted, inherited = self.initial.preprocessors, list(self.parent.atlases if self.parent else ())
        learned = ~self.held_out & ~self.scans.scans["atlas"].isin(inherited)
        scans = self.initial.inputs.for_training(self.scans, learned.to_numpy(), fitted)
        return {
            atlas: cache_features(fitted[atlas], scans.on(atlas), cache, verify)
            for atlas in self.sampler.pools
        }

    def _sample(self, held_out: bool) -> Iterator[GraphBatch]:
        """Batches of evenly spaced scans from each atlas. Nothing is read until one is asked for."""
        for atlas, cached in self._features(verify=True).items():
            pool = self.sampler.pools[atlas]
            rows = np.flatnonzero(pool.held_out == held_out)
            for some, features in cached.batches(rows[:: len(rows) // _SAMPLE + 1], _SAMPLE_BATCH):
                yield GraphBatch.unpack(atlas, features | {"key": some, "person": pool.person[some]})

    def _sampler(self) -> Sampler:
        config, scans = self.config, self.scans.scans
        cohorts = set(scans["cohort"])
        if unknown := [name for name in config.data.weights if name not in cohorts]:
            raise ParcelleError(
                f"data.weights: there is no cohort {unknown[0]}.", suggest(unknown[0], cohorts)
            )
        groups = pd.Series("", scans.index) if config.negatives == "all" else scans["cohort"]
        if config.negatives == "site":
            if "site" not in scans:
                raise ParcelleError("gcl.negatives=site needs a `site` column.", "Use gcl.negatives=cohort.")
            groups = groups + "/" + scans["site"].astype(str).fillna("")
        columns = (
            self.held_out.to_numpy(),
            pd.factorize(scans["person"])[0],
            pd.factorize(groups)[0],
            scans["cohort"].map(config.data.weights).fillna(1.0).to_numpy(float),
        )
        places = sorted(scans.groupby("atlas").indices.items())
        pools, atlases = {}, self.scans.atlases
        for atlas, rows in places:
            layout = Layout.of(len(rows), atlases[atlas].regions)
            held_out, person, group, draws = (column[rows] for column in columns)
            pools[atlas] = Pool(held_out, person, group, draws, layout.file, layout.windows)
        return Sampler(pools, config.seed, config.train.batch_size, config.train.epochs)

    def _require_fit(self, parent: Model) -> None:
        ours, theirs = (flatten(config.model_dump()) for config in (self.config, parent.config))
        if changed := [key for key in ours if self.config.ties_weights(key) and ours[key] != theirs.get(key)]:
            settings = " ".join(f"{key}={theirs.get(key)}" for key in changed)
            raise ParcelleError(
                f"start_from={self.config.start_from} is built with {settings}, which cannot change."
            )
        parent.backbone.check_for_training(self.scans)
