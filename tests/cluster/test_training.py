"""Ray Data, Ray Train and DeepSpeed on two nodes, against the plain loop in one process."""

import os
import signal
import sys
from dataclasses import replace
from functools import cache, partial

import numpy as np
import psutil
import pytest
import torch

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.stages import runner
from parcelle.training.features import FeatureCache, Layout, record_type
from parcelle.training.feed import Feed
from parcelle.training.job import Job
from parcelle.training.loop import Callbacks
from parcelle.training.sampler import Pool, Sampler
from parcelle.workflows.doctor import doctor
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth
from tests.support.graphs import assert_same_weights, small
from tests.support.servers import two_nodes

TWO, HERE, STREAM = "cluster.workers=2", "cluster.engine=torch", "cluster.feed=stream"


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """37 scans on two atlases: with batches of 4, some steps have fewer scans than fit two workers."""
    sizes = ((26, 20), (11, 12))
    return select([synth(tmp_path_factory.mktemp("uneven"), *each, seed=each[0]).location for each in sizes])


@pytest.fixture
def job(uneven, tmp_path):
    def build(folder, name, *overrides):
        shared = ["input.features=pearson", "input.standardise=false", "train.epochs=2", "train.batch_size=4"]
        config = load_config(name, [*small(name), *shared, "train.clip=0.5", *overrides])
        run = Pretraining(config, uneven)
        # One atlas has one window, and the other has several, as a large one would.
        pools = dict(run.sampler.pools)
        pools["synthetic20"] = replace(pools["synthetic20"], file=np.arange(26) // 5, windows=2)
        run.sampler = replace(run.sampler, pools=pools)
        return run.job(Location.of(tmp_path / folder))

    return build


def test_two_workers_give_the_weights_of_one_and_resume_exactly(job, ray_address):
    jobs = {
        "gmae": job("a", "gmae", TWO, "cluster.restarts=0"),
        "gcl": job("b", "gcl", TWO),
        "default": job("g", "default", TWO),
        "zero1": job("c", "hgcl", TWO, "train.zero_stage=1"),
        "zero2": job("d", "gmae", TWO, "train.zero_stage=2"),
        "gmae in pieces": job("h", "gmae", TWO, "train.zero_stage=2", "train.micro_batch=1"),
        "gcl in pieces": job("i", "gcl", TWO, "train.zero_stage=2", "train.micro_batch=1"),
        "paused": replace(job("e", "gmae", TWO, "train.zero_stage=2"), pause_after=1),
        "resumed": job("e", "gmae", TWO, "train.zero_stage=2", STREAM),
        "handed over": replace(job("f", "gmae", TWO), pause_after=1),
    }

    class Several(Job):
        """Starting workers takes far longer than these runs, so they share one start, and their features."""

        def run(self, device, stream, callbacks):
            results, reader = {}, stream.args[0]
            held = cache(reader.in_memory)
            reader.resident = lambda atlas, _: held(atlas)
            for name, each in jobs.items():
                results[name] = each.run(device, partial(each.feed.stream, reader, device), callbacks)
                torch.distributed.barrier()
            return results

    with runner(jobs["gmae"].config) as execute:
        results = execute(Several(**vars(jobs["gmae"])), Callbacks())

    alone = {
        name: replace(job(name, name, HERE), feed=jobs["gmae"].feed).run_here(Callbacks())
        for name in ("gmae", "gcl", "hgcl", "default")
    }
    for name, plain in (
        ("default", "default"),
        ("gmae", "gmae"),
        ("gcl", "gcl"),
        ("zero1", "hgcl"),
        ("zero2", "gmae"),
        ("gmae in pieces", "gmae"),
        ("gcl in pieces", "gcl"),
    ):
        assert_same_weights(results[name].weights, alone[plain].weights, atol=2e-5)
        assert results[name].state.scans_seen == alone[plain].state.scans_seen
        assert results[name].state.history[-1] == pytest.approx(alone[plain].state.history[-1], rel=1e-4)
    assert results["resumed"].state.resumed_from_step == results["paused"].state.step > 0
    assert_same_weights(results["resumed"].weights, results["zero2"].weights)
    on_fewer = job("f", "gmae", HERE).run_here(Callbacks())
    assert on_fewer.state.resumed_from_step > 0
    assert_same_weights(on_fewer.weights, alone["gmae"].weights, atol=2e-5)


@pytest.mark.slow
def test_a_killed_worker_recovers_by_itself(job, ray_address, tmp_path):
    killed = tmp_path / "killed"

    class Mortal(Job):
        def run(self, device, stream, callbacks):
            def fatal(start):
                for count, features in enumerate(stream(start)):
                    if count == 15 and torch.distributed.get_rank() == 1 and not killed.exists():
                        killed.touch()
                        os.kill(os.getpid(), signal.SIGKILL)
                    yield features

            return super().run(device, fatal, callbacks)

    mortal = Mortal(**vars(job("mortal", "gmae", TWO, "train.checkpoint_seconds=0")))
    with runner(mortal.config) as execute:
        result = execute(mortal, Callbacks())
    assert result.state.resumed_from_step > 0
    assert_same_weights(result.weights, job("plain", "gmae", HERE).run_here(Callbacks()).weights, atol=2e-5)


@pytest.mark.slow
def test_a_damaged_file_in_the_stream_is_named(job, ray_address, tmp_path):
    damaged = job("unused", "gmae", "cluster.workers=3", STREAM, f"cluster.storage={tmp_path}")
    file = damaged.feed.caches["synthetic20"].file(0)
    file.write(file.read()[:100])
    with (
        runner(damaged.config) as execute,
        pytest.raises(ParcelleError, match=f"^{file} is missing or damaged"),
    ):
        execute(damaged, Callbacks())


@pytest.mark.parametrize("request_", ["cluster.workers=20", "cluster.device=gpu"])
def test_more_than_the_cluster_has_is_refused(request_, cohort, ray_address):
    if request_.endswith("gpu") and torch.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(ParcelleError, match="Ray has 2 cores and 0 GPUs"):
        pretrain("default", cohort, "greedy", [request_])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="bf16 on a CPU is tried on Linux alone")
