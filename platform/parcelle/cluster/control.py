"""What runs beside the training workers, in processes that should not have to import torch."""

import ray
from ray.train.backend import Backend, BackendConfig


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class DevicesOnly(BackendConfig):
    """Ray Train assigns devices, and leaves the process group to us."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


@ray.remote(num_cpus=0)
class Mailbox:
    """Carries pickled messages from the workers to the driver, and a request to stop the other way.

    `ray.train.report` would take seconds for each, and make all the workers wait.
    """

    def __init__(self) -> None:
        self._messages: list[tuple[str, bytes]] = []
        self._stop = False

    def post(self, kind: str, content: bytes) -> bool:
        """Returns whether the driver has asked for a stop."""
        self._messages.append((kind, content))
        return self._stop

    def collect(self, stop: bool) -> list[tuple[str, bytes]]:
        self._stop = stop
        messages, self._messages = self._messages, []
        return messages
