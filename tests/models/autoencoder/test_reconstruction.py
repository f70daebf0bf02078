import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from parcelle.connectome.correlation import present_pairs
from parcelle.graph.batch import GraphBatch
from parcelle.models.autoencoder import encoder, reconstruction
from parcelle.models.autoencoder.encoder import KeyedDropout
from tests.support import literal_autoencoder
from tests.support.autoencoder import ATLAS, build

DYNAMICS = ["dynamics.enabled=true", "dynamics.volumes=12"]
VARIANTS = {
    "paper": [],
    "factors": ["factors=true"],
    "tangent factors": ["factors=true", "factor_scores=tangent"],
    "no alignment": ["align=false"],
    "no edge conditioning": ["encoder.edge_conditioning=false"],
    "no memory": ["decoder.memory=false"],
    "edge-only": ["nodes=constant"],
    "graph measures": ["nodes=measures"],
    "dynamics": DYNAMICS,
    "factors and dynamics": ["factors=true", *DYNAMICS],
}


def in_double(batch):
    extras = {
        name: each.double() if each.is_floating_point() else each for name, each in batch.extras.items()
    }
    return replace(batch, matrix=batch.matrix.double(), extras=extras)


@pytest.mark.parametrize(
    ("regions", "settings"),
    [(12, []), (11, ["encoder.edge_width=3"]), (9, ["encoder.edge_width=1"]), (12, DYNAMICS)],
)
@pytest.mark.parametrize("cached", [2**18, 2**11])
def test_losses_and_gradients_match_the_literal_equations(cohort, monkeypatch, regions, settings, cached):
    for module in (encoder, reconstruction):
        monkeypatch.setattr(module, "_CACHED_VALUES", cached)
    objective, features = build(cohort, *settings, regions=regions)
    objective, batch = objective.double(), in_double(GraphBatch.unpack(ATLAS, features))
    ours, literal = objective(batch)["loss"], literal_autoencoder.losses(objective, batch)
    torch.testing.assert_close(ours, literal, rtol=1e-9, atol=0)
    names, parameters = zip(*objective.named_parameters(), strict=True)
    found, expected = (
        dict(zip(names, torch.autograd.grad(loss.sum(), parameters), strict=True)) for loss in (ours, literal)
    )
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-12)
    assert all(gradient.any() for gradient in found.values())


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_scan_has_the_same_loss_alone_or_in_a_group_even_with_dropout(cohort, variant):
    objective, features = build(cohort, *VARIANTS[variant])
    evaluated = objective(GraphBatch.unpack(ATLAS, features))["matrix"]
    together = objective.train()(GraphBatch.unpack(ATLAS, features))
    alone = objective(GraphBatch.unpack(ATLAS, {name: each[3:4] for name, each in features.items()}))
    torch.testing.assert_close(alone["loss"], together["loss"][3:4], rtol=1e-4, atol=0)
    assert not torch.allclose(together["matrix"], evaluated)


@pytest.mark.parametrize("variant", VARIANTS)
def test_what_a_dead_region_holds_changes_nothing(cohort, variant):
    objective, features = build(cohort, *VARIANTS[variant])
    features["present"] = features["present"] & (np.arange(12) != 4)
    changed = copy.deepcopy(features)
    changed["triangle"][~present_pairs(features["present"])] = 0.9
    changed["nodes"][:, 4] = 7
    before, after = (objective(GraphBatch.unpack(ATLAS, each))["loss"] for each in (features, changed))
    torch.testing.assert_close(before, after)
    after.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())


@pytest.mark.parametrize(
    ("settings", "reads"), [(["encoder.edge_conditioning=false"], False), (["nodes=constant"], True)]
)
def test_without_edge_conditioning_the_encoder_never_reads_the_matrix(cohort, settings, reads):
    objective, features = build(cohort, *settings)
    halved = features | {"triangle": features["triangle"] / 2}
    one, other = (objective.encoder.embed(GraphBatch.unpack(ATLAS, each)) for each in (features, halved))
    assert torch.equal(one, other) != reads


def test_the_factor_models_step_is_the_gradient_of_its_squared_error(cohort):
    objective, features = build(cohort, "factors=true")
    model, batch = objective.encoder.factors[ATLAS], GraphBatch.unpack(ATLAS, features)
    matrix = batch.matrix + torch.eye(12)
    scores = ((matrix - model.mean).flatten(1) @ model.projection.T).requires_grad_()
    (gradient,) = torch.autograd.grad(
        (model.decode(scores * model.sizes) - matrix).square().sum() / 4, scores
    )
    found = model.encode(matrix, torch.ones_like(matrix, dtype=torch.bool))
    torch.testing.assert_close(found / model.sizes, scores - model.step * gradient, rtol=1e-4, atol=1e-5)


def test_keyed_dropout_drops_its_share_independently_and_keeps_the_mean():
    drop, ones = KeyedDropout(0.2, torch.arange(400)), torch.ones(400, 16, 12)
    first, second = drop(ones), drop(ones)
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean() == pytest.approx(1, abs=0.01)
    for one, other in ((first, second), (first[:, 1:], first[:, :-1]), (first[..., 1:], first[..., :-1])):
        assert abs(np.corrcoef(one.flatten(), other.flatten())[0, 1]) < 0.02
