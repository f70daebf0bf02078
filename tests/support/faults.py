"""Run a command in a process of its own, and kill it before one of its writes or limit the size of its files."""

import io
import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

from parcelle.cli.main import main
from parcelle.core.storage import Location
from parcelle.workflows import demo
from tests.support.restorer import SMALL
from tests.support.sweeps import trials_here

_COMMANDS = "analyze demo evaluate fetch generate inspect models restore sweep"  # demo imports the others.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *(f"parcelle.workflows.{name}" for name in _COMMANDS.split()),
        "parcelle.pretraining.stages",
        "nilearn.datasets",
        *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store", "torch._dynamo", "matplotlib.figure"),
    ]
)


@dataclass(frozen=True)
class Ending:
    status: int
    said: str = ""
    writes: int = 0


def start(words, home, kill_at=None, most_bytes=resource.RLIM_INFINITY):
    """Gives a function that waits for the command's `Ending`."""
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=_run, args=(words, home, kill_at, most_bytes, theirs))
    process.start()
    theirs.close()

    def wait():
        try:
            return ours.recv()
        except EOFError:
            process.join()
            return Ending(process.exitcode)
        finally:
            process.join()

    return wait


def _run(words, home, kill_at, most_bytes, pipe):
    from sqlalchemy import Engine, event

    writes = 0

    def write(*_):
        nonlocal writes
        writes += 1
        if writes == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    for name in ("move_to", "remove"):
        method = getattr(Location, name)
        setattr(Location, name, lambda *given, method=method: write() or method(*given))
    event.listen(Engine, "commit", write)
    sys.addaudithook(lambda name, _: write() if name in ("os.link", "os.rename", "shutil.copyfile") else None)
    os.environ.update(PARCELLE_HOME=str(home), no_proxy="127.0.0.1")
    if words[0] == "sweep":
        _small_sweep()
    if words[0] == "demo":
        _small_demo()
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        status = main(words)
    pipe.send(Ending(status, said.getvalue(), writes))


def _small_sweep():
    """Its trials stay in this process, where the faults reach their writes, and its report has no timings."""
    trials_here().start()
    patch("parcelle.sweeps.trials.time", monotonic=lambda: 0.0, time=time.time).start()


def _small_demo():
    """The demo has no settings, so its steps are given less to do."""

    def synth(out, scans, atlases, real=demo.synth, **design):
        return real(out, max(scans // 3, 30), atlases=["aal"], **design)

    def pretrain(config, data, name, overrides, on_report, real=demo.pretrain):
        small = SMALL if config == "restorer" else ["cluster.engine=torch"]
        return real(config, data, name, [*overrides, *small, "train.epochs=1"], on_report)

    def finetune(*given, real=demo.finetune, **options):
        return real(*given, ["folds.count=2", "folds.repeats=1"], **options)

    patch.multiple(demo, synth=synth, pretrain=pretrain, finetune=finetune).start()
