"""What all of a sweep's trials share."""

import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from parcelle.core.errors import ParcelleError
from parcelle.core.progress import time_left
from parcelle.core.storage import Location, run_storage
from parcelle.corpus.selection import Selection, select
from parcelle.models.config import PretrainConfig
from parcelle.people.cohorts import tell_apart
from parcelle.pretraining.preparation import Pretraining
from parcelle.sweeps.config import Sweep
from parcelle.sweeps.trials import Scorer, TrialFolder

if TYPE_CHECKING:
    from parcelle.cluster.tuning import TrialResources

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepContext:
    """A sweep's settings, corpora and scorer. It is pickled and sent to each trial."""

    plan: Sweep
    overrides: Sequence[str]
    data: Sequence[Location]
    scorer: Scorer
    root: Location

    def config(self, changes: Mapping[str, Any]) -> PretrainConfig:
        """A trial with one worker trains in its own process, which saves starting Ray Train for each."""
        config = self.plan.config(changes, self.overrides)
        workers = config.cluster.workers or 1
        engine = "deepspeed" if workers > 1 or config.train.zero_stage else "torch"
        cluster = config.cluster.model_copy(update={"workers": workers, "engine": engine})
        return config.model_copy(update={"cluster": cluster})

    def scans(self, config: PretrainConfig) -> Selection:
        return self.scorer.for_pretraining(
            tell_apart(select(self.data, config.data.where, config.data.atlases), config.data.shared_ids)
        )

    def checked(self, config: PretrainConfig) -> Pretraining:
        """The trial's pretraining run. Refuses one that could not be trained, or not be scored fairly."""
        sized = {"engine", "workers", "device"}
        if config.cluster.model_dump(include=sized) != self.config({}).cluster.model_dump(include=sized):
            raise ParcelleError(
                "Every trial reserves the same workers, so cluster.workers, cluster.device and whether "
                "train.zero_stage is 0 cannot vary in a sweep.",
                "Set them for the whole of it.",
            )
        run = Pretraining(config, self.scans(config))
        self.scorer.atlases_for(run.scans.atlases)
        if run.parent:
            self.scorer.check_parent(run.parent, str(config.start_from))
        return run

    def trial_resources(self) -> "TrialResources":
        from parcelle.cluster import resources, tuning

        config = self.config({})
        allocation = resources.allocate(config.cluster, config.cluster.workers or 1, most_threads=1)
        resources.require_shared(run_storage(config.cluster.storage))
        for corpus in (*self.data, *(source.location for source in self.scorer.scans.sources)):
            resources.require_visible(
                corpus, "Trials read the corpus themselves, so put it on shared storage."
            )
        if config.cluster.engine == "deepspeed":
            # The workers and the scoring task reserve their own, and Tune refuses a trial that asks for nothing.
            return tuning.TrialResources({"memory": 1}, allocation.copies(), self.root / "ray")
        if not config.is_large:
            allocation = replace(allocation, share=resources.LEAST_GPU_SHARE)
        # A cluster that autoscales grows only while trials are waiting, so there they are not limited.
        grows = config.cluster.autoscaling or resources.autoscaler_answers()
        return tuning.TrialResources(
            allocation.each, None if grows else allocation.copies(), self.root / "ray"
        )

    def announcer(self, folder_of: Callable[[Any], TrialFolder], total: int) -> Callable[[Any], None]:
        """A callback that logs the end of each trial."""
        counter, started = itertools.count(1), time.monotonic()

        def announce(point: dict[str, Any]) -> None:
            state = folder_of(point).state
            label = ", ".join(f"{key} {value}" for key, value in state.get("point", {}).items())
            score = (
                f"{self.scorer.metric} {state['scores'][-1]:.3f}" if state["scores"] else "its process died"
            )
            left = time_left(time.monotonic() - started, done := next(counter), total)
            logger.info("%d/%d %s: %s (%s left)", done, total, label, state.get("error") or score, left)

        return announce
