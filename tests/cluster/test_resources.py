"""What we ask of Ray, given the values of other people's machines and clusters."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest
import ray
from ray._private import services, utils

from parcelle.cluster import resources, session
from parcelle.cluster.executor import open_executor
from parcelle.cluster.resources import Allocation, allocate
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import Work
from parcelle.models.catalogue import load_config
from parcelle.models.config import ClusterConfig
from parcelle.training import devices
from tests.support.servers import addresses, growing_cluster

HEAD, CPUS, GPUS = {}, {"CPU": 8}, {"CPU": 16, "GPU": 4}


@pytest.mark.parametrize(("system", "memory"), [("darwin", 64 * 2**30), ("linux", 512 * 2**30)])
def test_a_private_ray_fits_a_mac_and_a_default_container(system, memory, monkeypatch, tmp_path):
    class Started(Exception):
        pass

    def init(_, **options):
        raise Started(options)

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(session, "cores", lambda: 64)
    monkeypatch.setattr(devices, "cuda_fault", lambda: "no CUDA")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=memory))
    with pytest.raises(Started) as started, session.ray_session():
        pass
    (options,) = started.value.args
    assert options["num_gpus"] == 0
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(utils, "get_shared_memory_bytes", lambda: 64 * 2**20)
    monkeypatch.setattr(ray._common.utils, "get_system_memory", lambda: memory)
    size = utils.resolve_object_store_memory(memory, options.get("object_store_memory"))
    assert services.determine_plasma_store_config(size, str(tmp_path))[2] > 2**30


@pytest.fixture
def cluster(monkeypatch):
    """Its `live` nodes, the `spare` ones, whether its autoscaler `answers`, and torch's `faults` on GPU nodes."""
    state = SimpleNamespace(live=[HEAD], spare=[], answers=False, faults={})

    def wait_for_room(bundles, what):
        fitting = [node for node in state.spare if node.keys() >= bundles[0].keys()]
        if fitting:
            state.live.append(state.spare.pop(state.spare.index(fitting[0])))
        return bool(fitting)

    def ask_torch(_, having, fresh):
        return {at: state.faults.get(at) for at, node in enumerate(state.live) if having in node}

    monkeypatch.setattr(resources, "live_nodes", lambda: [{"Resources": node} for node in state.live])
    monkeypatch.setattr(resources, "autoscaler_answers", lambda: state.answers)
    monkeypatch.setattr(resources, "wait_for_room", wait_for_room)
    monkeypatch.setattr(resources, "on_every_node", ask_torch)
    return state


def test_a_cluster_with_no_workers_yet_is_asked_for_a_gpu_node_and_all_of_it_is_used(cluster):
    cluster.live, cluster.spare, cluster.answers = [CPUS], [CPUS, GPUS], True
    assert allocate(ClusterConfig(device="cpu"), 32) == Allocation(1, 8, False)
    assert cluster.live == [CPUS]
    assert allocate(ClusterConfig(), 32) == Allocation(4, 2, True)
    with pytest.raises(ParcelleError, match=r"cluster.workers=5 needs a GPU"):
        allocate(ClusterConfig(workers=5), 32)


def test_a_cluster_that_can_add_no_gpu_is_asked_for_cpus(cluster):
    cluster.spare, cluster.answers = [CPUS], True
    assert allocate(ClusterConfig(), 32) == Allocation(1, 8, False)


def test_an_autoscaler_that_does_not_answer_is_asked_if_the_user_says_so(cluster):
    cluster.spare = [GPUS]
    with pytest.raises(ParcelleError, match=r"cluster.autoscaling=true"):
        allocate(ClusterConfig(), 32)
    assert allocate(ClusterConfig(autoscaling=True), 32) == Allocation(4, 2, True)


def test_gpus_that_torch_cannot_use_are_not_trained_on(cluster):
    cluster.live, cluster.faults = [{"CPU": 10, "GPU": 1}], {0: ParcelleError("torch is built without CUDA.")}
    assert allocate(ClusterConfig(), 32) == Allocation(1, 8, False)
    with pytest.raises(ParcelleError, match="node 0, but torch is built without CUDA"):
        allocate(ClusterConfig(device="gpu"), 32)
    cluster.live.append(GPUS)
    with pytest.raises(ParcelleError, match="node 0, but torch is built without CUDA"):
        allocate(ClusterConfig(), 32)


def test_as_many_trials_run_as_have_both_cores_and_gpus(cluster):
    cluster.live = [{"CPU": 2, "GPU": 8}, {"CPU": 64}, GPUS]
    assert allocate(ClusterConfig(workers=2), 2, most_threads=1).copies() == 3


@pytest.mark.slow
def test_rays_own_autoscaler_adds_a_node_and_tasks_see_only_the_gpus_that_they_reserve(tmp_path, monkeypatch):
    def visible(*_):
        return os.environ.get("CUDA_VISIBLE_DEVICES")

    with growing_cluster(tmp_path, {"CPU": 2, "GPU": 1}) as head:
        monkeypatch.setenv("RAY_ADDRESS", head.address)
        with session.ray_session():
            assert resources.total("CPU") == 0
            assert allocate(ClusterConfig(), 32) == Allocation(1, 2, bool(devices.usable_gpus()))
            assert resources.total("GPU") == 1
            with pytest.raises(ParcelleError, match="Ray has 2 cores and 1 GPUs"):
                allocate(ClusterConfig(workers=5, device="cpu"), 32)
            with open_executor() as executor:
                assert executor.on_gpu("Looking", visible) == "0"
                seen = [list(executor.map(visible, [0], Work("Looking", gpu=gpu))) for gpu in (True, False)]
            assert seen == [["0"], [""]]
            used = addresses([head.process, *head.process.children(recursive=True)])
    assert used and all(address.is_loopback for address in used), used


@pytest.mark.parametrize(
    ("name", "workers"), [("default", 1), ("transformer", 1), ("autoencoder", 1), ("large", 8)]
)
def test_only_a_large_model_takes_every_gpu_unasked(name, workers, cluster):
    cluster.live, config = [GPUS, GPUS], load_config(name)
    assert allocate(config.cluster, config.most_workers).workers == workers
    assert allocate(ClusterConfig(workers=3), config.most_workers).workers == 3


@pytest.mark.parametrize(("fits", "share"), [(1, 1), (4, 1), (5, 0.5), (9, 0.25), (100, 0.25)])
def test_fits_share_a_gpu_only_if_there_are_too_few(fits, share, cluster):
    cluster.live = [GPUS]
    assert resources.gpu_share(fits) == share
    assert Allocation(1, 1, True, share=share).copies() == 4 / share


@pytest.mark.parametrize(
    ("left", "expected"),
    [([GPUS], (4, 2)), ([{"CPU": 1, "GPU": 1}, CPUS], (1, 1)), ([CPUS], (1, 2)), ([GPUS] * 3, (8, 2))],
)
def test_after_a_loss_as_many_workers_start_as_still_fit(left, expected, cluster):
    cluster.live = left
    assert Allocation(8, 2, True).on_nodes_left() == Allocation(*expected, True)
