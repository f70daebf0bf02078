"""The networks that improve on a linear estimate, by weighing a few candidate corrections at each of its entries.

No weight belongs to an atlas: a network sees each entry's own figures, means over rows and over the scan, and what
diffusion brings from the entry's neighbours (diffusion paper, Eq. 17 and 26).
"""

from dataclasses import dataclass
from typing import cast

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

    def among(self, regions: Tensor) -> "Draft":
        """Of a square draft, the part between some `regions`, which are in ascending order."""
        if len(regions) == self.base.shape[1]:
            return self
        places, size = (regions[:, None] * self.base.shape[2] + regions).flatten(), (len(regions),) * 2
        base, valid = (each.flatten(1)[:, places].unflatten(1, size) for each in (self.base, self.valid))
        # They lie in memory a form at a time.
        forms, context = (
            each.movedim(3, 1).flatten(2).index_select(2, places).unflatten(2, size).movedim(1, 3)
            for each in (self.forms, self.context)
        )
        return Draft(base, forms, context, valid, self.variance[:, regions])


class PairLayer(nn.Module):
    """For [B, W, N, N] features, each of which is symmetric."""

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
        rows = _row_means(pairs, shares)
        scan = _shares(draft.valid.sum(dim=2)).unsqueeze(1) @ rows
        rows = (self.row(rows) + self.scan(scan)).mT.contiguous()
        spread = _mix(self.spread, pairs) * draft.valid.unsqueeze(1)
        first, second, local = spread.chunk(3, dim=1)
        paths = (first * shares.unsqueeze(1)) @ second
        diffused = kernel.unsqueeze(1) @ local @ kernel.mT.unsqueeze(1)
        mixed = torch.cat([paths + paths.mT, diffused], dim=1)
        hidden = _mix(self.own, pairs, _mix(self.gather, mixed, rows.unsqueeze(2) + rows.unsqueeze(3)))
        return _mix(self.out, F.silu(hidden), pairs)


class RowLayer(nn.Module):
    """For [B, W, R, N] features of R unmeasured regions and N measured ones. No row depends on another."""

    def __init__(self, width: int) -> None:
        super().__init__()
        mixed = max(width // 4, 1)
        self.own, self.row = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)
        self.spread, self.gather = nn.Linear(width, mixed), nn.Linear(mixed, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, pairs: Tensor, draft: Draft, kernel: Tensor) -> Tensor:
        # Two means: over all measured regions, and over those that the estimate rests on.
        means = [_row_means(pairs, _shares(each)) for each in (draft.valid, draft.base.square())]
        rows = self.row(torch.cat(means, dim=2)).mT.unsqueeze(3)
        spread = _mix(self.spread, pairs) * draft.valid.unsqueeze(1)
        diffused = (spread.flatten(1, 2) @ kernel.mT).view(spread.shape)
        hidden = _mix(self.own, pairs, _mix(self.gather, diffused) + rows)
        return _mix(self.out, F.silu(hidden), pairs)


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
        return draft.base + torch.einsum(
            "brcf,f->brc", draft.forms, self.amounts
        ), draft.variance * self.factor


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
        forms, (linear, activation) = draft.forms.movedim(3, 1), self.enter
        inputs = torch.cat([forms, draft.context.movedim(3, 1)], dim=1).div_(self.scales.view(-1, 1, 1))
        # Bounded, so that a scan unlike any in training does not get a wild correction.
        pairs, kernel = activation(_mix(cast(nn.Linear, linear), inputs.clamp_(-4, 4))), _shares(kernel)
        for layer in self.layers:
            pairs = layer(pairs, draft, kernel)
        rows = _row_means(pairs.detach(), _shares(draft.valid))
        # The error is learned from the features, and has no say in them.
        spread = self.spread(rows).squeeze(2).float().clamp(-_MOST_LOG_VARIANCE, _MOST_LOG_VARIANCE)
        start, steps = self.start.amounts.view(-1, 1, 1), self.steps.view(-1, 1, 1)
        amounts = torch.addcmul(start, _mix(self.amounts, pairs).float(), steps)
        return draft.base + (amounts * forms).sum(dim=1), draft.variance * self.start.factor * spread.exp()


def _mix(layer: nn.Linear, planes: Tensor, onto: Tensor | None = None) -> Tensor:
    """A layer on [B, W, R, C], added `onto` others. With so few features, a plane for each is the quickest layout."""
    weight = layer.weight.expand(len(planes), -1, -1)
    if onto is None:
        mixed = torch.bmm(weight, planes.flatten(2))
    else:
        mixed = torch.baddbmm(onto.flatten(2), weight, planes.flatten(2))
    return (mixed if layer.bias is None else mixed.add_(layer.bias.unsqueeze(1))).unflatten(
        2, planes.shape[2:]
    )


def _row_means(planes: Tensor, shares: Tensor) -> Tensor:
    """[B, W, R, C], [B, R, C] -> [B, R, W]."""
    return (planes * shares.unsqueeze(1)).sum(dim=3).mT


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(dim=-1, keepdim=True).clamp_min(1e-12)
