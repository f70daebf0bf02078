import numpy as np
import pytest
from scipy.linalg import sqrtm
from sklearn.decomposition import PCA

import parcelle
from parcelle.atlases.catalogue import built_in
from parcelle.connectome.correlation import present_pairs
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.models.autoencoder.atlas_transport import cluster_weights, fit_transport
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.catalogue import load_config

SMALL = ["autoencoder.regions=12", "autoencoder.latents=3", "autoencoder.carry_to=aal"]


def test_regions_are_carried_to_the_cluster_where_they_lie_and_none_to_one_that_they_miss():
    source, target = built_in("schaefer100x7"), built_in("cc200")
    deep = (np.array(target.networks) == "Cerebellum") & (target.centres[:, 2] < -30)
    members = cluster_weights(source, target, np.where(deep, 2, target.centres[:, 0] > 0))
    assert deep.any() and not members[:, 2].any()
    assert np.mean(members.argmax(axis=1) == (source.centres[:, 0] > 0)) > 0.95


def test_the_transport_is_scipys_on_the_covered_regions_and_leaves_the_others():
    source, target = (np.corrcoef(each) for each in np.random.default_rng(0).normal(size=(2, 6, 12)))
    whiten, colour = (sqrtm(each[:5, :5] + 0.1 * np.eye(5)) for each in (source, target))
    expected = np.eye(6)
    expected[:5, :5] = colour @ np.linalg.inv(whiten)
    np.testing.assert_allclose(fit_transport(source, target, np.arange(6) < 5), expected, atol=1e-5)


def test_carried_scans_take_the_targets_mean_keep_their_person_and_count_by_their_weight(placed_cohort):
    scans = select(placed_cohort, atlases=["aal", "ho"])
    scans = scans.assign(cohort=scans.scans["atlas"])
    fitted = CoarseInput.fit_all(load_config("autoencoder", [*SMALL, "data.weights={aal: 3}"]), scans, {})
    own, carried = (
        (read["triangle"] - fitted["aal"].arrays["mean"]) * present_pairs(read["present"])
        for read in (fitted[name].read(scans.on(name)) for name in ("aal", "ho"))
    )
    np.testing.assert_allclose(carried.mean(axis=0), 0, atol=1e-4)
    assert np.mean(np.corrcoef(own, carried)[:64, 64:].argmax(axis=1) == np.arange(64)) > 0.8
    pca = PCA(3, svd_solver="full").fit(np.vstack([own, own, own, carried]))
    np.testing.assert_allclose(np.abs(fitted["aal"].arrays["axes"] @ pca.components_.T), np.eye(3), atol=1e-3)


def test_one_set_of_weights_serves_every_atlas_and_a_later_one(placed_cohort):
    quick = ["cluster.engine=torch", "train.epochs=1"]
    settings = [*SMALL, "autoencoder.encoder.layers=1", "autoencoder.diffusion={epochs: 1, steps: 100}"]
    parcelle.pretrain("autoencoder", placed_cohort, "carried", [*quick, *settings, "data.atlases=[aal,ho]"])
    assert list(parcelle.load("carried").parts) == ["generator:aal"]
    later = [*quick, "start_from=carried", "data.atlases=[schaefer100x7]"]
    parcelle.pretrain("autoencoder", placed_cohort, "carried-on", later)
    backbone, scans = parcelle.load("carried-on").backbone, select(placed_cohort)
    assert not [
        name for name in backbone.objective.state_dict() if "atlas_" in name and "atlas_aal" not in name
    ]
    own, *others = (
        backbone.embed_features(name, backbone.preprocessor(name).read(scans.on(name)))[:, 0]
        for name in scans.atlases
    )
    assert np.corrcoef(own, others)[0].min() > 0.6


def test_scans_that_cannot_be_carried_are_refused(placed_cohort, cohort):
    config = load_config("autoencoder", SMALL)
    with pytest.raises(ParcelleError, match="no scan is on atlas aal"):
        CoarseInput.fit_all(config, select(cohort), {})
    with pytest.raises(ParcelleError, match="atlas synthetic20 has no geometry"):
        CoarseInput.fit_all(config, select([placed_cohort, cohort], atlases=["aal", "synthetic20"]), {})
    with pytest.raises(ParcelleError, match="start_from"):
        CoarseInput.fit(config, select(cohort))
