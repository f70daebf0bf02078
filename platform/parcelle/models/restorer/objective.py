"""The restorer's networks, and the three things that they learn without labels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch, to_square
from parcelle.graph.diffusion import diffusion_energy, diffusion_kernel, drop_probability
from parcelle.graph.noise import Noise
from parcelle.graph.structures import build_structure, restrict, take_block, take_rows
from parcelle.models.base import Encoder, Fitted, Losses, Objective
from parcelle.models.restorer import conditioning, shrinkage
from parcelle.models.restorer.conditioning import Regression, connections, draft_weights, identity
from parcelle.models.restorer.config import RestorerConfig
from parcelle.models.restorer.fitting import Example, fit_start, keep_gains
from parcelle.models.restorer.network import Draft, PairLayer, Refiner, RowLayer


class Restorer(Encoder):
    """A network for each task."""

    def __init__(self, config: RestorerConfig) -> None:
        super().__init__()
        self.graph = config.graph
        width, layers = config.model.width, config.model.layers
        rows = (RowLayer, conditioning.FORMS, conditioning.CONTEXT, 2 * width // 3, layers)
        self.tasks = nn.ModuleDict(
            {
                "fill": Refiner(*rows),
                "paired": Refiner(*rows),
                "shrink": Refiner(PairLayer, shrinkage.FORMS, shrinkage.CONTEXT, width, layers),
            }
        )

    def kernel(self, matrix: Tensor, regions: Tensor) -> Tensor:
        return diffusion_kernel(build_structure(matrix, regions, self.graph), self.graph)

    def embed(self, batch: GraphBatch) -> Tensor:
        """The scan's connections, with those of dead regions regressed on the rest."""
        matrix, reference = _with_diagonals(batch)
        everyone = torch.arange(matrix.shape[1], device=matrix.device).expand(len(batch), -1)
        weights, residual = Regression.under(reference, batch.present, batch.extras["evidence"]).of(everyone)
        dead = ~batch.present
        weights = torch.where(dead.unsqueeze(2), weights, identity(matrix))
        filled = weights @ matrix @ weights.mT + restrict(residual, dead)
        rows, columns = torch.triu_indices(matrix.shape[1], matrix.shape[2], 1, device=matrix.device)
        return filled[:, rows, columns]


