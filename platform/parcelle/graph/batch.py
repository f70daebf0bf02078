"""GraphBatch: the scans of one atlas as dense tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

Features = dict[str, np.ndarray]
"""What preprocessing gives, a row per scan: packed `triangle` [B, E], `present` [B, N], and any extras."""


@cache
def _square_index(regions: int, device: torch.device) -> Tensor:
    """For each entry of a flattened matrix, its place in the packed triangle (0 on the diagonal)."""
    with torch.inference_mode(False):
        rows, columns = torch.triu_indices(regions, regions, offset=1)
        index = torch.zeros(regions, regions, dtype=torch.int64)
        index[rows, columns] = torch.arange(len(rows))
        return (index + index.T).flatten().to(device)


def to_square(triangles: Tensor, regions: int) -> Tensor:
    """Packed [B, E] -> symmetric [B, N, N], with zeros on the diagonal."""
    flat = triangles.index_select(1, _square_index(regions, triangles.device))
    flat[:, :: regions + 1] = 0
    return flat.view(-1, regions, regions)


@dataclass(frozen=True)
class GraphBatch:
    atlas: str
    matrix: Tensor
    """[B, N, N] symmetric connectivity, whose rows are node features. Zero on the diagonal and where dead."""
    present: Tensor
    """[B, N] bool: the regions that have signal."""
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """More [B, ...] tensors. In training, the sampler adds `key`, `person`, `group` and `weight`."""
    second_half: bool = False
    """Whether half of the run was done before this step."""

    def __len__(self) -> int:
        return len(self.matrix)

    @classmethod
    def unpack(
        cls,
        atlas: str,
        features: Mapping[str, np.ndarray | Tensor],
        device: torch.device | str = "cpu",
        second_half: bool = False,
    ) -> "GraphBatch":
        """Move packed features to `device`, and only there make them square and float32."""
        moved = {name: to_device(each, torch.device(device)) for name, each in features.items()}
        tensors = {
            name: (each.float() if each.is_floating_point() else each).contiguous()
            for name, each in moved.items()
        }
        triangle, present = tensors.pop("triangle"), tensors.pop("present")
        return cls(atlas, to_square(triangle, present.shape[1]), present, tensors, second_half)


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The host does not wait for the copy to a GPU."""
    if isinstance(values, Tensor):
        return values.to(device)
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
