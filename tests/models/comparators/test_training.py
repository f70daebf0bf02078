from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from parcelle.corpus.selection import select
from parcelle.graph.batch import GraphBatch
from parcelle.heads.tuning import LinearHead, Supervised
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import architecture, load_config
from parcelle.models.config import TrainConfig
from parcelle.study.folds import make_folds
from parcelle.sweeps.reconstruction import reconstruction_error
from parcelle.sweeps.scoring import TrialScorer
from parcelle.training.in_memory import fit_in_memory
from parcelle.workflows.synth import synth
from tests.support.cohorts import QUICK, study_of

SUPERVISED = ["braingnn", "brainnettf", "gdc", "adaptive-gdc"]
GRAPH_LEVEL = ["gae", "graphite", "grale", "gate", "graphmae"]
ATLAS = "synthetic20"


def untrained(name, scans):
    coarse = ["autoencoder.regions=null", "autoencoder.latents=6"] + ["autoencoder.gradients=4"] * (
        name != "gate"
    )
    narrow = ["model.feed_forward=32"] * (name == "brainnettf")
    config = load_config(name, coarse * (name in GRAPH_LEVEL) + narrow)
    return Backbone.untrained(config, {ATLAS: architecture(config.model.encoder).inputs.fit(config, scans)})


@pytest.mark.parametrize("name", SUPERVISED + GRAPH_LEVEL)
def test_every_weight_learns_the_loss_falls_and_the_bundle_round_trips(name, cohort, tmp_path):
    scans = select(cohort)
    backbone = untrained(name, scans)
    read, objective = backbone.preprocessor(ATLAS).read(scans), backbone.objective
    assert not read["present"].all()
    examples = read
    if name in SUPERVISED:
        objective = Supervised(
            objective.encoder, {ATLAS: LinearHead(backbone.embed_features(ATLAS, read), 2)}
        )
        ill = (scans.scans["diagnosis"] == "patient").to_numpy(int)
        examples = read | {"label": ill, "importance": np.ones(80)}
    before = {key: each.clone() for key, each in objective.named_parameters()}
    train = TrainConfig(epochs=6, batch_size=16, weight_decay=0, learning_rate=backbone.config.tuning_rate)
    curve = fit_in_memory(objective, train, 0, {ATLAS: examples}, {ATLAS: examples}).validation_losses
    assert curve[-1] < 0.97 * curve[0]
    assert not [key for key, each in objective.named_parameters() if torch.equal(each, before[key])]

    Model(backbone).save(tmp_path)
    together = backbone.embed_features(ATLAS, read)
    assert name in SUPERVISED or together.shape == (80, 6)
    np.testing.assert_array_equal(Model.load(tmp_path).backbone.embed_features(ATLAS, read), together)
    alone = backbone.embed_features(ATLAS, {key: array[5:6] for key, array in read.items()})
    np.testing.assert_allclose(alone[0], together[5], atol=1e-4)


@pytest.mark.parametrize("name", SUPERVISED + GRAPH_LEVEL)
def test_a_dead_region_tells_nothing(name, cohort):
    scans = select(cohort, where="dead_regions > 0")
    backbone = untrained(name, select(cohort))
    clean = GraphBatch.unpack(ATLAS, backbone.preprocessor(ATLAS).read(scans))
    dead, encoder = ~clean.present.unsqueeze(2), backbone.objective.encoder
    if name in SUPERVISED:
        dirty = replace(clean, matrix=clean.matrix + 3 * dead)
    else:
        dirty = replace(clean, extras={"nodes": clean.extras["nodes"] + 3 * dead})
    torch.testing.assert_close(encoder.embed(dirty), encoder.embed(clean), atol=1e-4, rtol=0)


def test_the_reconstruction_error_of_pca_is_that_of_scikit_learn(cohort):
    scans = select(cohort, where="dead_regions == 0")
    first = np.arange(len(scans)) < 50
    backbone, triangles = untrained("gae", scans[first]), scans.read().triangles
    pca = PCA(6, svd_solver="full").fit(triangles[first])
    errors = pca.inverse_transform(pca.transform(triangles[~first])) - triangles[~first]
    assert reconstruction_error("pca", backbone, scans[~first]) == pytest.approx(
        np.square(errors).mean() * 19 / 20, rel=1e-3
    )
    assert reconstruction_error("umap", backbone, scans[~first]) is None


@pytest.mark.parametrize("method", ["pearson", "pca", "umap"])
def test_rows_without_a_network_find_a_planted_effect(method, tmp_path):
    if method == "umap":
        pytest.importorskip("umap")
    scans = select(synth(tmp_path / "corpus", 80, regions=20, effect=8.0).location)
    study = study_of(scans, *QUICK)
    scorer = TrialScorer(study, make_folds(study))
    assert scorer.score(scorer.predict(untrained("gae", scans), method, scans), "auc") > 0.8
