"""Random numbers that depend on a scan's key alone: not on its batch, its worker or its device."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_INVERSE = pow(_GOLDEN, -1, 2**64) - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def _mix(values: Tensor) -> Tensor:
    """The SplitMix64 finaliser. torch's shift keeps the sign, so the high bits are masked off."""
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        values = (values ^ ((values >> shift) & (2 ** (64 - shift) - 1))) * multiplier
    return values ^ ((values >> 31) & (2**33 - 1))


def stream_number(name: str) -> int:
    return zlib.crc32(name.encode())


@dataclass(frozen=True)
class Noise:
    keys: Tensor
    """[B] int64. The same keys always give the same numbers, so each use must take its own named `stream`."""

    def stream(self, name: str) -> "Noise":
        return Noise(_mix(self.keys ^ stream_number(name)))

    def uniform(self, count: int) -> Tensor:
        """[B, count] in (0, 1)."""
        return ((self._bits(count) & (2**23 - 1)).float() + 0.5) / 2**23

    def pairs(self, count: int) -> Tensor:
        """Symmetric [B, count, count] in [0, 1].

        The product of two odd random words, modulo 2³², is uniform and pairwise independent.
        That costs one operation per pair, where hashing each would cost ten.
        """
        words = self._bits(count).int() | 1
        return (words.unsqueeze(2) * words.unsqueeze(1)).float().mul_(2**-32).add_(0.5)

    def _bits(self, count: int) -> Tensor:
        # key + i × golden, in a form that torch.compile does not turn into a loop counter that overflows.
        steps = torch.arange(1, count + 1, device=self.keys.device)
        return _mix((self.keys.unsqueeze(1) * _INVERSE + steps) * _GOLDEN)
