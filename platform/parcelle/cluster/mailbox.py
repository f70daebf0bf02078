"""How workers talk to the driver. `ray.train.report` takes seconds, and makes every worker wait."""

import ray


@ray.remote(num_cpus=0)
class Mailbox:
    """Messages stay packed in here, so that this process need not import torch."""

    def __init__(self) -> None:
        self._messages: list[tuple[str, bytes]] = []
        self._stop = False
        self._failed = False

    def post(self, kind: str, content: bytes) -> bool:
        """Returns whether the driver has asked for a stop."""
        self._messages.append((kind, content))
        self._failed |= kind == "error"
        return self._stop

    def failed(self) -> bool:
        return self._failed

    def collect(self, stop: bool) -> list[tuple[str, bytes]]:
        self._stop = stop
        messages, self._messages = self._messages, []
        return messages
