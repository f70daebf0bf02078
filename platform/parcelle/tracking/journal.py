"""A training run's record in MLflow. Training goes on whatever happens to MLflow."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from parcelle.tracking.client import TrackingError
from parcelle.tracking.runs import TrackedRun

_SECONDS_PER_WRITE = 10
_SECONDS_AFTER_FAILURE = 300

logger = logging.getLogger(__name__)


class Journal:
    """A training run's curves, written to MLflow in batches.

    Training goes on whatever happens to MLflow: what could not be written is tried again later.
    """

    def __init__(self, name: str, key: str, params: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        self._start = lambda: TrackedRun.start(name, params, tags, key)
        self._run: TrackedRun | None = None
        self._unwritten: dict[int, Mapping[str, float]] = {}
        self._next_write = 0.0

    def note(self, metrics: Mapping[str, float], step: int) -> None:
        self._unwritten[step] = metrics
        if time.monotonic() >= self._next_write:
            try:
                self.flush()
                self._next_write = time.monotonic() + _SECONDS_PER_WRITE
            except TrackingError as error:
                logger.warning("%s\nTraining goes on, and the model will be saved.", error)
                self._next_write = time.monotonic() + _SECONDS_AFTER_FAILURE

    def flush(self) -> TrackedRun:
        self._run = self._run or self._start()
        self._run.log_many(self._unwritten)
        self._unwritten = {}
        return self._run

    def abandon(self, status: str) -> None:
        """Mark a run that has started as KILLED or FAILED, if MLflow lets us."""
        if self._run:
            with suppress(TrackingError):
                self.flush().finish(status)
