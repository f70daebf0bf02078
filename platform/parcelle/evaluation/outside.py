"""Score a frozen model, and the baseline stored with it, on a cohort that it has never met."""

import numpy as np

from parcelle.evaluation.contest import network_key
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
    networks, linears, spaces = [], [], {}
    for atlas in study.scans.atlases:
        scans = study.scans.on(atlas)
        scored = list(diagnostic.score_network(scans, nuisance))
        spaces[atlas] = Space.of(*unit_means(scans, (each[:2] for each in scored))).slim()
        networks.append(unit_means(scans, (each[::2] for each in scored)))
        linears.append(unit_means(scans, diagnostic.score_linear(scans, nuisance)))
    everyone, shape = np.arange(len(study.units)), (len(study.units), study.target.outputs)
    linear, network = mean_over_atlases(shape, linears), mean_over_atlases(shape, networks)
    scores = {"model": diagnostic.mix(linear, network), "tangent": linear}
    if diagnostic.mix.linear:
        scores[network_key("model")] = network
    predictions = {key: [Prediction(each, diagnostic.prior)] for key, each in scores.items()}
    fold = Fold(0, 0, everyone[:0], everyone)
    return Scoreboard(study.target, study.labels, study.groups, [fold], predictions), spaces
