"""How far a run has come, and the learning rate that follows from it."""

import math
from dataclasses import dataclass, field

from parcelle.models.config import TrainConfig

# The geometry paper's plateau rule (its Appendix C).
_PLATEAU_FACTOR = 0.5
_PLATEAU_THRESHOLD = 1e-4
_PLATEAU_FLOOR = 1e-5


@dataclass
class TrainState:
    """All that a checkpoint holds besides tensors. The data's position follows from `step`."""

    step: int = 0
    scans_seen: int = 0
    resumed_from_step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """Each finished epoch's mean losses: `train_loss`, `validation_loss`, and their parts."""
    running: dict[str, list[float]] = field(default_factory=dict)
    """This epoch's sum of each training loss so far, and the number of scans in it."""

    @property
    def validation_losses(self) -> list[float]:
        return [epoch["validation_loss"] for epoch in self.history if "validation_loss" in epoch]

    @property
    def best_epoch(self) -> int | None:
        """The epoch with the lowest validation loss, counting from 1."""
        losses = self.validation_losses
        return losses.index(min(losses)) + 1 if losses else None

    def out_of_patience(self, config: TrainConfig) -> bool:
        return bool(
            config.patience and self.best_epoch and len(self.history) - self.best_epoch >= config.patience
        )

    def validation_loss(self, config: TrainConfig) -> float | None:
        """The validation loss of the weights that the run ends on."""
        losses = self.validation_losses
        return (min(losses) if config.patience else losses[-1]) if losses else None

    def learning_rate(self, config: TrainConfig, total_steps: int) -> float:
        warmup = math.ceil(config.warmup * total_steps)
        if self.step < warmup:
            return config.learning_rate * (self.step + 1) / warmup
        if config.schedule == "cosine":
            return (
                config.learning_rate
                * (1 + math.cos(math.pi * (self.step - warmup) / (total_steps - warmup)))
                / 2
            )
        rate, best, waited = config.learning_rate, math.inf, 0
        for loss in self.validation_losses:
            best, waited = (loss, 0) if loss < best * (1 - _PLATEAU_THRESHOLD) else (best, waited + 1)
            if waited > config.plateau_epochs:
                rate, waited = max(rate * _PLATEAU_FACTOR, min(rate, _PLATEAU_FLOOR)), 0
        return rate
