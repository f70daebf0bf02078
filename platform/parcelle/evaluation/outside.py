"""Score a frozen model, and the baseline stored with it, on a cohort that it has never met."""

import numpy as np

from parcelle.evaluation.diagnostic import Diagnostic
from parcelle.evaluation.folds import Fold
from parcelle.evaluation.method import mean_over_atlases
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.evaluation.spaces import Space, unit_means
from parcelle.evaluation.study import Study
from parcelle.evaluation.target import Prediction


def score_outside(diagnostic: Diagnostic, study: Study) -> tuple[Scoreboard, dict[str, Space]]:
    """The cohort as one test fold, and its embeddings. Nothing is fitted."""
    nuisance = diagnostic.nuisance(study.scans, study.recipe)
    model, baseline, spaces = [], [], {}
    for atlas in study.scans.atlases:
        scans = study.scans.on(atlas)
        scored = list(diagnostic.score(scans, nuisance))
        spaces[atlas] = Space.of(*unit_means(scans, (each[:2] for each in scored))).slim()
        model.append(unit_means(scans, (each[::2] for each in scored)))
        baseline.append(unit_means(scans, diagnostic.score_baseline(scans, nuisance)))
    everyone, shape = np.arange(len(study.units)), (len(study.units), study.target.outputs)
    predictions = {
        key: [Prediction(mean_over_atlases(shape, parts), diagnostic.prior)]
        for key, parts in (("model", model), ("tangent", baseline))
    }
    fold = Fold(0, 0, everyone[:0], everyone)
    return Scoreboard(study.target, study.labels, study.groups, [fold], predictions), spaces
