"""The one training loop. It is handed an engine, a stream of features and callbacks, and knows nothing of Ray."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from parcelle.core.errors import ParcelleError
from parcelle.graph.batch import GraphBatch
from parcelle.models.base import Losses
from parcelle.training.checkpoints import Checkpoint, Checkpoints, TrainState
from parcelle.training.engines import Engine
from parcelle.training.sampler import Sampler, Step

# Losses stay on the device in between, so that a step never waits for the host.
STEPS_PER_REPORT = {"cpu": 5, "cuda": 50}

Batch = Mapping[str, np.ndarray | Tensor]
Stream = Callable[[int], Generator[Batch, None, None]]
"""Given a step's number, yields this worker's features for each of `Sampler.steps` from that step on."""

logger = logging.getLogger(__name__)


class Diverged(ParcelleError):
    """A loss or a weight is not finite. Every worker raises this at the same step."""


@dataclass(frozen=True)
class Report:
    step: int
    total_steps: int
    scans_seen: int
    metrics: dict[str, float]
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Callbacks:
    """Called on the first worker alone."""

    report: Callable[[Report], None] = lambda report: None
    should_stop: Callable[[], bool] = lambda: False
    meanwhile: Callable[[], None] = lambda: None
    """Work for the driver while its workers start, which later would take a core from them."""


class Loop:
    def __init__(
        self, engine: Engine, sampler: Sampler, callbacks: Callbacks, checkpoints: Checkpoints | None = None
    ) -> None:
        self.engine, self.sampler, self.callbacks, self.checkpoints = engine, sampler, callbacks, checkpoints
        self.objective, self.config = engine.objective, engine.config
        self.state = TrainState()
        self._best: dict[str, Tensor] = {}
        self._pending: list[tuple[Step, Losses]] = []
        self._saved_at = time.monotonic()
        self._pause_after = math.inf

    @property
    def finished(self) -> bool:
        return self.state.step == self.sampler.total_steps or self.state.out_of_patience(self.config)

    def run(self, stream: Stream, pause_after: int | None = None) -> TrainState:
        """Train from the latest checkpoint until `finished`, asked to stop, or past epoch `pause_after`."""
        self._pause_after = pause_after or math.inf
        self._resume()
        self.objective.encoder.bf16 = self.engine.bf16
        try:
            with (
                torch.random.fork_rng(devices=[self.engine.device] * (self.engine.device.type == "cuda")),
                closing(stream(self.state.step)) as features,
            ):
                self._train(features)
        finally:
            self.objective.encoder.bf16 = False
            self.objective.eval()
        if self.finished and self._best:
            self.objective.load_state_dict(self._best)
        return self.state

    def _train(self, features: Iterator[Batch]) -> None:
        state, sampler = self.state, self.sampler
        while not self.finished and len(state.history) < self._pause_after:
            self.objective.train()
            steps = sampler.training(state.step // sampler.steps_per_epoch, state.step)
            for step in steps:
                batch = self._load(step, next(features), state.step)
                rate = state.learning_rate(self.config, sampler.total_steps)
                self._record(step, batch, self.engine.step(batch, len(step.rows), rate))
                state.step += 1
                state.scans_seen += len(step.rows)
                if step is steps[-1] or state.step % STEPS_PER_REPORT[self.engine.device.type] == 0:
                    metrics = {"loss": self._sum_losses(state.running), "learning_rate": rate}
                    if step is steps[-1]:
                        metrics |= self._end_epoch(features)
                    if self._report_and_save(metrics):
                        return

    def _load(self, step: Step, features: Batch, number: int) -> GraphBatch:
        extras = self.sampler.share(step, self.engine.rank, self.engine.workers)[1]
        # Dropout then depends on the step and not on what came before, so a resumed run repeats it.
        seed = int(extras["key"][0])
        torch.default_generator.manual_seed(seed)
        if self.engine.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return GraphBatch.unpack(
            step.atlas, {**extras, **features}, self.engine.device, 2 * number >= self.sampler.total_steps
        )

    def _record(self, step: Step, batch: GraphBatch, losses: Losses) -> None:
        weight = batch.extras["weight"]
        self._pending.append((step, {name: (loss.detach() * weight).sum() for name, loss in losses.items()}))

    def _sum_losses(self, sums: dict[str, list[float]]) -> float:
        """Add up the recorded steps' losses over all workers into `sums`, and return their mean `loss`."""
        pending, self._pending = self._pending, []
        stacked = torch.stack([value for _, losses in pending for value in losses.values()])
        totals, recent = iter(self.engine.total(stacked).tolist()), 0.0
        for step, losses in pending:
            values = {name: next(totals) for name in losses}
            if broken := [name for name, value in values.items() if not math.isfinite(value)]:
                raise self._diverged(f"The loss ({', '.join(broken)}) on atlas {step.atlas}", step.number)
            for name, value in values.items():
                total, scans = sums.get(name, (0.0, 0))
                sums[name] = [total + value, scans + len(step.rows)]
            recent += values["loss"]
        return recent / sum(len(step.rows) for step, _ in pending)

    @torch.no_grad()
    def _end_epoch(self, features: Iterator[Batch]) -> dict[str, float]:
        state = self.state
        sums = {"train": state.running, "validation": {}}
        self.objective.eval()
        for step in self.sampler.validation():
            batch = self._load(step, next(features), state.step - 1)
            self._record(step, batch, self.engine.evaluate(batch))
        if self._pending:
            self._sum_losses(sums["validation"])
        self._require_finite_weights()
        means = {
            f"{split}_{name}": total / scans for split in sums for name, (total, scans) in sums[split].items()
        }
        state.history.append(means)
        state.running = {}
        if self.config.patience and state.best_epoch == len(state.history):
            self._best = {name: tensor.clone() for name, tensor in self.objective.state_dict().items()}
        return means | {"epoch": len(state.history)}

    def _report_and_save(self, metrics: dict[str, float]) -> bool:
        """Returns whether to stop. The first worker decides for all, whose clocks differ."""
        state, due, stop = self.state, False, False
        if self.engine.rank == 0:
            self.callbacks.report(Report(state.step, self.sampler.total_steps, state.scans_seen, metrics))
            due = time.monotonic() - self._saved_at >= self.config.checkpoint_seconds
            stop = self.callbacks.should_stop() or len(state.history) >= self._pause_after
        due, stop = self.engine.total(
            torch.tensor([due, stop], dtype=torch.int32, device=self.engine.device)
        ).tolist()
        if self.checkpoints and (due or stop or self.finished):
            self._save(self.checkpoints)
        return bool(stop)

    def _save(self, checkpoints: Checkpoints) -> None:
        self._require_finite_weights()
        checkpoint = Checkpoint(self.state, self.objective.state_dict(), self.engine.moments(), self._best)
        self._saved_at = time.monotonic()
        if self.engine.rank == 0:
            try:
                checkpoints.save(checkpoint)
            except OSError as error:
                logger.warning("No checkpoint could be saved in %s: %s", checkpoints.folder, error)

    def _resume(self) -> None:
        if checkpoint := self.checkpoints and self.checkpoints.latest():
            self.state, self._best = checkpoint.state, checkpoint.best
            self.state.resumed_from_step = self.state.step
            self.engine.load(checkpoint.weights, checkpoint.moments, self.state.step)

    def _require_finite_weights(self) -> None:
        for name, parameter in self.engine.parameters.items():
            if not parameter.isfinite().all():
                raise self._diverged(f"Weight {name}", self.state.step - 1)

    def _diverged(self, what: str, number: int | None) -> Diverged:
        when = f"in validation after step {self.state.step}" if number is None else f"at step {number + 1}"
        if number == 0 and what.startswith("The loss"):
            return Diverged(
                f"{what} is not finite before any update, so its input or a setting is out of range."
            )
        precision = ", or set train.precision=fp32" * self.engine.bf16
        return Diverged(
            f"{what} is not finite {when}: training diverged.",
            f"Lower train.learning_rate (now {self.config.learning_rate:g}){precision}.",
        )
