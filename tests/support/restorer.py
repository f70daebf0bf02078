"""Scans with a known covariance, and restorers to try on them."""

import numpy as np
import torch

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config

SMALL = [
    "model.width=8",
    "model.layers=1",
    "examples.regions=16",
    "examples.stretches=2",
    "cluster.engine=torch",
]


def planted(people=24, regions=30, volumes=80, seed=0):
    """Scans of people whose loadings on five signals differ, and each one's true correlation matrix."""
    common, random = np.random.default_rng(0).normal(0.3, 1, (regions, 5)), np.random.default_rng(seed + 1)
    series, truths = [], []
    for _ in range(people):
        loadings = common + random.normal(0, 0.25, common.shape)
        series.append(random.normal(size=(volumes, 5)) @ loadings.T + random.normal(size=(volumes, regions)))
        covariance = loadings @ loadings.T + np.eye(regions)
        truths.append(covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))
    return Connectomes.from_series(Atlas("planted", regions), series), np.array(truths)


def blank(*overrides):
    """A restorer that has seen no scan."""
    return Backbone.untrained(load_config("restorer", [*SMALL, *overrides]), {})


def wild():
    """One whose networks make large corrections at random."""
    backbone = blank()
    generator = torch.Generator().manual_seed(0)
    for parameter in backbone.objective.parameters():
        parameter.data = 0.3 * torch.randn(parameter.shape, generator=generator)
    return backbone


def lowest_eigenvalue(scans):
    return np.linalg.eigvalsh(unpack(scans.triangles).astype(float)).min()
