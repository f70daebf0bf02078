"""Give a model the atlases that it has never seen, from training scans and without their labels."""

import math

import numpy as np
import pandas as pd

from parcelle.core.parallel import threaded_map
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import architecture
from parcelle.models.config import TrainConfig
from parcelle.models.preprocessor import Preprocessor
from parcelle.study.study import Study
from parcelle.training.engines import local_device
from parcelle.training.in_memory import fit_in_memory


def read_features(preprocessor: Preprocessor, scans: Selection) -> Features:
    """The model's input for all of `scans`, which are on one atlas."""
    blocks = list(threaded_map(preprocessor.read, scans.blocks()))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def adapted(backbone: Backbone, study: Study, train: np.ndarray) -> Backbone:
    """`backbone` with preprocessing and layers for each of the study's atlases. Existing weights do not change."""
    scans = study.scans_of(train)
    unseen = {name: scans.on(name) for name in study.scans.atlases if name not in backbone.preprocessors}
    if not unseen:
        return backbone
    kind = backbone.inputs
    wider = backbone.extended({name: kind.fit(backbone.config, own) for name, own in unseen.items()})
    if study.recipe.mode != "scratch" and not architecture(backbone.config.model.encoder).needs_labels:
        _fit_new_layers(wider, set(backbone.objective.state_dict()), unseen, study)
    return wider


def _fit_new_layers(
    backbone: Backbone, pretrained: set[str], unseen: dict[str, Selection], study: Study
) -> None:
    """Train by the model's own pretraining objective, for about as many steps whatever the cohort's size."""
    settings, objective = study.recipe.adaptation, backbone.objective
    trainable = {name: each for name, each in objective.named_parameters() if each.requires_grad}
    if not trainable.keys() - pretrained:
        return
    random, budget = np.random.default_rng(study.recipe.seed), settings.steps * settings.batch_size
    features, steps = {}, 0
    for name, scans in unseen.items():
        some = scans[random.permutation(len(scans)) < budget]
        person = pd.factorize(study.groups[some.scans["_unit"]])[0]
        features[name] = read_features(backbone.preprocessors[name], some) | {"person": person}
        steps += math.ceil(len(some) / settings.batch_size)
    loop = TrainConfig(
        epochs=max(round(settings.steps * len(unseen) / steps), 1),
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
    )
    for name, parameter in trainable.items():
        parameter.requires_grad_(name not in pretrained)
    fit_in_memory(objective, loop, study.recipe.seed, features, device=local_device())
    for parameter in trainable.values():
        parameter.requires_grad_(True)
    objective.cpu()
