"""Run a command in a process of its own, and kill it before one of its writes or limit the size of its files."""

import io
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from parcelle.cli.main import main
from parcelle.core.storage import Location

_COMMANDS = "analyze demo embed evaluate finetune generate ingest inspect models predict pretrain synth"
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *(f"parcelle.workflows.{name}" for name in _COMMANDS.split()),
        "parcelle.pretraining.stages",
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
    os.environ["PARCELLE_HOME"] = str(home)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        status = main(words)
    pipe.send(Ending(status, said.getvalue(), writes))
