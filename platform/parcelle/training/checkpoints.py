"""The state of a run, and its checkpoints.

A checkpoint is one safetensors file, which any engine and any number of workers can resume.
"""

import hashlib
import json
import logging
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from parcelle.core.formats import Format
from parcelle.core.storage import Location
from parcelle.models.config import TrainConfig

FORMAT = Format[dict[str, Any]]("checkpoint")
_FILES_KEPT = 2
_GROUPS = ("weights", "moments", "best")
# The geometry paper's plateau rule (its Appendix C).
_PLATEAU_FACTOR = 0.5
_PLATEAU_THRESHOLD = 1e-4
_PLATEAU_FLOOR = 1e-5

logger = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Checkpoint:
    state: TrainState
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]
    best: dict[str, Tensor]
    """The weights of the best epoch so far, if the run stops early."""

    def to_bytes(self) -> bytes:
        header = json.dumps({"format_version": FORMAT.version, "outcome": asdict(self.state)})
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group in _GROUPS
            for name, tensor in getattr(self, group).items()
        }
        return safetensors.torch.save(
            tensors | {"state": torch.tensor(list(header.encode()), dtype=torch.uint8)}
        )

    @classmethod
    def from_bytes(cls, content: bytes, file: Location) -> "Checkpoint":
        tensors = safetensors.torch.load(content)
        header = json.loads(tensors.pop("state").numpy().tobytes())
        FORMAT.require_readable(header["format_version"], file)
        header = FORMAT.migrate(header, header["format_version"])
        groups: dict[str, dict[str, Tensor]] = {group: {} for group in _GROUPS}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        return cls(TrainState(**header["outcome"]), **groups)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints. A file's name holds its step and a hash of its content."""

    folder: Location

    def save(self, checkpoint: Checkpoint) -> None:
        content = checkpoint.to_bytes()
        (self.folder / f"step{checkpoint.state.step:09d}-{_digest(content)}.safetensors").write(content)
        for old in self._files()[:-_FILES_KEPT]:
            old.remove()

    def latest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        for file in reversed(self._files()):
            content = file.read()
            if _digest(content) in file.name:
                return Checkpoint.from_bytes(content, file)
            logger.warning("Skipping %s, which is incomplete or damaged.", file)
        return None

    def _files(self) -> list[Location]:
        return [file for file in self.folder.children() if file.name.endswith(".safetensors")]
