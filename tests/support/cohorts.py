"""Small cohorts and models for the tests of evaluation."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

from parcelle.core.storage import Location
from parcelle.corpus.columns import people_of
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.store import Corpus, commit_corpus
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.finetuning import compared_methods
from parcelle.evaluation.methods import TangentRidge, Training
from parcelle.evaluation.model_methods import ModelMethods
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import architecture, load_config
from parcelle.people.training_record import TrainingRecord
from parcelle.study.folds import make_folds
from parcelle.study.recipe import load_recipe
from parcelle.study.study import build_study

QUICK = ["folds.count=4", "folds.repeats=1"]


def tiny_model(data, *overrides):
    """An untrained encoder with the preprocessing of `data`."""
    config = load_config(
        "transformer",
        ["input.features=tangent", "model.width=12", "model.layers=1", "model.heads=3", *overrides],
    )
    scans, kind = select(data), architecture(config.model.encoder).inputs
    return Model(
        Backbone.untrained(config, {atlas: kind.fit(config, scans.on(atlas)) for atlas in scans.atlases})
    )


def edited(source, out, edit, atlases=None):
    """A copy of a corpus whose index is `edit(index)`."""
    corpus = Corpus(source)
    shutil.copytree(source, out)
    commit_corpus(
        Location.of(out), edit(corpus.index.copy()), atlases or corpus.atlases.values(), synthetic=True
    )
    return out


class _Phenotypes(Selection):
    @property
    def atlases(self):
        return {}


def table(**columns):
    """A selection with phenotypes and no arrays: one scan a person, unless `subject` says otherwise."""
    scans = pd.DataFrame(columns)
    ids = pd.Series([f"s{row:04d}" for row in range(len(scans))])
    usual = {"subject": ids, "scan": ids, "acquisition": ids, "cohort": "c", "atlas": "a"}
    usual |= {"_source": 0, "_digest": ids}
    scans = scans.assign(**{name: value for name, value in usual.items() if name not in scans})
    return _Phenotypes((), scans.assign(person=people_of(scans)))


def study_of(scans, *overrides, recipe="synthetic"):
    scans = scans if isinstance(scans, Selection) else select(scans)
    return build_study(scans, load_recipe(recipe, overrides))


def validated(study, model, baselines=True):
    tangent = TangentRidge(study)
    own = ModelMethods(study, "brain", model, tangent, controls=baselines)
    methods = compared_methods(study, [own], tangent) if baselines else own.methods()
    return cross_validate(study, methods, make_folds(study))


def fitted_on_everyone(study, model, reference=None):
    """The model's scores of the people whom it was fitted on."""
    everyone = Training(np.arange(len(study.units)), reference)
    method = ModelMethods(study, "brain", model, TangentRidge(study), controls=False).methods()[0]
    return everyone.learner(method).fit(everyone.units, study.labels).fitted


def refitted(study, model, reference=None):
    everyone = Training(np.arange(len(study.units)), reference, saved=True)
    backbone, head = ModelMethods(study, "brain", model, TangentRidge(study), controls=False).refit(everyone)
    return Model(backbone, {"synthetic": head})


def forgetful(folder):
    """A saved model that predicts for its own training people too, whether or not it beat chance."""
    model = Model.load(folder)
    heads = {name: replace(head, evidence=None) for name, head in model.heads.items()}
    return replace(model, heads=heads, record=TrainingRecord())


def alternating(people):
    return np.resize(["control", "patient"], people)
