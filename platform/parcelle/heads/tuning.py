"""Train the whole encoder on labels: full fine-tuning, or training from scratch."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import log_softmax
from torch import Tensor, nn

from parcelle.core.errors import ParcelleError
from parcelle.graph.batch import Features, GraphBatch
from parcelle.heads.adaptation import read_features
from parcelle.heads.calibration import calibrate, transfer_calibration
from parcelle.heads.feature_sets import unit_means
from parcelle.heads.linear_score import EMBEDDING, LinearScore
from parcelle.heads.method import Fit, mean_over_atlases
from parcelle.heads.priors import Priors
from parcelle.models.backbone import Backbone
from parcelle.models.base import Encoder, Losses, Objective, PerAtlas
from parcelle.study.folds import subsample
from parcelle.study.study import Study
from parcelle.training.engines import local_device
from parcelle.training.in_memory import fit_in_memory
from parcelle.training.loop import Callbacks, Report

# Adam moves every weight by about the learning rate, so a score moves in proportion to the input's L1
# norm. Fixing that norm lets one rate serve embeddings of 16 numbers and of 25,000.
_INPUT_NORM = 100.0


class LinearHead(nn.Module):
    """The last layer. It starts at zero, so that its first gradients do not disturb a pretrained encoder."""

    centre: Tensor

    def __init__(self, embeddings: np.ndarray, outputs: int) -> None:
        """`embeddings` [n, E] are of training scans, and set the input's centre and scale."""
        super().__init__()
        centre = embeddings.mean(axis=0)
        self.register_buffer("centre", torch.tensor(centre))
        self.scale = _INPUT_NORM / max(float(np.abs(embeddings - centre).sum(axis=1).mean()), 1e-6)
        self.weights = nn.Parameter(torch.zeros(len(centre), outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def start_from(self, rule: LinearScore) -> None:
        self.weights.data.copy_(torch.tensor(rule.weights[EMBEDDING] / self.scale))

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) @ self.weights * self.scale + self.bias

    def rule(self) -> LinearScore:
        """The same scores, from raw embeddings."""
        centre, weights, bias = (
            each.detach().cpu().double().numpy() for each in (self.centre, self.weights, self.bias)
        )
        return LinearScore({EMBEDDING: weights}, -centre @ weights) * self.scale + bias


class Supervised(Objective):
    """The loss on labels, through the encoder and a head for each atlas.

    A batch brings each scan's `label`, which is a class's number or a standardised value, and its `importance`.
    """

    def __init__(self, encoder: Encoder, heads: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = PerAtlas(heads)

    def forward(self, batch: GraphBatch) -> Losses:
        embeddings, penalty = self.encoder.embed_for_labels(batch)
        scores, labels = self.heads[batch.atlas](embeddings), batch.extras["label"]
        if labels.is_floating_point():
            errors = (scores.squeeze(1) - labels).square()
        else:
            errors = F.cross_entropy(scores, labels, reduction="none")
        return {"loss": errors * batch.extras["importance"] + penalty}


class EpochChoice:
    """Chooses the epoch whose scores of held-out `units` have the lowest loss after calibration.

    The raw loss would choose too early: a network grows overconfident while its ranking still improves.
    """

    def __init__(self, study: Study, units: np.ndarray, labels: np.ndarray, patience: int | None) -> None:
        """`labels` covers all units of the study. Without `patience`, the last epoch is the best."""
        self._study, self._units, self._labels, self._patience = study, units, labels, patience
        self._scores: list[np.ndarray] = []
        self._losses: list[float] = []

    def add(self, scores: np.ndarray) -> None:
        """Record the next epoch's raw [units, K] scores."""
        self._scores.append(scores)
        self._losses.append(self._loss(scores, np.ones(len(scores), bool)))

    @property
    def best(self) -> int:
        """The best epoch so far, counting from 1."""
        return self._lowest(self._losses) + 1

    @property
    def out_of_patience(self) -> bool:
        return self._patience is not None and len(self._scores) - self.best >= self._patience

    def held_out_scores(self, random: np.random.Generator) -> np.ndarray:
        """Calibrated scores, with each half of the people scored at the epoch that the other half would choose.

        The best epoch's own scores would flatter the network, since they were chosen for being good.
        """
        half = np.isin(self._units, subsample(self._study, self._units, self._labels, 0.5, random, least=1))
        scores = np.empty_like(self._scores[0])
        for own in (half, ~half):
            others = ~own if (~own).any() else own
            raw = self._scores[self._lowest([self._loss(each, others) for each in self._scores])]
            scores[own] = calibrate(self._study.target, self._labels[self._units], raw)(raw[own])
        return scores

    def _lowest(self, losses: list[float]) -> int:
        return int(np.argmin(losses)) if self._patience else len(losses) - 1

    def _loss(self, scores: np.ndarray, rows: np.ndarray) -> float:
        target, labels = self._study.target, self._labels[self._units[rows]]
        calibrated = calibrate(target, labels, scores[rows])(scores[rows])
        if target.classes:
            return -float(np.vdot(target.indicators(labels), log_softmax(calibrated, axis=1)))
        return float(np.square(calibrated[:, 0] - labels).sum())


@dataclass(frozen=True)
class _Network:
    backbone: Backbone
    heads: dict[str, LinearHead]


class Tuning:
    """Sets some training people aside, to choose the epoch and to calibrate. Then it trains again on all of them."""

    def __init__(self, study: Study, backbone: Backbone, priors: Priors | None) -> None:
        """An atlas's head starts from the matching one of `priors`, or else at zero."""
        self._study, self._backbone, self._priors = study, backbone, priors
        self._scans = {atlas: study.scans.on(atlas) for atlas in study.scans.atlases}
        self._features = {
            atlas: read_features(backbone.preprocessor(atlas), scans) for atlas, scans in self._scans.items()
        }

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        study, recipe, target = self._study, self._study.recipe, self._study.target
        random = np.random.default_rng(recipe.seed)
        validation = subsample(study, train, labels, recipe.train.validation, random, least=1)
        learning = np.setdiff1d(train, validation)
        choice = EpochChoice(study, validation, labels, recipe.train.patience)
        chosen: list[_Network] = []

        def validate(network: _Network, epoch: int) -> bool:
            choice.add(self._scores(network, validation)[validation])
            if choice.best == epoch:
                chosen[:] = [deepcopy(network)]
            return choice.out_of_patience

        self._train(learning, labels, validate)
        (network,) = chosen
        raw = self._scores(network, np.arange(len(labels)))
        calibration = calibrate(target, labels[validation], raw[validation])
        if recipe.train.refit:
            network = self._train(train, labels, lambda _, epoch: epoch == choice.best)
            first, raw = raw, self._scores(network, np.arange(len(labels)))
            calibration = transfer_calibration(calibration, target, first[learning], raw[learning])

        scores = calibration(raw)
        scores[learning], scores[validation] = np.nan, choice.held_out_scores(random)
        rules = {atlas: calibration(head.rule()) for atlas, head in network.heads.items()}
        network.backbone.objective.zero_grad()
        network.backbone.objective.cpu()
        return Fit(scores, calibration(raw), rules, backbone=network.backbone)

    def _train(
        self, units: np.ndarray, labels: np.ndarray, done: Callable[[_Network, int], bool]
    ) -> _Network:
        """Learn from `units`. After each epoch, `done` is given its number and says whether to stop."""
        recipe, target = self._study.recipe, self._study.target
        spread = 1 if target.classes else labels[units].std() or 1
        examples = self._examples(
            units, labels if target.classes else (labels - labels[units].mean()) / spread
        )
        if missing := self._scans.keys() - examples.keys():
            raise ParcelleError(
                f"No scan on atlas {min(missing)} is left to train on after train.validation sets people "
                "aside.",
                "Add people, choose atlases with data.atlases, or use mode=probe.",
            )
        backbone = self._backbone.to(local_device())
        heads = {
            atlas: LinearHead(backbone.embed_features(atlas, each), target.outputs)
            for atlas, each in examples.items()
        }
        for atlas, head in heads.items():
            if self._priors and (start := self._priors.start(atlas)):
                head.start_from(start * (1 / spread))
        network, stop = _Network(backbone, heads), False

        def report(progress: Report) -> None:
            nonlocal stop
            stop = "epoch" in progress.metrics and done(network, int(progress.metrics["epoch"]))

        objective, loop = Supervised(backbone.objective.encoder, heads), recipe.train.loop(backbone.config)
        fit_in_memory(
            objective, loop, recipe.seed, examples, None, local_device(), Callbacks(report, lambda: stop)
        )
        return network

    def _scores(self, network: _Network, units: np.ndarray) -> np.ndarray:
        """Raw [all units, K] scores, which are zero but for `units`."""
        parts = []
        for atlas, scans in self._scans.items():
            if (rows := scans.scans["_unit"].isin(units).to_numpy()).any():
                features = {name: array[rows] for name, array in self._features[atlas].items()}
                embeddings, some = network.backbone.embed_features(atlas, features), scans[rows]
                scores = network.heads[atlas].rule()(embedding=embeddings)
                parts.append(unit_means(some, [(some, scores)]))
        return mean_over_atlases((len(self._study.units), self._study.target.outputs), parts)

    def _examples(self, units: np.ndarray, labels: np.ndarray) -> dict[str, Features]:
        """The scans of `units`, weighted so that each unit counts once, and each class equally."""
        examples = {}
        for atlas, features in self._features.items():
            unit = self._scans[atlas].scans["_unit"].to_numpy()
            rows = np.isin(unit, units)
            if not rows.any():
                continue
            own, importance = labels[unit[rows]], 1 / np.bincount(unit)[unit[rows]]
            if self._study.target.classes:
                importance /= np.bincount(own, importance)[own]
            extras = {"label": own, "importance": importance / importance.mean()}
            examples[atlas] = {name: array[rows] for name, array in features.items()} | extras
        return examples
