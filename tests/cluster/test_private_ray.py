"""The command as a user runs it, with the Ray that it starts for itself."""

import signal
import sys

import pytest

import parcelle
from parcelle.workflows.pretrain import pretrain
from tests.support.graphs import SMALL, assert_same_weights
from tests.support.servers import addresses, alive, running, wait_for

SETTINGS = [*SMALL, "train.epochs=40", "train.batch_size=8", "train.checkpoint_seconds=0"]


@pytest.mark.slow
def test_a_run_outlives_a_killed_driver_and_a_sigterm_and_stays_on_loopback(cohort, home, tmp_path):
    command = [
        sys.executable,
        "-m",
        "parcelle",
        "pretrain",
        "transformer",
        "--data",
        cohort,
        "--name",
        "hardy",
        *SETTINGS,
    ]
    log = tmp_path / "log"

    def saved_step():
        return max(
            (int(file.name[4:13]) for file in home.glob("runs/hardy-*/checkpoints/*.safetensors")), default=0
        )

    def interrupt(number, *options):
        start = saved_step()
        with running([*command, *options], log) as driver:
            wait_for(lambda: saved_step() > start or driver.poll() is not None, "a checkpoint")
            assert driver.poll() is None, log.read_text()
            family = driver.children(recursive=True)
            used = addresses([driver, *family])
            driver.send_signal(number)
            driver.wait(120)
            wait_for(
                lambda: not alive(family),
                lambda: [each.cmdline() for each in alive(family)],
                seconds=20 if number == signal.SIGKILL else 2,
            )
        assert all(address.is_loopback for address in used), used
        return used

    assert interrupt(signal.SIGKILL, "cluster.workers=2", "train.zero_stage=2")
    assert interrupt(signal.SIGTERM, "cluster.engine=deepspeed")
    assert f"Stopped after step {saved_step()}." in log.read_text()
    assert not interrupt(signal.SIGINT)  # A lone worker starts no Ray, and so opens no socket.
    stopped = saved_step()
    assert f"Stopped after step {stopped}." in log.read_text()
    assert "Traceback" not in log.read_text()

    resumed, unbroken = (
        parcelle.load(pretrain("transformer", cohort, name, [*SETTINGS, "cluster.engine=torch"]).uri)
        for name in ("hardy", "unbroken")
    )
    assert (resumed.facts["resumed_from_step"], unbroken.facts["resumed_from_step"]) == (stopped, 0)
    assert_same_weights(
        resumed.backbone.objective.state_dict(), unbroken.backbone.objective.state_dict(), atol=1e-3
    )
