"""The networks that improve on a linear estimate, by weighing a few candidate corrections at each of its entries.

No weight belongs to an atlas: a network sees each entry's own figures, means over rows and over the scan, and what
diffusion brings from the entry's neighbours (diffusion paper, Eq. 17 and 26).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MOST_LOG_VARIANCE = 2.0


@dataclass(frozen=True)
class Draft:
    """A closed-form estimate of an [R, C] matrix for each scan, and what a network needs to improve on it."""

    base: Tensor
    """[B, R, C]"""
    forms: Tensor
    """[B, R, C, F]: corrections that may be added to `base`, in any amounts."""
    context: Tensor
    """[B, R, C, K]: figures that only inform."""
    valid: Tensor
    """[B, R, C]: 1 for the entries that exist."""
    variance: Tensor
    """[B, R]: the squared error to expect in each region's connections, up to a factor that is fitted."""


class PairLayer(nn.Module):
    """For symmetric [B, N, N, W] features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mixed = max(width // 8, 1)
        self.own = nn.Linear(width, width, bias=False)
        self.row, self.scan = nn.Linear(width, width), nn.Linear(width, width)
        self.spread = nn.Linear(width, 3 * self.mixed)
        self.gather = nn.Linear(2 * self.mixed, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, pairs: Tensor, draft: Draft, kernel: Tensor) -> Tensor:
        shares = _shares(draft.valid)
        rows = (shares.unsqueeze(2) @ pairs).squeeze(2)
        scan = _shares(draft.valid.sum(dim=2)).unsqueeze(1) @ rows
        rows = self.row(rows) + self.scan(scan)
        spread = self.spread(pairs).permute(0, 3, 1, 2) * draft.valid.unsqueeze(1)
        first, second, local = spread.chunk(3, dim=1)
        paths = (first * shares.unsqueeze(1)) @ second
        diffused = kernel.unsqueeze(1) @ local @ kernel.mT.unsqueeze(1)
        mixed = torch.cat([paths + paths.mT, diffused], dim=1).permute(0, 2, 3, 1)
        hidden = self.own(pairs).add_(self.gather(mixed)).add_(rows.unsqueeze(1)).add_(rows.unsqueeze(2))
        return self.out(F.silu(hidden)).add_(pairs)


class RowLayer(nn.Module):
    """For [B, R, N, W] features of R unmeasured regions and N measured ones. No row depends on another."""

    def __init__(self, width: int) -> None:
        super().__init__()
        mixed = max(width // 4, 1)
        self.own, self.row = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)
        self.spread, self.gather = nn.Linear(width, mixed), nn.Linear(mixed, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, pairs: Tensor, draft: Draft, kernel: Tensor) -> Tensor:
        # Two means: over all measured regions, and over those that the estimate rests on.
        shares = _shares(torch.stack([draft.valid, draft.base.square()], dim=2))
        rows = self.row((shares @ pairs).flatten(2))
        spread = (self.spread(pairs) * draft.valid.unsqueeze(3)).transpose(1, 2)
        diffused = (kernel @ spread.flatten(2)).view(spread.shape).transpose(1, 2)
        hidden = self.own(pairs).add_(self.gather(diffused)).add_(rows.unsqueeze(2))
        return self.out(F.silu(hidden)).add_(pairs)


class LinearStart(nn.Module):
    """One amount of each form for all entries, and one factor on the variance. `fitting.py` solves for them."""

    amounts: Tensor
    factor: Tensor

    def __init__(self, forms: int) -> None:
        super().__init__()
        self.register_buffer("amounts", torch.zeros(forms))
        self.register_buffer("factor", torch.ones(()))

    def forward(self, draft: Draft) -> tuple[Tensor, Tensor]:
        """The estimate [B, R, C], and each row's variance [B, R]."""
        return draft.base + (draft.forms * self.amounts).sum(dim=3), draft.variance * self.factor


class Refiner(nn.Module):
    """A network on top of a linear start. Its last layers begin at zero, so untrained it gives the start."""

    scales: Tensor
    """[F + K]: the usual size of each input."""
    steps: Tensor
    """[F]: the amount of each form that moves the result by about its error."""

    def __init__(self, layer: type[nn.Module], forms: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.start = LinearStart(forms)
        self.register_buffer("scales", torch.ones(forms + context))
        self.register_buffer("steps", torch.ones(forms))
        self.enter = nn.Sequential(nn.Linear(forms + context, width), nn.SiLU())
        self.layers = nn.ModuleList(layer(width) for _ in range(layers))
        self.amounts, self.spread = nn.Linear(width, forms), nn.Linear(width, 1)
        for parameter in (*self.amounts.parameters(), *self.spread.parameters()):
            nn.init.zeros_(parameter)

    @property
    def trained(self) -> bool:
        return bool(self.amounts.weight.any())

    def forward(self, draft: Draft, kernel: Tensor) -> tuple[Tensor, Tensor]:
        """The estimate [B, R, C], and each row's variance [B, R]. `kernel` [B, C, C] diffuses along rows."""
        inputs = torch.cat([draft.forms, draft.context], dim=3).div_(self.scales)
        # Bounded, so that a scan unlike any in training does not get a wild correction.
        pairs, kernel = self.enter(inputs.clamp_(-4, 4)), _shares(kernel)
        for layer in self.layers:
            pairs = layer(pairs, draft, kernel)
        amounts, rows = self.amounts(pairs).float(), (_shares(draft.valid).unsqueeze(2) @ pairs).squeeze(2)
        # The error is learned from the features, and has no say in them.
        spread = self.spread(rows.detach()).squeeze(2).float().clamp(-_MOST_LOG_VARIANCE, _MOST_LOG_VARIANCE)
        amounts = torch.addcmul(self.start.amounts, amounts, self.steps)
        return draft.base + (amounts * draft.forms).sum(
            dim=3
        ), draft.variance * self.start.factor * spread.exp()


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(dim=-1, keepdim=True).clamp_min(1e-12)
