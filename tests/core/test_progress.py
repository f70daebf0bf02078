import logging

import pytest

from parcelle.core import progress


@pytest.mark.parametrize(
    ("seconds_each", "lines"),
    [
        (4, ["Reading: 750 of 2,250 scans, 0:00:24 left.", "Reading: 1,500 of 2,250 scans, 0:00:12 left."]),
        (1, []),
    ],
)
def test_only_long_work_shows_its_total_and_the_time_left(seconds_each, lines, monkeypatch, caplog):
    clock = iter(range(0, 100, seconds_each))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    blocks = [range(250)] * 9
    with caplog.at_level(logging.INFO, "parcelle"):
        assert list(progress.with_progress(blocks, "Reading", 2250, "scans", len)) == blocks
    assert caplog.messages == lines