class Restoration(Objective):
    encoder: Restorer

    def __init__(self, config: RestorerConfig, fitted: Fitted) -> None:
        super().__init__()
        self.settings, self.guidance = config.examples, config.objective.guidance
        self.encoder = Restorer(config)

    def forward(self, batch: GraphBatch) -> Losses:
        """Each task's squared error over what its linear start expects. `loss` adds the misfit of the stated error."""
        losses = {"loss": batch.matrix.new_zeros(len(batch))}
        for example in self.examples(batch):
            network = cast(Refiner, self.encoder.tasks[example.task])
            with self.encoder.mixed_precision(batch.matrix.device):
                estimate, variance = network(example.draft, example.kernel)
            error, usual = (
                example.error(estimate),
                example.expected(example.draft.variance * network.start.factor),
            )
            taught = example.steadied_error(estimate) if example.task == "shrink" else error
            surprise = error.detach() / example.expected(variance)
            stated = surprise - surprise.clamp_min(1e-6).log() - 1  # The Gaussian deviance.
            losses[example.task] = error / usual
            losses["loss"] = losses["loss"] + taught / usual + stated * example.exists
        return losses

    def start(self, batches: Iterable[GraphBatch]) -> None:
        fit_start(self.encoder.tasks, (each for batch in batches for each in self.examples(batch)))

    def settle(self, initial: Self, batches: Iterable[GraphBatch]) -> None:
        examples = ((each, batch.extras["person"]) for batch in batches for each in self.examples(batch))
        keep_gains(self.encoder.tasks, initial.encoder.tasks, examples)

    def mask_probability(self, batch: GraphBatch) -> Tensor:
        energy = diffusion_energy(self.encoder.kernel(batch.matrix, batch.present), batch.matrix)
        return drop_probability(energy, batch.present, self.settings.hidden, self.guidance)

    @torch.no_grad()
    def examples(self, batch: GraphBatch) -> list[Example]:
        """One for each task that the batch's atlas has material for."""
        noise = Noise(batch.extras["key"])
        found = [self._hidden_regions(batch, noise.stream("fill"))]
        if "stretch" in batch.extras:
            found.append(self._stretch(batch, noise.stream("shrink")))
        if "partner_live" in batch.extras:
            found.append(self._other_atlas(batch, noise.stream("atlas")))
        return found

    def hide(self, batch: GraphBatch, reference: Tensor, noise: Noise) -> Tensor:
        """[B, N] bool. Regions are drawn by Eq. 15 and 16: singly or, in half the scans, one with those like it."""
        present, (amount, together) = batch.present, noise.stream("kind").uniform(2).unbind(dim=1)
        order = noise.uniform(present.shape[1]).logit() - self.mask_probability(batch).logit(eps=1e-6)
        first = order.masked_fill(~present, torch.inf).argmin(dim=1, keepdim=True)
        order = torch.where(together.unsqueeze(1) < 0.5, -take_rows(reference, first).squeeze(1), order)
        count = (2 * self.settings.hidden * amount * present.sum(dim=1)).ceil()
        return order.masked_fill(~present, torch.inf).argsort(dim=1).argsort(dim=1) < count.unsqueeze(1)

    def _hidden_regions(self, batch: GraphBatch, noise: Noise) -> Example:
        (whole, reference), evidence = _with_diagonals(batch), batch.extras["evidence"]
        hidden = self.hide(batch, reference, noise)
        measured = batch.present & ~hidden
        rows, counted = _draw(hidden, self.settings.regions // 3, noise.stream("rows"))
        matrix, regression = restrict(whole, measured), Regression.under(reference, measured, evidence)
        weights, residual = regression.of(rows)
        return Example(
            "fill",
            draft_weights(matrix, regression, weights, residual),
            self.encoder.kernel(matrix, measured),
            lambda weights: torch.cat(connections(matrix, weights, residual), dim=2),
            torch.cat([take_rows(whole, rows), take_block(whole, rows)], dim=2),
            torch.cat([counted.unsqueeze(2) * measured.unsqueeze(1), _pairs(counted) / 2], dim=2),
        )

    def _other_atlas(self, batch: GraphBatch, noise: Noise) -> Example:
        (matrix, reference), extras = _with_diagonals(batch), batch.extras
        rows, counted = _draw(extras["partner_live"], self.settings.regions // 2, noise)
        weights = take_rows(extras["partner_weights"], rows)
        residual = take_block(extras["partner_among"][:, 0], rows)
        regression = Regression.under(reference, batch.present, extras["evidence"])
        draft = draft_weights(matrix, regression, weights, residual)
        return Example(
            "paired",
            replace(draft, variance=draft.variance * extras["partner_doubt"]),
            self.encoder.kernel(matrix, batch.present),
            lambda weights: connections(matrix, weights, residual)[1],
            take_block(extras["partner_among"][:, 1], rows),
            # When a scan is restored, its dead regions are filled in first.
            _pairs(counted) * batch.present.all(dim=1).view(-1, 1, 1),
        )

    def _stretch(self, batch: GraphBatch, noise: Noise) -> Example:
        cut = (noise.uniform(1).squeeze(1) * batch.extras["stretch"].shape[1]).long()
        scans = torch.arange(len(batch), device=cut.device)
        pairs, live, noises = (
            batch.extras[name][scans, cut] for name in ("stretch", "stretch_live", "stretch_noise")
        )
        planes = (
            to_square(pairs.flatten(0, 1), live.shape[1]).unflatten(0, (len(batch), -1)).permute(0, 2, 3, 1)
        )
        base, forms, context, answer = planes.split([1, shrinkage.FORMS, shrinkage.CONTEXT, 1], dim=3)
        draft = Draft(base.squeeze(3), forms, context, _pairs(live), noises[:, :1].expand_as(live))
        kernel = self.encoder.kernel(draft.base, live)
        return Example(
            "shrink", draft, kernel, lambda estimate: estimate, answer.squeeze(3), draft.valid, noises[:, 1]
        )


def _with_diagonals(batch: GraphBatch) -> tuple[Tensor, Tensor]:
    """The scans' matrices and their references."""
    reference = to_square(batch.extras["reference"], batch.present.shape[1])
    return batch.matrix + torch.diag_embed(batch.present.float()), reference + identity(reference)


def _draw(among: Tensor, most: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Up to `most` of the [B, N] regions: their indices [B, R], and 1 for those that count."""
    rows = (noise.uniform(among.shape[1]) + among).topk(min(most, among.shape[1]), dim=1).indices
    return rows, among.gather(1, rows).float()


def _pairs(live: Tensor) -> Tensor:
    """[B, R] -> [B, R, R]: 1 for two different live regions."""
    pairs = live.float().unsqueeze(2) * live.unsqueeze(1)
    return pairs * (1 - identity(pairs))
