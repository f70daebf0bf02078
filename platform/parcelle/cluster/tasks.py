"""Independent pieces of work, such as folds: Ray tasks on a cluster, and a plain loop without one."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from parcelle.cluster.session import has_cluster, ray_session
from parcelle.core.errors import ParcelleError
from parcelle.core.progress import with_progress

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_tasks(
    function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item], gpu: bool = False
) -> list[Result]:
    """`function(shared, item)` for each item, in order. With `gpu`, a task gets one if the cluster has any."""
    items = list(items)

    def gather(results: Iterable[Result]) -> list[Result]:
        return list(with_progress(results, "Scoring", len(items), "folds"))

    if not has_cluster():
        return gather(function(shared, item) for item in items)
    with ray_session():
        import ray

        from parcelle.cluster.resources import find_gpus, total

        # In a sweep, a task would otherwise have to fit in what its trial has reserved.
        options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "DEFAULT"}
        if gpu and find_gpus():
            options["num_gpus"] = 1
        elif total("GPU"):  # Ray shows them all to a task that reserved none.
            options["runtime_env"] = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
        task, stored = ray.remote(**options)(_call), ray.put(shared)
        try:
            return gather(map(ray.get, [task.remote(function, stored, item) for item in items]))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ParcelleError):
                raise ParcelleError(*error.cause.args) from None
            raise


def _call(function: Callable[[Shared, Item], Result], shared: Shared, item: Item) -> Result:
    """`ray.remote` takes plain functions only, and `function` may be any callable."""
    return function(shared, item)
