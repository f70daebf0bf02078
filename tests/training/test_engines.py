"""What a GPU needs of every shipped config, as far as a CPU can show it."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from parcelle.core.config import shipped
from parcelle.corpus.selection import select
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import architecture, load_config
from parcelle.models.config import TrainConfig
from parcelle.pretraining.preparation import Pretraining
from parcelle.training import engines
from parcelle.training.engines import TorchEngine, bytes_per_scan
from tests.support.graphs import assert_same_weights, batch, model, small

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def shipped_model(cohort, placed_cohort):
    """Gives a config's objective, with no layer left at zero, and a batch for it."""

    @cache
    def build(name):
        config = load_config(name, ["train.epochs=0", *small(name) * (name == "large")])
        scans = select(placed_cohort, atlases=["schaefer100x7"]) if config.shares_weights else select(cohort)
        backbone, rows = Pretraining(config, scans, linked=[]).initial, np.arange(3)
        ((atlas, preprocessor),) = backbone.preprocessors.items()
        marked = preprocessor.for_training(scans, np.zeros(len(scans), bool), backbone.preprocessors)
        features = preprocessor.examples(marked[np.arange(len(scans)) < 3])
        plan = {"key": rows, "person": rows, "group": 0 * rows, "weight": np.ones(3, np.float32)}
        random = torch.Generator().manual_seed(0)
        for each in backbone.objective.parameters():
            each.data += 0.02 * torch.randn(each.shape, generator=random) * (not each.any())
        return backbone.objective, GraphBatch.unpack(atlas, features | plan)

    return lambda name: (copy.deepcopy(build(name)[0]), build(name)[1])


def output_of(name, objective, scans):
    """The loss or, for a model that has none without labels, the embedding."""
    if architecture(load_config(name).model.encoder).needs_labels:
        return objective.encoder.embed(scans)
    return objective(scans)["loss"]


def on_a_fake_gpu(work, objective, scans, monkeypatch):
    """Tensors without values, on the device `meta`, refuse to be mixed with any that is made on the CPU."""
    monkeypatch.setattr(
        FakeTensor, "is_cuda", property(lambda self: self.device.type == "meta"), raising=False
    )
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.amp.autocast("cpu", enabled=False))

    def moved(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in objective.modules():
            for name, each in list(module.named_parameters(recurse=False)):
                setattr(module, name, torch.nn.Parameter(moved(each), each.requires_grad))
            for name, each in list(module.named_buffers(recurse=False)):
                setattr(module, name, moved(each))
        extras = {name: moved(each) for name, each in scans.extras.items()}
        work(replace(scans, matrix=moved(scans.matrix), present=moved(scans.present), extras=extras))


@pytest.mark.parametrize("name", shipped("pretrain"))
def test_no_tensor_of_a_step_or_an_embedding_is_made_on_the_cpu(name, shipped_model, monkeypatch):
    objective, scans = shipped_model(name)

    def work(fake):
        for late in (False, True) if len(getattr(objective, "stages", ())) > 1 else (False,):
            output_of(name, objective.train(), replace(fake, second_half=late)).sum().backward()
        assert objective.eval().encoder.embed(fake).device.type == "meta"

    on_a_fake_gpu(work, objective, scans, monkeypatch)


def test_the_fake_gpu_catches_a_tensor_that_is_made_on_the_cpu(shipped_model, monkeypatch):
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        on_a_fake_gpu(lambda fake: fake.matrix + torch.eye(100), *shipped_model("default"), monkeypatch)


@pytest.mark.parametrize("name", shipped("pretrain"))
def test_bf16_changes_every_models_arithmetic_and_its_result_only_a_little(name, shipped_model):
    objective, scans = shipped_model(name)
    exact = output_of(name, objective.eval(), scans)
    objective.encoder.bf16 = True
    rounded = output_of(name, objective, scans)
    assert rounded.dtype == torch.float32 and 0 < (rounded - exact).norm() / exact.norm() < 0.05
    rounded.sum().backward()
    assert all(each.grad.isfinite().all() for each in objective.parameters() if each.grad is not None)


@pytest.mark.parametrize("name", ["default", "gmae", "gcl", "braingfm-diff"])
def test_micro_batches_give_the_losses_and_gradients_of_the_whole_batch(name):
    scans, found = batch(7, weight=np.array([1] * 6 + [0], np.float32)), []
    for size in (7, 3):
        engine = TorchEngine(model(name), TrainConfig(micro_batch=size), CPU)
        losses = engine.evaluate(scans), engine.step(scans, 6, 1e-3)
        found.append((losses, engine.moments()))  # After one step, Adam's first moment is the gradient.
    torch.testing.assert_close(found[1][0], found[0][0], rtol=1e-4, atol=1e-6)
    assert_same_weights(found[1][1], found[0][1], atol=1e-6)


@pytest.mark.parametrize("name", ["gmae", "gcl"])
def test_a_small_device_computes_few_scans_at_once(name, monkeypatch):
    objective, scans, sizes = model(name), batch(12), []
    monkeypatch.setattr(engines, "device_memory", lambda _: 3 * 4.5 * bytes_per_scan(model(name), scans))
    next(objective.encoder.layers.children()).register_forward_pre_hook(
        lambda _, given: sizes.append(len(given[0]))
    )
    TorchEngine(objective, TrainConfig(), CPU).step(scans, 12, 1e-3)
    assert max(sizes) == 4 * (2 if name == "gcl" else 1)  # GCL encodes two views of each scan.


def test_the_memory_of_a_scan_is_what_the_backward_pass_keeps():
    class Squares(engines.Objective):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(20, 20))

        def forward(self, scans):
            return {"loss": (scans.matrix * self.weight).exp().sum(dim=(1, 2))}

    assert bytes_per_scan(Squares(), batch()) == 4 * 20 * 20


def test_more_than_eight_shapes_are_all_compiled(monkeypatch):
    class Scaled(engines.Objective):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def forward(self, scans):
            return {"loss": (scans.matrix * self.weight).sum(dim=(1, 2))}

    graphs, real = [], engines.compiled
    torch.compiler.reset()
    monkeypatch.setattr(
        engines, "compiled", lambda *given: real(*given, backend=lambda graph, _: graphs.append(1) or graph)
    )
    engine = TorchEngine(Scaled(), TrainConfig(compile=True), CPU)
    for regions in range(8, 18):
        engine.step(batch(2, regions, dead=False), 2, 1e-3)
    assert len(graphs) == 10


def test_the_updates_are_those_of_torchs_own_adamw():
    config, scans = TrainConfig(weight_decay=0.3, betas=(0.8, 0.9), clip=1e9), batch(4)
    ours, theirs = TorchEngine(model("default"), config, CPU), model("default")
    optimizer = torch.optim.AdamW(theirs.parameters(), betas=config.betas, weight_decay=0)
    for rate in (0.01, 0.03, 0.02):
        ours.step(scans, 4, rate)
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = rate
        theirs(scans)["loss"].mean().backward()
        optimizer.step()
    assert_same_weights(ours.objective.state_dict(), theirs.state_dict(), atol=1e-5)
    assert all(each.any() for each in theirs.parameters())


def test_a_shared_matrix_that_no_step_uses_only_decays():
    objective = model("default")
    objective.unused = torch.nn.Parameter(torch.ones(2, 2))
    TorchEngine(objective, TrainConfig(weight_decay=0.3), CPU).step(batch(4), 4, 0.1)
    torch.testing.assert_close(objective.unused.data, torch.full((2, 2), 1 - 0.1 * 0.3))
