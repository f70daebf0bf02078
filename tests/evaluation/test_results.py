import numpy as np

from parcelle.evaluation.results import Results
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import make_folds
from parcelle.study.target import Prediction
from tests.support.boards import by_role
from tests.support.cohorts import alternating, study_of, table


def test_a_coin_is_not_said_to_add_to_confounds_that_score_below_chance():
    study, random = study_of(table(diagnosis=alternating(200))), np.random.default_rng(0)
    folds = make_folds(study)
    predictions = {}
    for method, signal in (("confounds", -1.0), ("model_and_confounds", 0.0)):
        scores = np.outer(random.normal(signal * study.labels), [0, 1])
        predictions[method] = [Prediction(scores[fold.test], np.full(2, 0.5)) for fold in folds]
    board = Scoreboard(study.target, study.labels, study.groups, folds, by_role(**predictions))
    assert board.compare("model_and_confounds", "confounds").outcome == "better"
    assert Results(study, {}, board, 0.5).added_to_confounds.outcome == "not distinguishable"
