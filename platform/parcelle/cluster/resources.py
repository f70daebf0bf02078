"""How many workers to start, what each gets, and whether they all see the same storage."""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parcelle.config.pretrain import ClusterConfig
from parcelle.errors import ParcelleError
from parcelle.storage import Location

# These models are small: more threads on one batch only wait for each other.
_MOST_THREADS = 8


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: float
    gpu: bool
    placement: str = "PACK"

    def __str__(self) -> str:
        each = "a GPU" if self.gpu else f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return (
            f"{self.workers} Ray worker{'s' * (self.workers > 1)} with {each}{' each' * (self.workers > 1)}"
        )

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def on_every_node(function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """The function's result on each node, by the node's name."""
    task = ray.remote(num_cpus=0)(function)
    running = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})": task.options(
            scheduling_strategy=on_node(node["NodeID"])
        ).remote(*arguments)
        for node in live_nodes()
    }
    return dict(zip(running, ray.get(list(running.values())), strict=True))


def allocate(config: ClusterConfig, batch_size: int, most_threads: int = _MOST_THREADS) -> Allocation:
    """A worker per GPU, or else one CPU worker, unless `cluster.workers` says otherwise."""
    nodes = [node["Resources"] for node in live_nodes()]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    gpu = config.device == "gpu" or (config.device == "auto" and gpus > 0)
    workers = config.workers or (min(max(gpus, 1), batch_size) if gpu else 1)
    for cpus in (*range(min(most_threads, 2) if gpu else most_threads, 0, -1), 0.5):
        places = (min(node.get("CPU", 0) // cpus, node.get("GPU", 0) if gpu else workers) for node in nodes)
        if sum(places) >= workers:
            return Allocation(workers, cpus, gpu)
    if config.autoscaling:
        return Allocation(workers, 1, gpu)
    cores = int(sum(node.get("CPU", 0) for node in nodes))
    raise ParcelleError(
        f"cluster.workers={workers} needs {'a GPU' if gpu else 'half a core'} for each worker, but Ray has "
        f"{cores} cores and {gpus} GPUs. Ask for fewer{', or for cluster.device=cpu' * gpu}; if the "
        "cluster grows on demand, set cluster.autoscaling=true."
    )


def everywhere(config: ClusterConfig) -> Allocation:
    """A worker on every GPU or, without GPUs, on every node."""
    found = allocate(config.model_copy(update={"workers": None}), batch_size=sys.maxsize, most_threads=1)
    nodes = sum(node["Resources"].get("CPU", 0) >= 1 for node in live_nodes())
    return found if found.gpu else Allocation(nodes, 1, False, "STRICT_SPREAD")


def capacity(allocation: Allocation) -> int:
    """How many such allocations fit in the cluster at once."""
    resource, each = ("GPU", 1) if allocation.gpu else ("CPU", allocation.cpus)
    return max(int(ray.cluster_resources().get(resource, 0) // (each * allocation.workers)), 1)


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
            raise ParcelleError(f"Node {', '.join(blind)} cannot see {location}. {cure}")


def require_shared(root: Location) -> None:
    """A folder of the same name on each node's own disk is not shared, so look for a new file in it."""
    marker = root / f"shared-{uuid.uuid4().hex}"
    marker.write(b"")
    try:
        require_visible(
            marker, "Set cluster.storage to a shared folder or an s3:// URI that all nodes can reach."
        )
    finally:
        marker.remove()
