import shutil
import threading
from contextlib import ExitStack, closing

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parcelle.core.storage import Location
from parcelle.training.features import DamagedFeatures, FeatureCache, Layout, Reader, record_type
from parcelle.training.feed import Feed, deliver, split_records
from parcelle.training.sampler import Pool, Sampler
from tests.support.servers import counting_proxy, s3_server

CPU = torch.device("cpu")


def features_of(rows):
    """Features of several types and shapes, from which a scan's row can be told."""
    return {
        "flag": rows % 3 == 0,
        "row": rows,
        "grid": (rows[:, None, None] % 99 + np.eye(3)).astype(np.float32),
    }


def numbered(folder, layout):
    cache = FeatureCache(Location.of(folder), layout, record_type(features_of(np.arange(1))))
    for number in range(layout.files):
        cache.write(number, map(features_of, np.array_split(layout.rows_in(number), 2)))
    return cache


class OneOfSeveral(Reader):
    def __init__(self, caches, rank, workers):
        super().__init__(caches)
        self.rank, self.workers = rank, workers

    def shares(self, reads):
        return (self.caches[read.atlas].read(read.file, read.rows[self.rank]) for read in reads)


def pool(layout, windows, draws=1.0):
    rows = np.arange(layout.rows)
    return Pool(rows % 10 == 3, rows, rows % 2, np.where(rows < 300, 1.0, draws), layout.file, windows)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    layouts = {"large": Layout(2100, 100), "other": Layout(600, 256), "small": Layout(30, 8)}
    return {name: numbered(tmp_path_factory.mktemp(name), layout) for name, layout in layouts.items()}


@pytest.mark.parametrize("room", [0, 30_000, 10**9], ids=["streamed", "some resident", "resident"])
@given(st.integers(1, 5), st.integers(60, 900), st.floats(0, 0.99), st.sampled_from([1e-9, 0.3, 1.0, 2.5]))
def test_each_worker_gets_its_rows_of_each_step_from_any_start(
    caches, room, workers, batch_size, progress, draws
):
    windows = {"large": 4, "other": 2, "small": 1}
    pools = {name: pool(cache.layout, windows[name], draws) for name, cache in caches.items()}
    feed = Feed(sampler := Sampler(pools, 0, batch_size, 3), caches)
    start = int(progress * sampler.total_steps)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("parcelle.training.feed._room", lambda *_: room)
        for rank in range(workers):
            stream = feed.stream(OneOfSeveral(caches, rank, workers), CPU, start)
            for step, features in zip(sampler.steps(start), stream, strict=True):
                expected = features_of(sampler.share(step, rank, workers)[0])
                assert all(np.array_equal(features[name], expected[name]) for name in expected)


@pytest.mark.parametrize("place", ["in its files", "on the device"])
def test_a_resident_atlas_gives_any_rows_and_decodes_each_file_once(place, tmp_path, monkeypatch):
    cache, opened = numbered(tmp_path, Layout(9000, 200)), []
    assert cache.layout.windows > 1
    monkeypatch.setattr(
        pq,
        "ParquetFile",
        lambda *given, real=pq.ParquetFile, **options: opened.append(1) or real(*given, **options),
    )
    with ExitStack() as stack:
        reader = Reader({"a": cache})
        gather = reader.resident("a", stack) if place == "in its files" else deliver(reader, "a", CPU)
        for rows in np.random.default_rng(0).integers(9000, size=(5, 300)):
            np.testing.assert_array_equal(
                split_records(torch.as_tensor(gather(rows)), cache.record)["row"], rows
            )
    assert len(opened) == cache.layout.files


@pytest.mark.parametrize("always_stream", [False, True])
@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-9], lambda whole: whole[:999] + b"?" + whole[1000:]]
)
def test_a_damaged_file_is_found_before_it_is_trained_on(always_stream, damage, tmp_path):
    cache = numbered(tmp_path, layout := Layout(9000, 200))
    cache.file(3).write(damage(cache.file(3).read()))
    feed = Feed(Sampler({"a": pool(layout, layout.windows)}, 0, 500, 1), {"a": cache}, always_stream)
    with pytest.raises(DamagedFeatures, match="part00003"):
        list(feed.stream(Reader(feed.caches), CPU, 0))


def test_a_stream_that_is_left_early_leaves_no_thread(caches):
    before = threading.active_count()
    feed = Feed(
        Sampler({"large": pool(caches["large"].layout, 4)}, 0, 32, 100), {"large": caches["large"]}, True
    )
    with closing(feed.stream(Reader(feed.caches), CPU, 0)) as stream:
        next(stream)
        assert threading.active_count() > before
    assert threading.active_count() == before


@pytest.mark.parametrize(("regions", "most"), [(100, 85e6), (200, 270e6), (400, 270e6), (1000, 1030e6)])
def test_a_window_does_not_grow_with_the_corpus(regions, most):
    layout = Layout.of(200_000, regions)
    scans = np.bincount(pool(layout, layout.windows).deal(np.random.default_rng(0))).max()
    assert scans * regions * (regions - 1) < most


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH")
def test_an_epoch_asks_s3_less_than_once_for_100_scans(tmp_path, monkeypatch):
    with s3_server(tmp_path) as environment, counting_proxy(environment["AWS_ENDPOINT_URL"]) as proxy:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        layout = Layout.of(10_000, regions=100)
        cache = numbered(f"s3://scans/cache?endpoint_override={proxy.address}&scheme=http", layout)
        feed = Feed(Sampler({"a": pool(layout, layout.windows)}, 0, 32, 1), {"a": cache})
        proxy.requests.clear()
        rows = [features["row"].numpy().copy() for features in feed.stream(Reader(feed.caches), CPU, 0)]
    assert layout.windows > 1
    assert len(np.unique(np.concatenate(rows))) == 10_000
    assert len(proxy.requests) == 80
