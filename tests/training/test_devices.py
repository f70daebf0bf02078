"""Other people's machines, by the values that torch and nvidia-smi give on them."""

import re

import pytest
import torch

from parcelle.core.errors import ParcelleError
from parcelle.training.devices import diagnose_torch, usable_gpus
from parcelle.training.engines import local_device

MACHINES = {  # torch's CUDA, whether it starts, the card, its capability, and what the doctor says.
    "Mac": (None, False, None, None, "uses the CPU"),
    "laptop": ("13.0", False, None, None, "cpu build is gigabytes smaller"),
    "CPU build": (None, False, "NVIDIA A100, 580.65", (8, 0), "built without CUDA"),
    "old driver": ("13.0", False, "NVIDIA A100, 535.54", (8, 0), "driver 535.54.*cu126"),
    "old card": ("13.0", True, "Tesla V100, 580.65", (7, 0), "as old as Tesla V100.*cu126"),
    "good": ("13.0", True, "NVIDIA A100, 580.65", (8, 0), "uses 2 GPU"),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_a_gpu_counts_only_if_torch_can_use_it(machine, monkeypatch, tmp_path):
    cuda, starts, card, capability, said = MACHINES[machine]
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2 * bool(cuda and card))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card.partition(",")[0])
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if card:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    good = machine == "good"
    assert (usable_gpus(), local_device().type) == ((2, "cuda") if good else (0, "cpu"))
    fits, description = diagnose_torch()
    assert fits == (good or not card)
    assert re.search(said, description)
    if not good:
        with pytest.raises(ParcelleError, match=r"cluster.device=gpu, but torch"):
            local_device("gpu")
