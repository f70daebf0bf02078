from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelle.training.features import Layout
from parcelle.training.sampler import Pool, Sampler


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 9), st.integers(1, 5))
def test_workers_take_equal_shares_that_cover_each_scan_once(first, second, batch_size, workers):
    sampler = Sampler({"a": Pool.of_strangers(first, 3), "b": Pool.of_strangers(second, 0)}, 0, batch_size, 2)
    steps, drawn = sampler.training(1), Counter()
    assert [step.number for step in steps] == list(range(sampler.steps_per_epoch, sampler.total_steps))
    for step in steps:
        assert len(step.rows) <= batch_size
        shares = [sampler.share(step, rank, workers) for rank in range(workers)]
        assert len({len(rows) for rows, _ in shares}) == 1
        drawn.update((step.atlas, row) for rows, extras in shares for row in rows[extras["weight"] > 0])
    assert drawn == Counter([*(("a", row) for row in range(first)), *(("b", row) for row in range(second))])


def test_sampling_weights_set_how_often_a_scan_is_drawn():
    rows = np.arange(30)
    sampler = Sampler(
        {"a": Pool(rows < 0, rows, 0 * rows, np.where(rows < 10, 2.5, 0.25), 0 * rows)}, 0, 8, 200
    )
    often = np.bincount(np.concatenate([step.rows for step in sampler.steps()])) / 200
    np.testing.assert_allclose(often, sampler.pools["a"].draws, atol=0.12)


def test_a_groups_scans_share_their_batches():
    rows = np.arange(32)
    sampler = Sampler({"a": Pool(rows < 0, rows, rows % 2, np.ones(32), 0 * rows)}, 0, 8, 1)
    assert all(len(set(step.rows % 2)) == 1 for step in sampler.steps())


@pytest.mark.parametrize("regions", [100, 400, 1000])
def test_windows_mix_a_corpus_that_is_stored_site_by_site(regions):
    """A full shuffle puts 19.9 of these 30 sites in a batch, and reading in order would put 1."""
    layout, rows = Layout.of(60_000, regions), np.arange(60_000)
    pool = replace(Pool.of_strangers(60_000, 0), file=layout.file, windows=layout.windows)
    first, second = (Sampler({"a": pool}, 0, 32, 2).training(epoch) for epoch in (0, 1))
    np.testing.assert_array_equal(np.sort(np.concatenate([step.rows for step in first])), rows)
    assert np.mean([len(set(step.rows // 2000)) for step in first]) > 14
    assert (np.diff(np.concatenate([step.windows for step in first])) >= 0).all()
    later = np.empty(60_000, int)
    for step in second:
        later[step.rows] = step.windows
    assert np.mean([len(set(later[step.rows])) for step in first]) > 1.9
