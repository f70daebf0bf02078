"""What Ray Train sets up for our workers. Its controller imports this, so this imports no torch."""

from ray.train.backend import Backend, BackendConfig


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class DevicesOnly(BackendConfig):
    """Ray Train assigns devices, and leaves the process group to us."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices
