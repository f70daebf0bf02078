"""The progress of a training run: a live bar on a terminal, and a line now and then in a log."""

from collections import deque
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

if TYPE_CHECKING:
    from parcelle.training.loop import Report

_SECONDS_PER_LINE = 30


class TrainingProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._bar = Progress(
            BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}"), console=self._console
        )
        self._task = self._bar.add_task("")
        self._recent: deque[Report] = deque(maxlen=50)
        self._validation = ""
        self._printed_at = 0.0

    def __enter__(self) -> "TrainingProgress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def __call__(self, report: "Report") -> None:
        if self._recent and report.step <= self._recent[-1].step:
            self._recent.clear()  # Another run has begun, or this one went back to a checkpoint.
            self._validation = ""
        self._recent.append(report)
        if "validation_loss" in report.metrics:
            self._validation = f"  validation {report.metrics['validation_loss']:.4f}"
        text, first = f"loss {report.metrics['loss']:.4f}{self._validation}", self._recent[0]
        if (seconds := report.time - first.time) > 0:
            left = (report.total_steps - report.step) * seconds / (report.step - first.step)
            rate = (report.scans_seen - first.scans_seen) / seconds
            text += f"  {rate:,.0f} scans/s  {timedelta(seconds=round(left))} left"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=report.step, total=report.total_steps, description=text)
            self._bar.start()
            if report.step == report.total_steps:
                self._bar.stop()
        elif "epoch" in report.metrics or report.time - self._printed_at > _SECONDS_PER_LINE:
            self._console.print(f"step {report.step}/{report.total_steps}  {text}", soft_wrap=True)
            self._printed_at = report.time
