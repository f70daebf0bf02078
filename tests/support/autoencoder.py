"""A small autoencoder for tests."""

import numpy as np
import torch

from parcelle.corpus.selection import select
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config

ATLAS = "synthetic20"


def build(cohort, *settings, regions=12):
    """An objective whose every weight is non-zero, and the features of five scans with no dead region."""
    settings = [f"regions={regions}", "latents=4", "gradients=5", *settings]
    config = load_config("autoencoder-paper", [f"autoencoder.{setting}" for setting in settings])
    scans = select(cohort, "dead_regions == 0")
    preprocessor = CoarseInput.fit(config, scans[np.arange(len(scans)) < 12])
    objective = Backbone.untrained(config, {ATLAS: preprocessor}).objective
    generator = torch.Generator().manual_seed(0)
    for parameter in objective.parameters():
        parameter.data += 0.03 * torch.randn(parameter.shape, generator=generator)
    features = preprocessor.read(scans[np.arange(len(scans)) < 5]) | {"key": np.arange(5)}
    if "volumes" in features:
        features["volumes"] = np.array([12, 7, 10, 12, 9])
    return objective, features
