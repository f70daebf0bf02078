"""How many workers to start, what each gets, how long to wait for them, and whether they see the same storage."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.graph.cpu import MOST_THREADS
from parcelle.models.config import ClusterConfig
from parcelle.training.devices import cuda_fault

Resources = dict[str, float]

WAIT_SECONDS = "PARCELLE_WAIT_SECONDS"
"""The environment variable that limits any wait for a cluster's resources."""
_DEFAULT_WAIT, _FIRST_NOTICE, _NOTICE_EVERY = 900, 5, 60
LEAST_GPU_SHARE = 0.25
_NODE_ANSWERS_WITHIN = 90
"""Seconds. Ray declares a silent node dead after about a minute."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: float
    gpu: bool
    placement: str = "PACK"
    share: float = 1
    """The part of its GPU that a worker reserves."""

    def __str__(self) -> str:
        each = "a GPU" if self.gpu else f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return (
            f"{self.workers} Ray worker{'s' * (self.workers > 1)} with {each}{' each' * (self.workers > 1)}"
        )

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)

    @property
    def each(self) -> Resources:
        return {"CPU": self.cpus, "GPU": self.share} if self.gpu else {"CPU": self.cpus}

    def copies(self) -> int:
        """How many such allocations fit in the cluster at once."""
        return places_for(self.each) // self.workers

    def on_nodes_left(self) -> "Allocation":
        """As many of these workers as still fit, with fewer cores if need be. If none does, one to wait for."""
        for cpus in (self.cpus, *range(int(self.cpus) - 1, 0, -1)):
            if places := places_for(replace(self, cpus=cpus).each):
                return replace(self, workers=min(self.workers, places), cpus=cpus)
        return replace(self, workers=1)


def places_for(needs: Mapping[str, float]) -> int:
    """How many tasks with these needs the live nodes could hold, if they were idle."""
    return int(sum(min(node.get(kind, 0) // amount for kind, amount in needs.items()) for node in _live()))


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _live() -> list[Resources]:
    return [node["Resources"] for node in live_nodes()]


def total(kind: str) -> int:
    """How many of a resource, "CPU" or "GPU", the live nodes have."""
    return int(sum(node.get(kind, 0) for node in _live()))


def autoscaler_answers() -> bool:
    """Whether an autoscaler runs that says which requests it cannot meet. Ray's older one does not."""
    return is_autoscaler_v2(fetch_from_server=True)


@dataclass
class Wait:
    """A wait for resources, which says what it is for, and ends in an error at its limit."""

    what: object
    began: float = field(default_factory=time.monotonic)
    _next_notice: float = _FIRST_NOTICE

    def check(self) -> None:
        """Call this about once a second for as long as the wait lasts."""
        waited, limit = time.monotonic() - self.began, _wait_limit()
        if waited < min(limit, self._next_notice):
            return
        free = ray.available_resources()
        state = (
            f"Ray has {total('CPU')} cores and {total('GPU')} GPUs, of which {free.get('CPU', 0):g} and "
            f"{free.get('GPU', 0):g} are free."
        )
        if waited >= limit:
            raise ParcelleError(
                f"Gave up after waiting {limit:g} s for {self.what}. {state}",
                f"Add or free nodes and repeat the command, or set {WAIT_SECONDS} to wait longer.",
            )
        logger.warning("Waiting for %s, for %.0f s more at most. %s", self.what, limit - waited, state)
        self._next_notice = waited + _NOTICE_EVERY


def _wait_limit() -> float:
    given = os.environ.get(WAIT_SECONDS) or str(_DEFAULT_WAIT)
    if not given.isdecimal():
        raise ParcelleError(f"{WAIT_SECONDS} is {given!r}.", "Set it to a whole number of seconds.")
    return float(given)


def wait_for_room(
    bundles: list[Resources], what: object, should_stop: Callable[[], bool] = lambda: False
) -> bool:
    """Wait until the bundles are free at once. An autoscaler adds nodes for them; False if it says that it cannot."""
    group, wait, autoscales = placement_group(bundles), Wait(what), autoscaler_answers()
    try:
        while not group.wait(1) and not should_stop():
            if autoscales:  # No public API of Ray says whether the nodes will come.
                status = ray._private.worker.global_worker.gcs_client.get_cluster_status()
                state = GetClusterStatusReply.FromString(status).autoscaling_state
                if any(group.id.hex() in each.details for each in state.infeasible_gang_resource_requests):
                    return False
            wait.check()
        return True
    finally:
        remove_placement_group(group)


def require_room(
    bundles: list[Resources], what: object, should_stop: Callable[[], bool] = lambda: False
) -> None:
    if not wait_for_room(bundles, what, should_stop):
        raise ParcelleError(
            f"The cluster has no node for {what}, and its autoscaler cannot add one.",
            "Add a node, and repeat the command.",
        )


def find_gpus() -> bool:
    """Whether Ray counts any GPU. If it has none yet, its autoscaler is asked for one."""
    if not total("GPU") and autoscaler_answers():
        return wait_for_room([{"GPU": 1}], "a GPU")
    return total("GPU") > 0


def gpu_share(fits: int) -> float:
    """The part of a GPU for each of several fits, so that they run at once and no GPU is idle."""
    return next((share for share in (1, 0.5) if fits * share <= total("GPU")), LEAST_GPU_SHARE)


