"""Which GPUs torch can use. Ray also counts Apple's, and NVIDIA cards that this build of torch cannot drive."""

import os
import re
import shutil
import subprocess

import psutil
import torch

from parcelle.core.errors import ParcelleError

GPU_SHARE = "PARCELLE_GPU_SHARE"
"""The environment variable that tells a task what part of its GPU it has reserved."""


def cuda_fault() -> ParcelleError | None:
    """Why torch can use no CUDA device here. None if it can."""
    built, cuda = f"torch {torch.__version__}", torch.version.cuda
    older = "Install PyTorch's cu126 build of it."
    if not torch.cuda.is_available():
        if not cuda:
            return ParcelleError(
                f"{built} is built without CUDA.", "For an NVIDIA card, install a CUDA build."
            )
        cure = "Update the driver." if cuda.startswith("12.") else older
        return ParcelleError(f"{built} finds no card with a driver that runs CUDA {cuda}.", cure)
    targets = [int(each) for each in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    for device in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(device)
        if 10 * major + minor < min(targets, default=0):
            return ParcelleError(
                f"{built} has no code for a card as old as {torch.cuda.get_device_name(device)}.", older
            )
    return None


def usable_gpus() -> int:
    return 0 if cuda_fault() else torch.cuda.device_count()


def device_memory(device: torch.device) -> float:
    """The bytes that this process can count on. They are not the free ones, so that each run decides alike."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory * float(os.environ.get(GPU_SHARE, 1))
    return psutil.virtual_memory().total / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def diagnose_torch() -> tuple[bool, str]:
    """Whether this build of torch can use the NVIDIA cards that are here, and a description."""
    built, fault = f"torch {torch.__version__}", cuda_fault()
    if not fault:
        return True, f"{built} uses {torch.cuda.device_count()} GPU(s)"
    if card := _nvidia_card():
        return False, f"{card} is not used: {fault}"
    spare = "; PyTorch's cpu build is gigabytes smaller" if torch.version.cuda else ""
    return True, f"{built} uses the CPU, as there is no NVIDIA card{spare}"


def _nvidia_card() -> str | None:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    name, _, driver = answer.stdout.partition("\n")[0].rpartition(", ")
    return f"{name} (driver {driver})" if name and not answer.returncode else None
