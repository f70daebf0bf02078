"""Run a job on Ray Train workers, and relay their progress to the driver.

After a failure the driver starts new workers on the nodes that are left. Ray Train would wait for the lost ones.
"""

import logging
import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import psutil
import ray
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from parcelle.cluster.control import DevicesOnly, Mailbox
from parcelle.cluster.resources import (
    Allocation,
    await_lost_nodes,
    hide_unreserved_gpus,
    on_node,
    require_room,
)
from parcelle.cluster.streaming import RayReader
from parcelle.core.errors import ParcelleError
from parcelle.core.process import keep_freed_memory
from parcelle.core.storage import StorageError
from parcelle.training.job import Job, Result
from parcelle.training.loop import Callbacks, Diverged, Report

logger = logging.getLogger(__name__)

_TIMEOUT = timedelta(minutes=10)


@contextmanager
def _process_group() -> Iterator[torch.device]:
    """Join the other workers, and give this worker's device.

    They meet on the address that Ray itself uses. Ray Train's own process group would listen on every interface.
    """
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank, workers = context.get_world_rank(), context.get_world_size()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    own, address, listening = ray.util.get_node_ip_address(), None, None
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            # Gloo would use the address of the host's name, which on Debian is 127.0.1.1.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if rank == 0:
        server = socket.create_server((own, 0), family=socket.AF_INET6 if ":" in own else socket.AF_INET)
        address, listening = server.getsockname()[:2], server.detach()
    host, port = broadcast_from_rank_zero(address)
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(workers),
        LOCAL_RANK=str(device.index or 0),  # DeepSpeed takes this as the device's number.
        LOCAL_WORLD_SIZE=str(context.get_local_world_size()),
        DS_ACCELERATOR=device.type,
    )
    store = dist.TCPStore(host, port, workers, rank == 0, _TIMEOUT, master_listen_fd=listening)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=_TIMEOUT)
    yield device
    dist.destroy_process_group()


def _post(mailbox: Any, kind: str, content: object) -> Any:
    return mailbox.post.remote(kind, ray.cloudpickle.dumps(content))


class _Relay(logging.Handler):
    """The first worker's side of the mailbox. It never waits for the message that it has just sent."""

    def __init__(self, mailbox: Any) -> None:
        super().__init__(logging.WARNING)
        self._mailbox, self._answer, self._stop = mailbox, None, False

    def emit(self, record: logging.LogRecord) -> None:
        _post(self._mailbox, "warning", record.getMessage())

    def report(self, report: Report) -> None:
        self._stop = bool(self._answer and ray.get(self._answer))
        self._answer = _post(self._mailbox, "report", report)

    def should_stop(self) -> bool:
        return self._stop


def _work(job: Job, mailbox: Any, threads: int) -> None:
    """What each worker runs. It resumes from the last checkpoint."""
    rank = ray.train.get_context().get_world_rank()
    hide_unreserved_gpus()
    torch.set_num_threads(threads)
    keep_freed_memory()
    relay = _Relay(mailbox)
    if rank == 0:
        logging.getLogger("parcelle").addHandler(relay)
    try:
        with _process_group() as device:
            stream = partial(job.feed.stream, RayReader(job.feed.caches), device)
            result = job.run(device, stream, Callbacks(relay.report, relay.should_stop))
    except ParcelleError as error:
        ray.get(_post(mailbox, "crash" if isinstance(error, StorageError) else "error", error))
        if not isinstance(error, Diverged):
            raise  # The other workers are waiting for this one, until Ray Train ends them.
    else:
        if rank == 0:
            ray.get(_post(mailbox, "result", result))


def train(allocation: Allocation, job: Job, callbacks: Callbacks) -> Result:
    workers, restarts = allocation, job.config.cluster.restarts
    for restart in range(restarts + 1):
        if restart:
            await_lost_nodes(callbacks.should_stop)
            workers = allocation.on_nodes_left()
        require_room([workers.each] * workers.workers, workers, callbacks.should_stop)
        if callbacks.should_stop():
            raise KeyboardInterrupt("Stopped. The same command resumes from the last checkpoint.")
        if restart:
            logger.warning(
                "Going on from the last checkpoint, on %s (restart %d of %d).", workers, restart, restarts
            )
        said = _attempt(workers, job, callbacks)
        if "error" in said:
            raise said["error"]  # Starting again would not cure it.
        if "result" in said:
            return said["result"]
        logger.warning("Training was interrupted: a worker, a node or the storage failed.")
        logger.debug("The workers said: %s", said.get("crash"))
    raise ParcelleError(
        f"Training failed, also after {restarts} restarts (cluster.restarts). The workers said:\n{said.get('crash')}\n",
        "The same command resumes it.",
    )


def _attempt(allocation: Allocation, job: Job, callbacks: Callbacks) -> dict[str, Any]:
    """Run one group of workers until it ends. Returns its `result`, its `error`, or what made it `crash`."""
    here = on_node(ray.get_runtime_context().get_node_id())
    mailbox = Mailbox.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
    said: dict[str, Any] = {}

    def fit() -> None:
        try:
            _trainer(allocation, job, mailbox).fit()
        except Exception as error:
            said.setdefault("crash", error)

    # In a thread, so that signals reach our handlers and not Ray Train's, which abort without saving.
    thread = threading.Thread(target=fit, daemon=True)
    thread.start()
    callbacks.meanwhile()
    running = True
    while running:
        thread.join(0.5)
        running = thread.is_alive()
        try:
            messages = ray.get(mailbox.collect.remote(callbacks.should_stop()))
        except ray.exceptions.RayError as error:
            raise ParcelleError(
                "Ray was stopped.", "The same command resumes from the last checkpoint."
            ) from error
        for kind, packed in messages:
            said[kind] = content = ray.cloudpickle.loads(packed)
            if kind == "report":
                callbacks.report(content)
            elif kind == "warning":
                logger.warning(content)
    return said


def _trainer(allocation: Allocation, job: Job, mailbox: Any) -> DataParallelTrainer:
    system, path = (job.checkpoints.folder / f"ray-{uuid.uuid4().hex[:8]}").resolve()
    return DataParallelTrainer(
        lambda: _work(job, mailbox, allocation.threads),
        backend_config=DevicesOnly(),
        scaling_config=ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=allocation.gpu,
            resources_per_worker={"CPU": allocation.cpus},
            placement_strategy=allocation.placement,
        ),
        run_config=RunConfig(
            name="train",
            storage_path=path,
            storage_filesystem=system,
            failure_config=FailureConfig(
                max_failures=0, controller_failure_limit=0, max_preemption_failures=0
            ),
            # Only the training thread gets more: with two teams of threads, OpenMP sleeps after every operation.
            worker_runtime_env={"env_vars": {"OMP_NUM_THREADS": "1"}},
        ),
    )
