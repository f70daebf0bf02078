"""Checkpoints: one safetensors file each, which any engine and any number of workers can resume."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass

import safetensors.torch
import torch
from torch import Tensor

from parcelle.core.storage import Location
from parcelle.training.state import TrainState

FORMAT_VERSION = 1
_KEPT = 2
_GROUPS = ("weights", "moments", "best")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    state: TrainState
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]
    best: dict[str, Tensor]
    """The weights of the best epoch so far, if the run stops early."""

    def to_bytes(self) -> bytes:
        header = json.dumps({"format_version": FORMAT_VERSION, "outcome": asdict(self.state)})
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group in _GROUPS
            for name, tensor in getattr(self, group).items()
        }
        return safetensors.torch.save(
            tensors | {"state": torch.tensor(list(header.encode()), dtype=torch.uint8)}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        tensors = safetensors.torch.load(content)
        header = json.loads(tensors.pop("state").numpy().tobytes())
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
        for old in self._files()[:-_KEPT]:
            old.remove()

    def latest(self) -> Checkpoint | None:
        """The newest one that is whole."""
        for file in reversed(self._files()):
            content = file.read()
            if _digest(content) in file.name:
                return Checkpoint.from_bytes(content)
            logger.warning("Skipping %s, which is incomplete or damaged.", file)
        return None

    def _files(self) -> list[Location]:
        return [file for file in self.folder.children() if file.name.endswith(".safetensors")]
