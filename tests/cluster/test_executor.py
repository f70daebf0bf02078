"""Passes over scans on a real head and second node."""

import logging
import os
import re

import numpy as np
import pytest

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import select


def nodes_of(name, log):
    """For each pass of this name, how many nodes worked on it."""
    return [line.count(" on ") for line in re.findall(f"{name}, in parts: .*", log)]


def test_large_passes_run_elsewhere_in_order_with_the_same_results(large_cohort, ray_address, caplog):
    caplog.set_level(logging.INFO, "parcelle")
    scans = select(large_cohort)
    here = mean_connectome(scans)

    def describe(block):
        with open_executor() as own:
            nested = {
                pid for _, pid in select(large_cohort, executor=own).map("Nested", lambda _: os.getpid())
            }
        return os.getpid(), nested, block.scans.index.tolist()

    def refuse(block):
        raise ParcelleError(f"Block {block.scans.index[0]} is wrong.")

    with open_executor() as executor:
        scans = select(large_cohort, executor=executor)
        found = [result for _, result in scans.map("Described", describe)]
        assert np.array_equal(mean_connectome(scans), here)
        with pytest.raises(ParcelleError, match=r"^Block 0 is wrong\.$"):
            list(scans.map("Refused", refuse))
    assert [row for _, _, rows in found for row in rows] == scans.scans.index.tolist()
    assert all(nested == {pid} != {os.getpid()} for pid, nested, _ in found)
    assert nodes_of("Described", caplog.text) == [2]
    assert nodes_of("Means", caplog.text)


def test_only_a_large_pass_connects_and_it_does_without_a_cluster_that_it_cannot_use(
    large_cohort, cohort, monkeypatch, caplog
):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    for corpus, warned in ((cohort, False), (large_cohort, True)):
        with open_executor() as executor:
            assert {
                pid for _, pid in select(corpus, executor=executor).map("Who", lambda _: os.getpid())
            } == {os.getpid()}
        assert ("by itself" in caplog.text) == warned
