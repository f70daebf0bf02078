"""Train the whole encoder on labels: full fine-tuning, or training from scratch."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.graph.batch import Features
from parcelle.heads.adaptation import read_features
from parcelle.heads.calibration import calibrate, carried_over
from parcelle.heads.epoch_choice import EpochChoice
from parcelle.heads.feature_sets import unit_means
from parcelle.heads.linear_head import LinearHead
from parcelle.heads.method import Fit, Rule, mean_over_atlases
from parcelle.heads.priors import Priors
from parcelle.heads.supervised import Supervised
from parcelle.models.backbone import Backbone
from parcelle.study.sampling import subsample
from parcelle.study.study import Study
from parcelle.training.engines import local_device
from parcelle.training.in_memory import fit_in_memory
from parcelle.training.loop import Callbacks, Report


@dataclass(frozen=True)
class _Network:
    backbone: Backbone
    heads: dict[str, LinearHead]


class Tuning:
    """Some training people are set aside, to choose the epoch and to calibrate. Then everyone trains a new network."""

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
            calibration = carried_over(calibration, target, first[learning], raw[learning])

        scores = calibration(raw)
        scores[learning], scores[validation] = np.nan, choice.held_out_scores(random)
        rules = {}
        for atlas, head in network.heads.items():
            weights, bias = head.affine()
            rules[atlas] = Rule(weights * calibration.slopes, calibration(bias[None]))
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
            if self._priors and (start := self._priors.start(atlas)) is not None:
                head.start_from(start / spread)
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
                (weights, bias), some = network.heads[atlas].affine(), scans[rows]
                scores = network.backbone.embed_features(atlas, features) @ weights + bias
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
