"""Connect to the user's Ray cluster, or start a private one that stays on loopback."""

import json
import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import cores
from parcelle.core.process import environment

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

PRIVATE_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    # Despite its name, this is what makes Ray use 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    # Other users of this machine can reach loopback too. Ray keeps the first token that a process sees.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_worker_niceness": "0",
    # A process that reads for training is idle between passes, and a new one takes seconds to start.
    "RAY_idle_worker_killing_time_threshold_ms": "300000",
    # Less to start: no machine is preempted here, and nothing collects metrics.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_prestart_worker_first_driver": "0",
}
"""With `private_home`, these keep a Ray from listening beyond this machine or calling out."""


def private_home(folder: Path) -> dict[str, str]:
    """The environment to start Ray in. Its head asks cloud metadata addresses who it is, unless it finds this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


def has_cluster() -> bool:
    """Whether the user has given us a Ray to use."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return connected or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """Be connected to Ray. Enter this before anything imports it: Ray reads some settings on import."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
    else:
        with _join(os.environ["RAY_ADDRESS"]) if has_cluster() else _private():
            yield


@contextmanager
def _join(address: str) -> Iterator[None]:
    if address.startswith(("http", "ray://")):
        raise ParcelleError(
            f"RAY_ADDRESS={address} cannot run a training driver.",
            "Submit the command with `ray job submit`, or on a node of the cluster set RAY_ADDRESS=auto.",
        )
    import ray

    directory = Path.cwd()
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=_our_code())
    except ConnectionError as error:
        raise ParcelleError(
            f"No Ray answers at RAY_ADDRESS={address}.", "Unset it to use this machine."
        ) from error
    try:
        if "working_dir_files" in directory.parts:
            _wait_for_unpacking()
            os.chdir(directory)
        yield
    finally:
        ray.shutdown()


def _wait_for_unpacking() -> None:
    """Wait until every node has unpacked the job's directory.

    A node that shares our disk unpacks it over the copy that we run from, and imports would fail meanwhile.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0)(lambda: None)
    nodes = (
        NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in ray.nodes() if node["Alive"]
    )
    ray.get([task.options(scheduling_strategy=node).remote() for node in nodes])


def _our_code() -> dict[str, list[str]]:
    """Send this copy of parcelle to the nodes, so that all run the same code, unless the job sends its own."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    sent = "py_modules" in (job.get("runtime_env") or {})
    return {} if sent else {"py_modules": [str(Path(__file__).resolve().parents[1])]}


@contextmanager
def _private() -> Iterator[None]:
    with ExitStack() as stack:
        # Ray's sockets live here, and a socket's path may be only about 100 characters long.
        short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 24 else "/tmp"
        folder = stack.enter_context(
            tempfile.TemporaryDirectory("", "pray", short, ignore_cleanup_errors=True)
        )
        real_home = str(Path.home())
        stack.enter_context(environment(PRIVATE_SETTINGS))
        import ray
        from ray._private import ray_constants

        from parcelle.training.devices import usable_gpus

        # The caller may have imported Ray before us, and so before the setting above.
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        before = set(psutil.Process().children())
        stack.callback(ray.shutdown)  # If it is interrupted while it starts.
        with environment(private_home(Path(folder))):
            ray.init(
                "local",
                num_cpus=cores(),
                num_gpus=usable_gpus(),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                runtime_env={"env_vars": {"HOME": real_home}},
                _temp_dir=folder,
            )
        started = [str(child.pid) for child in set(psutil.Process().children()) - before]
        command = [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), folder, *started]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
            try:
                yield
            finally:
                ray.shutdown()
