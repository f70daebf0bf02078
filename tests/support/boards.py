"""Results from made-up scores, with no model behind them."""

import numpy as np
import pandas as pd

from parcelle.evaluation.anatomy import Anatomy
from parcelle.evaluation.candidates import Candidate
from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.methods import BASELINES, ByMethod, Method
from parcelle.evaluation.patterns import Pattern
from parcelle.evaluation.results import Results
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import make_folds
from parcelle.study.target import Prediction


def by_role(**values):
    """The values by method, each of which is made up from its role. The model is called brain."""
    made = {role: Method(BASELINES.get(role, role), role) for role in values} | {
        "model": Method.of_model("brain")
    }
    return ByMethod({made[role]: value for role, value in values.items()})


def results_of(study, **scores):
    """Each method's `scores` are one value for each unit: the log odds of the second class, or a measurement."""
    folds, predictions = make_folds(study), {}
    for method, values in scores.items():
        columns = np.outer(values, [0, 1] if study.target.classes else [1])
        prior = study.target.prior(study.labels)
        predictions[method] = [Prediction(columns[fold.test], prior) for fold in folds]
    board = Scoreboard(study.target, study.labels, study.groups, folds, by_role(**predictions))
    return Results(
        study, by_role(model=Candidate("brain", None, None)), board, against_chance(study, board), None
    )


def anatomy_of(matrix, geometry):
    """A pattern with these connections, between regions named r0, r1 and so on."""
    regions = pd.DataFrame({"region": [f"r{at}" for at in range(len(matrix))], "strength": 1.0})
    return Anatomy(Pattern("atlas", "patient", matrix, regions, None, np.nan, np.nan), geometry)
