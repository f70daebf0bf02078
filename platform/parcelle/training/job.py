"""A pretraining run as a value that can be sent to workers."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch

from parcelle.core.parallel import cores
from parcelle.core.storage import StorageError
from parcelle.graph.cpu import MOST_THREADS, at_most_threads
from parcelle.models.base import Fitted
from parcelle.models.catalogue import build_objective
from parcelle.models.config import PretrainConfig
from parcelle.training.checkpoints import Checkpoints, TrainState
from parcelle.training.engines import DeepSpeedEngine, TorchEngine, local_device
from parcelle.training.features import Reader
from parcelle.training.feed import Feed
from parcelle.training.loop import Callbacks, Loop, Stream

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    state: TrainState
    weights: dict[str, torch.Tensor]
    finished: bool


@dataclass(frozen=True)
class Job:
    config: PretrainConfig
    fitted: Fitted
    initial_weights: dict[str, torch.Tensor]
    feed: Feed
    checkpoints: Checkpoints
    pause_after: int | None = None

    def run(self, device: torch.device, stream: Stream, callbacks: Callbacks) -> Result:
        """What each worker does."""
        objective = build_objective(self.config, self.fitted)
        objective.load_state_dict(self.initial_weights)
        kind = TorchEngine if self.config.cluster.engine == "torch" else DeepSpeedEngine
        loop = Loop(
            kind(objective, self.config.train, device), self.feed.sampler, callbacks, self.checkpoints
        )
        state = loop.run(stream, self.pause_after)
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in objective.state_dict().items()}
        return Result(state, weights, loop.finished)

    def run_here(self, callbacks: Callbacks) -> Result:
        """Train in this process. If the storage fails, go on from the last checkpoint, as a cluster would."""
        cluster = self.config.cluster.model_copy(update={"engine": "torch"})
        here = replace(self, config=self.config.model_copy(update={"cluster": cluster}))
        device = local_device(cluster.device)
        stream = partial(self.feed.stream, Reader(self.feed.caches), device)
        with at_most_threads(min(cores(), MOST_THREADS)):
            for _ in range(cluster.restarts):
                try:
                    return here.run(device, stream, callbacks)
                except StorageError as error:
                    logger.warning("%s Training starts again from its last checkpoint.", error.problem)
            return here.run(device, stream, callbacks)
