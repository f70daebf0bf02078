import numpy as np
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.report.sweep import summary_table, sweep_page
from parcelle.study.target import Prediction
from parcelle.sweeps.running import plan_sweep
from tests.support.restorer import SMALL
from tests.support.sweeps import run_here

SETTINGS = [*SMALL, "train.epochs=1", "seeds=[0]"]


@pytest.fixture(scope="module")
def run(cohort):
    return plan_sweep("restoration", cohort, None, "by-restoration", SETTINGS)


def test_no_trial_is_pretrained_at_the_sites_that_score_it(run):
    context = run.context
    scored, trained = (
        set(context.scorer.scans.scans["site"]),
        set(context.scans(context.config({})).scans["site"]),
    )
    assert scored and trained and not scored & trained


def test_a_grid_is_scored_against_the_linear_references_with_no_recipe(run):
    results = run_here(run)
    assert (results.trials["status"] == "finished").all()
    np.testing.assert_allclose(results.summary["tangent"], 1, atol=0.1)
    assert results.summary["mean"].between(0.5, 1.1).all()
    assert {"hidden regions", "short scans", "minus the linear references"} <= set(summary_table(results))
    assert "tangent" not in sweep_page(results, False).html.partition("<main>")[2].partition("<img")[0]


def test_a_planted_gain_is_found_and_noise_is_not(run):
    scorer, random = run.context.scorer, np.random.default_rng(0)

    def seeds(level):
        return [[Prediction(random.normal(level, 0.05, (len(scorer.scans), 2)), None)] for _ in range(3)]

    assert scorer.compare(seeds(0.9), seeds(1)).outcome == "better"
    assert scorer.compare(seeds(1), seeds(1)).outcome == "not distinguishable"


def test_scoring_on_the_pretraining_people_is_refused(cohort):
    with pytest.raises(ParcelleError, match="nobody to pretrain on"):
        plan_sweep("restoration", cohort, cohort, "by-restoration", SETTINGS)
