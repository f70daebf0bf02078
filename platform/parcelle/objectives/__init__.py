"""Objectives: modules from a batch to named losses."""

from collections.abc import Callable
from functools import partial

import torch

from parcelle.config.pretrain import PretrainConfig
from parcelle.models.encoder import Fitted
from parcelle.models.graph_transformer import GraphDiffusionTransformer, GraphTransformer
from parcelle.objectives.diffusion import DiffusionPretraining
from parcelle.objectives.objective import Objective
from parcelle.objectives.reconstruction import Reconstruction

OBJECTIVES: dict[str, Callable[[PretrainConfig, Fitted], Objective]] = {
    "transformer": partial(DiffusionPretraining, GraphTransformer),
    "gdt": partial(DiffusionPretraining, GraphDiffusionTransformer),
    "autoencoder": Reconstruction,
}
"""By `model.encoder`."""


def build_objective(config: PretrainConfig, fitted: Fitted) -> Objective:
    """An untrained model. Its weights depend on `config.seed`, and not on the caller's random state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return OBJECTIVES[config.model.encoder](config, fitted)
