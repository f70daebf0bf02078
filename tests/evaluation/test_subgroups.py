from dataclasses import astuple

import numpy as np
import pytest

from benchmarks.accuracy.subgroup_coverage import coverage
from tests.support.boards import results_of
from tests.support.cohorts import alternating, study_of, table


def test_a_site_that_holds_nearly_everyone_has_the_whole_cohorts_interval():
    study = study_of(table(diagnosis=alternating(200), site=["large"] * 198 + ["small"] * 2))
    scores = np.random.default_rng(0).normal(study.labels)
    results = results_of(study, model=scores, tangent=scores)
    large = results.subgroups("site").iloc[0]
    _, low, high = astuple(results.board.estimate("model"))
    assert large["high"] - large["low"] == pytest.approx(high - low, rel=0.1)  # Each has its own 400 draws.


def test_a_sites_interval_covers_the_true_auc_where_a_bootstrap_alone_does_not():
    shares = coverage(60, 0.0).loc[120]
    assert shares["the report's"] >= 0.9 > shares["a bootstrap alone"]
