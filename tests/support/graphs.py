"""Small batches and models for tests."""

import numpy as np
import torch

from parcelle.connectome.correlation import pack, pearson
from parcelle.core.config import has_key
from parcelle.corpus.synthetic import Population
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import build_objective, load_config

SMALL = ["model.width=16", "model.heads=2", "model.layers=2"]


def small(name):
    """What makes a config small."""
    return [each for each in SMALL if has_key(type(load_config(name)), each.partition("=")[0])]


def features(scans=6, regions=20, dead=True):
    series = [Population(regions).person(number)[1] for number in range(scans)]
    if dead:
        series[0][:, 3] = 0
        series[1][:, 3:] = np.nan
    matrices, present = zip(*map(pearson, series), strict=True)
    return {"triangle": pack(np.array(matrices, dtype=np.float32)), "present": np.array(present)}


def batch(scans=6, regions=20, dead=True, **extras):
    rows = np.arange(scans)
    plan = {"key": rows, "person": rows, "group": 0 * rows, "weight": np.ones(scans, np.float32)}
    return GraphBatch.unpack("atlas", features(scans, regions, dead) | plan | extras)


def mean_of(regions):
    return pearson(Population(regions).person(99)[1])[0]


def model(name, *overrides, regions=20):
    config = load_config(name, [*small(name), *overrides])
    return build_objective(config, {"atlas": {"mean": mean_of(regions)}})


def assert_same_weights(first, second, atol=0.0):
    assert first.keys() == second.keys()
    for name in first:
        torch.testing.assert_close(
            first[name], second[name], rtol=0, atol=atol, msg=lambda m, n=name: f"{n}: {m}"
        )
