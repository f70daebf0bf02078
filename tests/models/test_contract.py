"""What must hold for every encoder, structure, objective and readout."""

import itertools
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from parcelle.atlases.atlas import Atlas
from parcelle.core.config import shipped
from parcelle.graph.config import GraphConfig
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.diffusion.config import KINDS, NodesConfig
from parcelle.models.rows import ConnectivityRows
from parcelle.training.in_memory import fit_in_memory
from tests.support.graphs import SMALL, batch, features, model


def choices(section, key):
    return get_args(section.model_fields[key].annotation)


READOUTS = choices(NodesConfig, "readout")
KERNELS = itertools.cycle(choices(GraphConfig, "kernel"))
COMBINATIONS = [
    (
        f"model.encoder={encoder}",
        f"graph.structure={structure}",
        f"objective.kind={kind}",
        f"model.readout={readout}",
        f"graph.kernel={next(KERNELS)}",
        "graph.neighbours=4" if structure == "hypergraph" else "graph.density=0.2",
    )
    for encoder, structure in itertools.product(("transformer", "gdt"), choices(GraphConfig, "structure"))
    for kind, readout in itertools.product(KINDS, READOUTS)
]


@pytest.fixture(params=COMBINATIONS, ids=lambda keys: "-".join(key.split("=")[1] for key in keys))
def overrides(request):
    return request.param


def losses(objective, scans):
    """The loss of the first stage and of the last."""
    return torch.stack([objective(replace(scans, second_half=late))["loss"] for late in (False, True)])


def test_loss_is_finite_with_dead_regions_and_reaches_every_weight(overrides):
    objective = model("gmae", *overrides)
    loss = losses(objective, batch())
    assert loss.isfinite().all()
    loss.sum().backward()
    for name, parameter in objective.named_parameters():
        if name == "encoder.readout.query" and "objective.kind=gmae" in overrides:
            assert parameter.grad is None  # GMAE has no use for a readout.
        else:
            assert parameter.grad.isfinite().all(), name
            assert parameter.grad.abs().max() > 0, name


def test_loss_falls_and_the_bundle_round_trips(overrides, tmp_path):
    config = load_config("gmae", [*SMALL, *overrides, "train.epochs=8", "train.learning_rate=0.002"])
    scans, arrays = (
        features(),
        {"mean": batch().matrix[2].numpy(), "centre": np.zeros(1), "scale": np.ones(1)},
    )
    backbone = Backbone.untrained(config, {"atlas": ConnectivityRows(config, Atlas("atlas", 20), arrays)})
    # Validation has fixed noise. Each half is checked alone, since a staged objective changes its loss midway.
    curve = fit_in_memory(
        backbone.objective, config.train, 0, {"atlas": scans}, {"atlas": scans}
    ).validation_losses
    assert curve[3] < curve[0]
    assert curve[7] < curve[4]

    Model(backbone).save(tmp_path)
    together = backbone.embed_features("atlas", scans)
    np.testing.assert_array_equal(Model.load(tmp_path).backbone.embed_features("atlas", scans), together)
    alone = backbone.embed_features("atlas", {name: array[1:2] for name, array in scans.items()})
    np.testing.assert_allclose(alone[0], together[1], atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in shipped("pretrain")
        if load_config(name).model.encoder in ("transformer", "gdt", "kernel")
    ],
)
def test_shipped_configs_have_a_finite_loss_in_bf16_too(name):
    objective = model(name)
    exact = objective(batch())["loss"]
    objective.encoder.bf16 = True
    torch.testing.assert_close(objective(batch())["loss"], exact, rtol=0.05, atol=0.02)


@pytest.mark.parametrize("regions", [64, 1000])
def test_atlases_of_any_size_train(regions):
    assert model("brain-hypergfm-diff", regions=regions)(batch(2, regions))["loss"].isfinite().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "name", ["default", "transformer", "braingfm-diff", "brain-hypergfm-diff", "gdt-diff"]
)
def test_a_gpu_gives_the_loss_of_a_cpu(name):
    objective, scans = model(name), batch()
    expected = objective(scans)["loss"]
    moved = {key: value.cuda() for key, value in scans.extras.items()}
    scans = replace(scans, matrix=scans.matrix.cuda(), present=scans.present.cuda(), extras=moved)
    torch.testing.assert_close(objective.cuda()(scans)["loss"].cpu(), expected, rtol=1e-3, atol=1e-3)