def await_lost_nodes(should_stop: Callable[[], bool]) -> None:
    """Wait until each node has answered, or Ray has declared it dead. Until then, Ray lists a lost one as alive."""
    ping, end = ray.remote(num_cpus=0, max_retries=0)(lambda: None), time.monotonic() + _NODE_ANSWERS_WITHIN
    silent = [node["NodeID"] for node in live_nodes()]
    while silent and time.monotonic() < end and not should_stop():
        asked = {node: ping.options(scheduling_strategy=on_node(node)).remote() for node in silent}
        ray.wait(list(asked.values()), num_returns=len(asked), timeout=5)
        alive = {node["NodeID"] for node in live_nodes()}
        if silent := [node for node in silent if node in alive and not _has_answered(asked[node])]:
            time.sleep(1)


def _has_answered(task: ray.ObjectRef) -> bool:
    try:
        ray.get(task, timeout=0)
    except ray.exceptions.RayError:
        return False
    return True


def hide_unreserved_gpus() -> None:
    """Ray shows every GPU to a worker that reserved none. Call this before torch looks for them."""
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def on_every_node(
    function: Callable[..., Any], *arguments: Any, having: str | None = None, fresh: bool = False
) -> dict[str, Any]:
    """The function's result on each node, or each `having` a resource, by the node's name.

    A `fresh` process is not used again: once torch has looked for GPUs, Ray can no longer choose those that it sees.
    """
    task = ray.remote(num_cpus=0, max_calls=int(fresh))(function)
    running = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})": task.options(
            scheduling_strategy=on_node(node["NodeID"])
        ).remote(*arguments)
        for node in live_nodes()
        if not having or node["Resources"].get(having)
    }
    return dict(zip(running, ray.get(list(running.values())), strict=True))


def allocate(config: ClusterConfig, most_workers: int, most_threads: int | None = None) -> Allocation:
    """A worker for each GPU, up to `most_workers`, or else one on CPUs, unless `cluster.workers` is set."""
    if config.device == "auto" and not find_gpus():
        _grow(config, gpu=False)  # The nodes that come may have GPUs after all.
    gpu = config.device == "gpu" or (config.device == "auto" and total("GPU") > 0)
    _grow(config, gpu)
    gpu = gpu and _torch_can_use_gpus(config)
    workers = config.workers or (min(max(total("GPU"), 1), most_workers) if gpu else 1)
    for cpus in (*range(most_threads or (2 if gpu else MOST_THREADS), 0, -1), 0.5):
        if (allocation := Allocation(workers, cpus, gpu)).copies():
            return allocation
    raise ParcelleError(
        f"cluster.workers={workers} needs {'a GPU' if gpu else 'half a core'} for each worker, but Ray has "
        f"{total('CPU')} cores and {total('GPU')} GPUs.",
        f"Ask for fewer{', or for cluster.device=cpu' * gpu}; if the cluster grows on demand, set "
        "cluster.autoscaling=true.",
    )


def _grow(config: ClusterConfig, gpu: bool) -> None:
    """Get nodes for the fewest workers that will do, if they are missing and can be had."""
    least = Allocation(config.workers or 1, 1, gpu)
    if replace(least, cpus=0.5).copies():
        return
    if config.autoscaling or autoscaler_answers():
        wait_for_room([least.each] * least.workers, least)


def _torch_can_use_gpus(config: ClusterConfig) -> bool:
    """Ray counts GPUs that torch cannot use, so ask torch on the nodes that have any."""
    answers = on_every_node(cuda_fault, having="GPU", fresh=True)
    for node, fault in answers.items():
        if fault and (config.device == "gpu" or not all(answers.values())):
            raise ParcelleError(
                f"Ray counts a GPU on node {node}, but {fault.problem}",
                f"{fault.cure} Or use cluster.device=cpu.",
            )
        if fault:
            logger.warning("Using CPUs. Ray counts a GPU on node %s, but %s", node, fault)
            return False
    return True


def everywhere(config: ClusterConfig) -> Allocation:
    """A worker on every GPU or, without GPUs, on every node."""
    found = allocate(config.model_copy(update={"workers": None}), most_workers=sys.maxsize, most_threads=1)
    nodes = sum(node["Resources"].get("CPU", 0) >= 1 for node in live_nodes())
    return found if found.gpu else Allocation(nodes, 1, False, "STRICT_SPREAD")


def _sees(location: Location) -> bool:
    try:
        return location.exists()
    except (OSError, ParcelleError):
        return False


def require_visible(location: Location, cure: str) -> None:
    """Refuse a file or folder that only some nodes can see."""
    if len(live_nodes()) > 1:
        blind = [node for node, seen in on_every_node(_sees, location).items() if not seen]
        if blind:
            raise ParcelleError(f"Node {', '.join(blind)} cannot see {location}.", cure)


def require_shared(root: Location) -> None:
    """Refuse a folder that the nodes do not share. Each may have one of that name, so they look for a new file."""
    marker = root / f"shared-{uuid.uuid4().hex}"
    marker.write(b"")
    try:
        require_visible(
            marker, "Set cluster.storage to a shared folder or an s3:// URI that all nodes can reach."
        )
    finally:
        marker.remove()
