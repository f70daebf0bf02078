import numpy as np

from tests.support.boards import results_of
from tests.support.cohorts import alternating, study_of, table


def test_a_coin_is_not_said_to_add_to_confounds_that_score_below_chance():
    study, random = study_of(table(diagnosis=alternating(200))), np.random.default_rng(0)
    signals = {"model": 2.0, "confounds": -1.0, "model_and_confounds": 0.0}
    results = results_of(
        study, **{role: random.normal(each * study.labels) for role, each in signals.items()}
    )
    assert results.board.compare("model_and_confounds", "confounds").outcome == "better"
    assert results.added_to_confounds.outcome == "not distinguishable"
