import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelle.core.storage import Location
from parcelle.training.features import FeatureCache, Layout
from parcelle.training.feed import Feed
from parcelle.training.sampler import Pool, Sampler
from tests.support.servers import counting_proxy, s3_server


def numbered(folder, layout):
    """A cache in which each scan's feature is its row."""
    cache = FeatureCache(Location.of(folder), layout)
    for number in range(layout.files):
        rows = np.flatnonzero(layout.file == number)
        cache.write(number, [{"row": part} for part in np.array_split(rows, 2)])
    return cache


def pool(layout, windows, draws=1.0):
    rows = np.arange(layout.rows)
    return Pool(rows % 10 == 3, rows, rows % 2, np.where(rows < 300, 1.0, draws), layout.file, windows)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    layouts = {"large": Layout(2100, 100), "other": Layout(600, 256), "small": Layout(30, 8)}
    return {name: numbered(tmp_path_factory.mktemp(name), layout) for name, layout in layouts.items()}


@given(st.integers(1, 5), st.integers(60, 900), st.floats(0, 0.99), st.sampled_from([1e-9, 0.3, 1.0, 2.5]))
def test_each_worker_gets_its_rows_of_each_step_from_any_start(caches, workers, batch_size, progress, draws):
    windows = {"large": 4, "other": 2, "small": 1}
    pools = {name: pool(cache.layout, windows[name], draws) for name, cache in caches.items()}
    feed = Feed(sampler := Sampler(pools, 0, batch_size, 3), caches)
    start = int(progress * sampler.total_steps)
    dealt = [list(read.shares()) for read in feed.reads(start, workers)]
    for rank in range(workers):
        shares = iter([each[rank] for each in dealt])
        for step, features in zip(
            sampler.steps(start), feed.steps(shares, start, rank, workers), strict=True
        ):
            np.testing.assert_array_equal(features["row"], sampler.share(step, rank, workers)[0])
        assert next(shares, None) is None


@pytest.mark.parametrize(("regions", "most"), [(100, 85e6), (200, 270e6), (400, 270e6), (1000, 1030e6)])
def test_a_window_does_not_grow_with_the_corpus(regions, most):
    layout = Layout.of(200_000, regions)
    scans = np.bincount(pool(layout, layout.windows).deal(np.random.default_rng(0))).max()
    assert scans * regions * (regions - 1) < most


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH")
def test_an_epoch_asks_s3_less_than_once_for_100_scans_however_many_workers_there_are(tmp_path, monkeypatch):
    with s3_server(tmp_path) as environment, counting_proxy(environment["AWS_ENDPOINT_URL"]) as proxy:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        layout = Layout.of(10_000, regions=100)
        cache = numbered(f"s3://scans/cache?endpoint_override={proxy.address}&scheme=http", layout)
        feed = Feed(Sampler({"a": pool(layout, layout.windows)}, 0, 32, 1), {"a": cache})
        proxy.requests.clear()
        rows = [share.features["row"] for read in feed.reads(0, workers=8) for share in read.shares()]
    assert layout.windows > 1
    assert len(np.unique(np.concatenate(rows))) == 10_000
    assert len(proxy.requests) == 80
