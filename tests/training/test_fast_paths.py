"""Each fast path against the plain one, and what a GPU needs of a step."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from parcelle.graph import cpu
from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.models.config import TrainConfig
from parcelle.models.diffusion import encoders
from parcelle.training.engines import TorchEngine, compiled
from tests.support.autoencoder import ATLAS, build
from tests.support.graphs import features, model

CPU = torch.device("cpu")
NAMES = ["default", "braingfm-diff", "brain-hypergfm-diff", "gdt-diff", "autoencoder"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def case(name, cohort):
    """A model in training mode, and what makes its batch on a device."""
    if name == "autoencoder":
        atlas, (objective, scans) = ATLAS, build(cohort, "encoder.layers=2", "decoder.layers=1")
    else:
        atlas, objective, scans = "atlas", model(name, regions=40), features(5, 40)
    rows = np.arange(5)
    sampler = {"key": rows, "person": rows, "group": 0 * rows, "weight": np.ones(5, np.float32)}
    return objective.train(), lambda device: GraphBatch.unpack(atlas, scans | sampler, device)


def loss_and_gradients(objective, batch):
    loss = objective(batch)["loss"]
    return loss, torch.autograd.grad(loss.sum(), list(objective.parameters()))


def test_products_are_not_rounded_and_the_setting_does_not_outlast_them():
    first, second = torch.randn(2, 8, 200, 200, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with cpu.fast_products(CPU):
        product = first @ second
    assert (product - first.double() @ second.double()).abs().max() < 1e-3  # In bf16 it is about 0.2.
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.skipif(not cpu.onednn_is_better(), reason="this processor takes the plain path")
@pytest.mark.parametrize("name", NAMES)
def test_onednn_gives_the_plain_loss_and_gradients(case):
    objective, batch = case
    with cpu.fast_products(CPU):
        fast = loss_and_gradients(objective, batch(CPU))
    torch.testing.assert_close(fast, loss_and_gradients(objective, batch(CPU)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["default", "braingfm-diff", "autoencoder"])
def test_a_model_compiles_as_one_graph_with_the_plain_loss_and_gradients(case):
    objective, batch = case
    torch.compiler.reset()
    whole = compiled(objective, CPU, fullgraph=True, backend="aot_eager")
    found = (loss_and_gradients(each, batch(CPU)) for each in (whole, objective))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_compiled_noise_is_the_plain_noise():
    """It relies on integers that wrap around, which a C++ compiler may assume they never do."""

    def draw(keys):
        return Noise(keys).uniform(110), Noise(keys).pairs(110)

    keys = Noise(torch.arange(32)).stream("test").keys
    torch.testing.assert_close(torch.compile(draw)(keys), draw(keys))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tags = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.tags.update(operator.tags)
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize("name", NAMES)
def test_a_step_has_no_operator_whose_result_the_host_must_wait_for(case, monkeypatch):
    monkeypatch.setattr(encoders, "eager_on_cpu", lambda tensor: False)  # As on a GPU.
    objective, batch = case
    engine, waits = TorchEngine(objective, TrainConfig(), CPU), torch.Tag.data_dependent_output
    with Operators() as used:
        loss = engine.step(batch(CPU), 5, 1e-3)["loss"]
        assert not used.tags & {waits, torch.Tag.dynamic_output_shape}
        loss.sum().item()
    assert waits in used.tags


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("compile_", [False, True])
def test_a_gpu_trains_as_a_cpu_does_and_never_waits(case, compile_):
    objective, batch = case
    torch.compiler.reset()
    gpu = torch.device("cuda")
    fast = TorchEngine(copy.deepcopy(objective), TrainConfig(precision="fp32", compile=compile_), gpu)
    plain = TorchEngine(objective, TrainConfig(), CPU)
    for step in range(5):
        torch.cuda.set_sync_debug_mode("error" if step == 4 else "default")
        try:
            loss = fast.step(batch(gpu), 5, 1e-4)["loss"]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(loss.cpu(), plain.step(batch(CPU), 5, 1e-4)["loss"], rtol=0.01, atol=1e-3)


def test_the_step_benchmark_runs_without_ray_deepspeed_and_mlflow():
    script = """
import runpy, sys
sys.modules.update(ray=None, deepspeed=None, mlflow=None)
sys.argv[1:] = 'step autoencoder --regions 16 --batch 2'.split()
import benchmarks.speed.step
benchmarks.speed.step.LARGE = {'cpu': 64, 'cuda': 64}
runpy.run_module('benchmarks.speed.ratios', run_name='__main__')
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert "| GCL step | sparse PyG | 16 |" in done.stdout, done.stderr
    assert "| Autoencoder step |" in done.stdout, done.stderr