def test_doctor_trains_on_every_node(ray_address):
    checks = {check.name: check for check in doctor()}
    assert list(checks) == ["MLflow", "Ray", "torch", "storage", "training", "collectives", "bf16"]
    assert all(check.passed for check in checks.values()), checks
    assert checks["training"].detail.startswith("20 steps")
    assert checks["collectives"].detail.startswith("2 worker")


@pytest.mark.slow
def test_windows_larger_than_rays_object_store_reach_their_workers(job, ray_address, tmp_path):
    """Two windows of 200 MB each, where a node's store has 300 MB."""
    layout, workers = Layout(2048, 256), 3
    wide = FeatureCache(
        Location.of(tmp_path / "wide"), layout, record_type({"row": np.zeros((1, 25_000), int)})
    )
    for number in range(layout.files):
        rows = np.flatnonzero(layout.file == number)
        wide.write(number, [{"row": part[:, None].repeat(25_000, axis=1)} for part in np.split(rows, 4)])
    sampler = Sampler({"a": replace(Pool.of_strangers(2048, 0), file=layout.file, windows=2)}, 0, 64, 2)

    class Reading(Job):
        def run(self, device, stream, callbacks):
            rank = torch.distributed.get_rank()
            pairs = zip(sampler.steps(5), stream(5), strict=True)
            right = torch.tensor(
                sum(
                    (sampler.share(step, rank, workers)[0] == got["row"].numpy().T).all()
                    for step, got in pairs
                )
            )
            torch.distributed.all_reduce(right)
            return int(right)

    plain = job("unused", "gmae", f"cluster.workers={workers}", "cluster.restarts=0")
    with runner(plain.config) as execute:
        right = execute(
            Reading(**vars(plain) | {"feed": Feed(sampler, {"a": wide}, always_stream=True)}), Callbacks()
        )
    assert right == 3 * 59  # Every worker, in each of the steps from 5 to 64.


def test_a_wait_for_busy_nodes_says_so_can_be_stopped_and_has_a_limit(job, ray_address, monkeypatch, caplog):
    import ray

    monkeypatch.setenv("PARCELLE_WAIT_SECONDS", "7")
    waiting = job("unused", "gmae", TWO)
    with runner(waiting.config) as execute:
        ray.get(ray.util.placement_group([{"CPU": 1}]).ready())
        with pytest.raises(KeyboardInterrupt, match="resumes"):
            execute(waiting, Callbacks(should_stop=lambda: True))
        with pytest.raises(ParcelleError, match=r"Gave up after waiting 7 s for 2 Ray workers.*2 cores"):
            execute(waiting, Callbacks())
    assert "Waiting for 2 Ray workers" in caplog.text


@pytest.mark.slow
def test_training_goes_on_without_a_lost_node_to_the_same_weights(job, tmp_path, monkeypatch, caplog):
    killed = tmp_path / "killed"

    class Mortal(Job):
        def run(self, device, stream, callbacks):
            def fatal(start):
                for count, features in enumerate(stream(start)):
                    if count == 15 and os.environ["AWS_SECRET_ACCESS_KEY"] == "wrong":  # The second node.
                        killed.touch()
                        raylet = psutil.Process().parent()
                        assert raylet.name() == "raylet"
                        raylet.kill()
                        os.kill(os.getpid(), signal.SIGKILL)
                    yield features

            return super().run(device, fatal, callbacks)

    mortal = Mortal(
        **vars(job("mortal", "gmae", TWO, STREAM, "train.checkpoint_seconds=0", "cluster.restarts=1"))
    )
    with two_nodes(tmp_path) as cluster:
        monkeypatch.setenv("RAY_ADDRESS", cluster.environment["RAY_ADDRESS"])
        with runner(mortal.config) as execute:
            result = execute(mortal, Callbacks())
    assert killed.exists() and result.state.resumed_from_step > 0
    assert "on 1 Ray worker with 1 CPU thread (restart 1 of 1)" in caplog.text
    assert_same_weights(result.weights, job("plain", "gmae", HERE).run_here(Callbacks()).weights, atol=1e-5)
