"""What is solved for outside the loop: the linear start before training, and afterwards what to keep."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from parcelle.models.base import weighted_mean
from parcelle.models.restorer.network import Draft, Refiner

logger = logging.getLogger(__name__)

FEWEST_PEOPLE = 10
"""Held out. With fewer, a network's gain can't be told from chance."""
_RIDGE = 2.0
"""Every amount is drawn to zero as if by this many more examples."""
_STEADYING = 0.55
_NUDGE = 0.01
_STANDARD_ERRORS = 1.28


@dataclass(frozen=True)
class Example:
    """One task's question about each scan of a batch, and its answer."""

    task: str
    draft: Draft
    kernel: Tensor
    finish: Callable[[Tensor], Tensor]
    """From the estimate [B, R, C] to connections [B, R, K]."""
    answer: Tensor
    scored: Tensor
    """[B, R, K]: each connection's weight, which is 0 throughout for a scan that has no such example."""
    noise: Tensor | float = 0.0
    """[B]: the variance of the answer itself."""

    @property
    def exists(self) -> Tensor:
        return self.scored.flatten(1).any(dim=1)

    def error(self, estimate: Tensor) -> Tensor:
        """The mean squared error: -> [B]."""
        return weighted_mean((self.finish(estimate) - self.answer).square(), self.scored)

    def steadied_error(self, estimate: Tensor) -> Tensor:
        """`error` with less weight on each region's mean error, for answers that are symmetric and noisy.

        A short stretch's noise is largely common to whole rows, and would drown the rest of the gradient.
        """
        misses = (self.finish(estimate) - self.answer) * self.scored
        counts = self.scored.sum(dim=2, keepdim=True)
        rows = misses.sum(dim=2, keepdim=True) / counts.clamp_min(1)
        common = rows + rows.mT - weighted_mean(rows, counts).view(-1, 1, 1)
        return weighted_mean((misses - _STEADYING * common).square(), self.scored)

    def expected(self, variance: Tensor) -> Tensor:
        """The `error` that a variance [B, R] of each row stands for."""
        return (weighted_mean(variance, self.scored.sum(dim=2)) + self.noise).clamp_min(1e-6)


@torch.no_grad()
def fit_start(tasks: nn.ModuleDict, examples: Iterable[Example]) -> None:
    """One Gauss-Newton step from the drafts' bases, which is exact for short scans and nearly so for the rest."""
    sums: dict[str, list[tuple[Tensor, ...]]] = defaultdict(list)
    for example in examples:
        draft, exists = example.draft, example.exists
        base = example.finish(draft.base)
        slopes = [
            (example.finish(draft.base + _NUDGE * form) - base) / _NUDGE for form in draft.forms.unbind(dim=3)
        ]
        columns = torch.stack([*slopes, example.answer - base], dim=1).flatten(2)
        expected, scored = example.expected(draft.variance), example.scored.flatten(1)
        weights = scored / (scored.sum(dim=1).clamp_min(1) * expected).unsqueeze(1)
        valid = draft.valid * example.scored.any(dim=2, keepdim=True)
        inputs = torch.cat([draft.forms, draft.context], dim=3).square() * valid.unsqueeze(3)
        sums[example.task].append(
            (
                ((columns * weights.unsqueeze(1)) @ columns.mT).sum(dim=0).double(),
                (inputs.sum(dim=(1, 2)) / valid.sum(dim=(1, 2)).clamp_min(1).unsqueeze(1)).sum(dim=0),
                (example.noise / expected * exists).sum(),
                exists.sum(),
            )
        )
    for task, parts in sums.items():
        products, squares, noise, count = (torch.stack(each).sum(dim=0) for each in zip(*parts, strict=True))
        module, gram, pull = cast(Refiner, tasks[task]), products[:-1, :-1], products[:-1, -1]
        if count == 0 or module.trained:
            continue
        amounts = torch.linalg.solve(gram + torch.diag(gram.diagonal() * _RIDGE / count + 1e-9), pull)
        error = products[-1, -1] - 2 * amounts @ pull + amounts @ gram @ amounts
        module.start.amounts.copy_(amounts)
        module.start.factor.copy_(((error - noise + _RIDGE) / (count - noise + _RIDGE)).clamp_min(0.1))
        module.scales.copy_((squares / count).sqrt().clamp_min(1e-4))
        module.steps.copy_(
            (error / gram.diagonal().clamp_min(1e-9)).sqrt().clamp_max(100) / len(amounts) ** 0.5
        )


@torch.no_grad()
def keep_gains(
    tasks: nn.ModuleDict, initial: nn.ModuleDict, examples: Iterable[tuple[Example, Tensor]]
) -> None:
    """Put back each `initial` network that training did not clearly improve. Examples come with their [B] people."""
    gains: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for example, people in examples:
        before, variance = initial[example.task](example.draft, example.kernel)
        after, _ = tasks[example.task](example.draft, example.kernel)
        gain, exists = (
            (example.error(before) - example.error(after)) / example.expected(variance),
            example.exists,
        )
        for person, value in zip(people[exists].tolist(), gain[exists].tolist(), strict=True):
            gains[example.task][person].append(value)
    for task, module in tasks.items():
        each = torch.tensor([sum(values) / len(values) for values in gains[task].values()])
        if len(each) >= FEWEST_PEOPLE and each.mean() > _STANDARD_ERRORS * each.std() / len(each) ** 0.5:
            logger.info(
                "Training cut the squared error of `%s` by %.1f%%, on held-out people.",
                task,
                100 * each.mean(),
            )
            continue
        module.load_state_dict(initial[task].state_dict())
        if len(each):
            logger.info("`%s` stays as it started: %d held-out people show no clear gain.", task, len(each))
