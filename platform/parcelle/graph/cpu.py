"""Settings under which torch runs these small models faster on a CPU, with the same results."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

MOST_THREADS = 8
"""More threads on one batch only wait for each other."""


def eager_on_cpu(tensor: torch.Tensor) -> bool:
    """Whether its values are at hand, so that shapes may depend on them. On a GPU, the host would have to wait."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """Limit torch's threads. By itself it counts the machine's cores, not those that a container or job may use."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, count))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """Give fp32 matrix products to oneDNN where that is faster and as exact: MKL uses no AVX-512 on AMD.

    There, a training step of a graph transformer is 1.5 times as fast.
    """
    if device.type != "cpu" or not onednn_is_better():
        yield
        return
    # Fused attention makes a call for every small block, which costs too much in oneDNN.
    with _onednn(), sdpa_kernel(SDPBackend.MATH):
        yield


@contextmanager
def _onednn() -> Iterator[None]:
    """torch uses oneDNN only if rounding to bf16 is allowed. oneDNN does round only on a processor with AMX."""
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before


@cache
def onednn_is_better() -> bool:
    abilities = torch.cpu.get_capabilities()
    if not abilities.get("avx512_bf16") or abilities.get("amx_tile"):
        return False
    # Confirm that nothing is rounded to bf16: a product with the identity is exact only if nothing is.
    values = torch.linspace(1, 2, 256**2).view(256, 256)
    with _onednn():
        return torch.equal(values @ torch.eye(256), values)
