import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from parcelle.heads.tuning import EpochChoice, Tuning
from tests.support.cohorts import alternating, study_of, table, tiny_model

UNITS = np.arange(200)


@pytest.fixture(scope="module")
def study():
    return study_of(table(diagnosis=alternating(200)))


def two_classes(margins):
    return np.stack([-margins, margins], axis=1)


def test_an_overconfident_epoch_that_ranks_better_is_chosen(study):
    signs, noise = 2.0 * study.labels - 1, np.random.default_rng(0).normal(size=200)
    choice = EpochChoice(study, UNITS, study.labels, patience=2)
    for margins in (0.1 * (0.2 * signs + noise), 30 * (0.7 * signs + noise), 0.4 * (0.4 * signs + noise)):
        choice.add(two_classes(margins))
    assert choice.best == 2 and not choice.out_of_patience
    choice.add(two_classes(noise))
    assert choice.out_of_patience


def test_choosing_among_epochs_of_noise_does_not_flatter_the_held_out_scores(study):
    random, chosen, honest = np.random.default_rng(0), [], []
    for _ in range(12):
        epochs, choice = random.normal(size=(20, 200)), EpochChoice(study, UNITS, study.labels, 20)
        for margins in epochs:
            choice.add(two_classes(margins))
        chosen.append(roc_auc_score(study.labels, epochs[choice.best - 1]))
        honest.append(roc_auc_score(study.labels, np.diff(choice.held_out_scores(random))))
    assert np.mean(chosen) > 0.56 and np.mean(honest) < 0.53


def test_the_network_is_trained_again_on_the_whole_fold_up_to_the_chosen_epoch(cohort):
    backbone, train = tiny_model(cohort).backbone, np.arange(60)

    def fitted(*overrides):
        study = study_of(cohort, "mode=full", "train.epochs=3", *overrides)
        tuning = Tuning(study, backbone, None)
        return study, tuning, tuning.fit(train, study.labels)

    study, tuning, fit = fitted("train.patience=null")
    whole = tuning._train(train, study.labels, lambda *_: False).backbone.objective.state_dict()
    torch.testing.assert_close(fit.backbone.objective.state_dict(), whole, rtol=0, atol=0)
    once = fitted("train.patience=null", "train.refit=false")[2]
    # A training person's score must still come from the network that never saw their label.
    assert np.isfinite(fit.scores[train, 0]).sum() == 12
    np.testing.assert_array_equal(fit.scores[train], once.scores[train])
    assert not np.allclose(fit.scores[60:], once.scores[60:])
    ((atlas, rule),) = fit.rules.items()
    embeddings = fit.backbone.embed_features(atlas, backbone.preprocessor(atlas).read(study.scans))
    np.testing.assert_allclose(rule(embedding=embeddings)[60:], fit.scores[60:], atol=1e-4)
