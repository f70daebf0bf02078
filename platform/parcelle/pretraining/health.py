"""The checks of `parcelle doctor`, which find out in a minute what would fail an hour into a run."""

import socket
import uuid
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist

from parcelle.cluster.session import ray_session
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, run_storage
from parcelle.corpus.selection import select
from parcelle.corpus.synthetic import Population, write_cohort
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import build_objective, load_config
from parcelle.models.config import PretrainConfig
from parcelle.pretraining.preparation import Pretraining
from parcelle.tracking.client import shown_uri
from parcelle.tracking.runs import probe_tracking
from parcelle.training.devices import diagnose_torch
from parcelle.training.feed import split_records
from parcelle.training.job import Job, Result
from parcelle.training.loop import Callbacks, Stream

STEPS = 20
_BF16_TOLERANCE = 0.05


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class WorkerHealth:
    host: str
    device: str
    sum_of_ranks: int
    weight_sum: float
    bf16_error: float
    """The relative error of an embedding in bf16."""


@dataclass(frozen=True)
class HealthResult(Result):
    workers: list[WorkerHealth]


class HealthJob(Job):
    """A job that also tests each worker's device and their collectives."""

    def run(self, device: torch.device, stream: Stream, callbacks: Callbacks) -> HealthResult:
        result = super().run(device, stream, callbacks)
        ranks = torch.tensor(dist.get_rank(), device=device)
        dist.all_reduce(ranks)
        own = WorkerHealth(
            socket.gethostname(),
            torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            int(ranks),
            sum(float(tensor.double().abs().sum()) for tensor in result.weights.values()),
            self._bf16_error(device),
        )
        workers = [own] * dist.get_world_size()
        dist.all_gather_object(workers, own)
        return HealthResult(result.state, result.weights, result.finished, workers)

    @torch.no_grad()
    def _bf16_error(self, device: torch.device) -> float:
        encoder = build_objective(self.config, self.fitted).encoder.to(device)
        atlas, cache = next(iter(self.feed.caches.items()))
        batch = GraphBatch.unpack(
            atlas, split_records(torch.from_numpy(cache.read(0)[:1]), cache.record), device
        )
        exact = encoder.embed(batch)
        encoder.bf16 = True
        return float((encoder.embed(batch) - exact).norm() / exact.norm())


def run_checks(config: PretrainConfig) -> Generator[Check, None, None]:
    """Yield each check as it ends."""
    root = run_storage(config.cluster.storage)
    yield _attempt(
        "MLflow",
        lambda: probe_tracking(config.cluster.storage),
        f"wrote a run and an artifact to {shown_uri()}",
    )
    with ray_session():
        from parcelle.cluster import resources

        def room() -> str:
            resources.allocate(config.cluster, config.train.batch_size)  # A cluster may grow for this.
            nodes, cores, gpus = len(resources.live_nodes()), resources.total("CPU"), resources.total("GPU")
            return f"{nodes} node(s), {cores} cores, {gpus} GPUs"

        yield _attempt("Ray", room)
        yield _torch_builds(resources.on_every_node(diagnose_torch, fresh=True), config.cluster.device)
        yield (
            storage := _attempt(
                "storage", lambda: resources.require_shared(root), f"every node shares {root}"
            )
        )
        if storage.passed:
            scratch = root / f"doctor-{uuid.uuid4().hex[:8]}"
            try:
                yield from _judge(_train(config, scratch))
            except (ParcelleError, OSError) as error:
                yield Check("training", False, str(error))
            finally:
                scratch.remove()


def _attempt(name: str, action: Callable[[], object], success: str = "") -> Check:
    """Without `success`, the action's result describes it."""
    try:
        result = action()
    except (ParcelleError, OSError) as error:
        return Check(name, False, str(error))
    return Check(name, True, success or str(result))


def _torch_builds(nodes: dict[str, tuple[bool, str]], device: str) -> Check:
    if faults := [f"{node}: {said}" for node, (fits, said) in nodes.items() if not fits]:
        return Check("torch", device == "cpu", " ".join(faults))
    return Check("torch", True, "; ".join(sorted({said for _, said in nodes.values()})))


def _train(config: PretrainConfig, scratch: Location) -> HealthResult:
    from parcelle.cluster import resources, training

    allocation = resources.everywhere(config.cluster)
    batch = 4 * allocation.workers
    write_cohort(scratch / "corpus", Population(32), 2 * batch)
    small = load_config(
        "transformer",
        [
            "objective.kind=gcl+gmae",  # GCL gathers across workers, so it tries more collectives.
            "model.shared=false",  # These synthetic regions have no geometry.
            "data.validation=0",
            f"train.batch_size={batch}",
            f"train.epochs={STEPS // 2}",
            f"train.precision={config.train.precision}",
            f"train.zero_stage={config.train.zero_stage}",
            "cluster.restarts=0",
            f"cluster.storage='{scratch.uri}'",
        ],
    )
    job = Pretraining(small, select(scratch / "corpus")).job(scratch / "checkpoints")
    result = training.train(allocation, HealthJob(**vars(job)), Callbacks())
    assert isinstance(result, HealthResult)
    return result


def _judge(result: HealthResult) -> Iterator[Check]:
    workers, count = result.workers, len(result.workers)
    first, last = (epoch["train_loss"] for epoch in (result.state.history[0], result.state.history[-1]))
    places = ", ".join(f"{worker.host} ({worker.device})" for worker in workers)
    yield Check(
        "training", last < first, f"{result.state.step} steps, loss {first:.3f} to {last:.3f}, on {places}"
    )
    summed = all(worker.sum_of_ranks == count * (count - 1) // 2 for worker in workers)
    spread = max(abs(worker.weight_sum / workers[0].weight_sum - 1) for worker in workers)
    yield Check(
        "collectives", summed and spread < 1e-6, f"{count} worker(s), whose weights differ by {spread:.0e}"
    )
    error = max(worker.bf16_error for worker in workers)
    yield Check("bf16", error < _BF16_TOLERANCE, f"embeddings differ from fp32 by {error:.2%}")
