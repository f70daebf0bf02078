"""Settings and scans for the tests of heads."""

import numpy as np

from parcelle.evaluation.methods import TangentRidge, Training
from parcelle.heads.building import build_head
from parcelle.model import Model
from tests.support.cohorts import study_of

QUICK = ["cluster.engine=torch", "train.epochs=2"]
FOLDS = ["folds.count=4", "folds.repeats=1"]


def linear_model(corpus, recipe):
    """Tangent ridge on everyone, with no cross-validation."""
    study = study_of(corpus, recipe=recipe)
    everyone = Training(np.arange(len(study.units)), saved=True)
    fit = everyone.learner(TangentRidge(study).method).fit(everyone.units, study.labels)
    return Model(None, {recipe: build_head(study, None, fit)})


def arrays(corpus, atlas="aal", count=20):
    return [corpus.series(scan) for scan in corpus.scans.query("atlas == @atlas")["scan"][:count]]


def ill(corpus, atlas):
    return corpus.scans.query("atlas == @atlas")["diagnosis"].to_numpy() == "patient"


def without_global_signal(series):
    mean = series.mean(axis=1, keepdims=True)
    return series - mean @ np.linalg.lstsq(mean, series)[0]
