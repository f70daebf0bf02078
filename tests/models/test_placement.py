"""One set of weights for every atlas with geometry."""

import numpy as np
import pytest
import torch

import parcelle
from parcelle.atlases.anchors import anchor_centres
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in
from parcelle.connectome.correlation import pack, unpack
from parcelle.connectome.matrix_functions import log_connectivity
from parcelle.corpus.selection import select
from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows
from parcelle.readers.in_memory import select_arrays
from tests.support.graphs import batch, small

QUICK = ["cluster.engine=torch", "train.epochs=2"]
SHARING = ["default", "transformer", "gmae", "gcl", "hgmae", "hgcl", "gdt-diff"]


def untrained(name, *atlases):
    config = load_config(name)
    placed = [Atlas(each, built_in(each).regions, geometry=built_in(each)) for each in atlases]
    return Model(
        Backbone.untrained(config, {each.name: ConnectivityRows.unfitted(config, each) for each in placed})
    )


def test_the_features_are_scipys_matrix_logarithm_with_even_rows():
    from scipy.linalg import logm

    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(12, 8)))
    logs = logm(np.eye(12) + matrix) * (1 - np.eye(12))
    evening = np.linalg.norm(logs, axis=1) ** -0.5
    found = log_connectivity(pack(matrix)[None], np.ones((1, 12), bool))[0]
    np.testing.assert_allclose(found, pack(logs * np.outer(evening, evening)), atol=1e-4)


@pytest.mark.parametrize("name", ["cc200", "schaefer400x17"])
def test_a_connection_planted_between_two_places_comes_out_there(name):
    random, ends, model = (
        np.random.default_rng(0),
        np.array([[-45, 25, 20], [45, -65, 35]]),
        untrained("default", "aal"),
    )
    modes = model.backbone.objective.encoder.placement.modes.numpy()
    centres = built_in(name).centres
    loading = np.exp(-np.square(centres[:, None] - ends).sum(axis=2) / (2 * 10**2))
    noise, first, second = (random.normal(size=(2000, size)) for size in (len(centres), 1, 1))
    apart, joined = (noise + np.hstack([first, other]) @ loading.T for other in (second, first))
    atlas = Atlas(name, len(centres), geometry=built_in(name))
    scans = select_arrays(
        [apart, joined], {}, atlas
    )  # They are no brains, so `Model.embed` would refuse them.
    ((_, embeddings),) = model.reading(scans).embed_blocks(scans)
    change = modes.T @ unpack(np.diff(embeddings, axis=0)[0], 0) @ modes
    found = anchor_centres()[list(np.unravel_index(change.argmax(), change.shape))]
    assert np.linalg.norm(found[found[:, 0].argsort()] - ends, axis=1).max() < 20


@pytest.mark.parametrize("name", [*SHARING, "large"])
def test_more_atlases_add_no_weight(name):
    one, three = (
        untrained(name, *atlases).summary() for atlases in (["aal"], ["aal", "ho", "schaefer100x7"])
    )
    assert one["parameters"] == three["parameters"]


@pytest.mark.parametrize("name", SHARING)
def test_a_model_of_two_atlases_embeds_one_scan_on_a_third_as_it_does_among_others(name, placed_cohort):
    version = parcelle.pretrain(
        name, placed_cohort, f"shared-{name}", [*small(name), *QUICK, "data.atlases=[aal,ho]"]
    )
    model, corpus = parcelle.load(version), parcelle.Corpus(placed_cohort)
    by_atlas = {atlas: model.embed(corpus, atlas) for atlas in corpus.atlases}
    assert len({each.shape for each in by_atlas.values()}) == 1
    scan = corpus.scans.query("atlas == 'schaefer100x7'")["scan"].iloc[3]
    for array in (corpus.series(scan), corpus.matrix(scan)):
        np.testing.assert_allclose(
            model.embed([array], "schaefer100x7")[0], by_atlas["schaefer100x7"][3], atol=0.05
        )


def test_an_embedding_has_one_meaning_so_a_person_is_found_again_on_an_unseen_atlas(placed_cohort):
    model = parcelle.load(
        parcelle.pretrain("default", placed_cohort, "one-meaning", [*QUICK, "data.atlases=[aal]"])
    )
    seen, unseen = (model.embed(placed_cohort, atlas) for atlas in ("aal", "schaefer100x7"))
    likeness = (seen - seen.mean(axis=0)) @ (unseen - unseen.mean(axis=0)).T
    assert (likeness.argmax(axis=1) == np.arange(len(seen))).mean() > 0.9


def test_scans_on_two_atlases_bring_their_embeddings_closer_than_geometry_does(placed_cohort):
    model = parcelle.load(
        parcelle.pretrain("default", placed_cohort, "aligned", [*QUICK, "model.strength=0"])
    )

    def agreement(each):
        views = [each.embed(placed_cohort, atlas) for atlas in ("aal", "ho")]
        return np.corrcoef([(view - view.mean(axis=0)).ravel() for view in views])[0, 1]

    assert agreement(model) > agreement(Model(model.backbone.twin())) + 0.01


def test_an_untrained_model_holds_nothing_of_its_scans(placed_cohort):
    model = parcelle.load(parcelle.pretrain("default", placed_cohort, "nothing", ["train.epochs=0"]))
    np.testing.assert_array_equal(
        model.embed(placed_cohort, "ho"), untrained("default", "aal").embed(placed_cohort, "ho")
    )


def test_an_atlas_without_geometry_trains_beside_the_others_and_is_said_to_share_nothing(
    placed_cohort, cohort, capsys
):
    from parcelle.cli.main import main

    words = ["pretrain", "default", "--data", placed_cohort, "--data", cohort, "--name", "beside", *QUICK]
    assert main(list(map(str, words))) == 0
    assert "Nothing transfers to or from synthetic20" in capsys.readouterr().err
    model = parcelle.load("beside")
    assert (model.embed(cohort).shape[1], model.embed(placed_cohort, "ho").shape[1]) == (190, 12_720)


def test_the_masking_loss_is_the_error_of_rebuilding_masked_rows_by_the_kernel():
    config = load_config("default", ["objective.guidance=0"])
    objective = Backbone.untrained(
        config, {"atlas": ConnectivityRows(config, Atlas("atlas", 20), {"regions": np.arange(20)})}
    ).objective
    objective.encoder.own["atlas"].spread.data.normal_(0, 0.3)
    scans, (spread, gather) = batch(4, dead=False), objective.encoder.factors("atlas")
    kept = Noise(scans.extras["key"]).stream("mask").uniform(20) >= 0.25
    rebuilt = spread @ gather.T @ (scans.matrix * kept.unsqueeze(2) / 0.75)
    errors = (rebuilt - scans.matrix).square().mean(dim=2)
    torch.testing.assert_close(
        objective(scans)["loss"], (errors * ~kept).sum(1) / (~kept).sum(1).clamp_min(1)
    )


def test_the_untrained_transformer_is_linear_in_each_normalised_row(placed_cohort):
    backbone = untrained("transformer", "aal").backbone
    features = backbone.preprocessor("aal").read(select(placed_cohort, atlases=["aal"]))
    scans, encoder = GraphBatch.unpack("aal", features), backbone.objective.encoder
    tokens = torch.randn(len(scans), 116, 160)
    torch.testing.assert_close(encoder.mix(encoder.view(scans), tokens), tokens)
