from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import unpack
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import select
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.autoencoder.dynamics import fit_timing, padded_series
from parcelle.models.catalogue import load_config

CONFIG = load_config("autoencoder", ["autoencoder={regions: 10, latents: 4, gradients: 4, factors: true}"])


def with_columns(scans, **columns):
    return replace(scans, scans=scans.scans.assign(**columns))


def test_the_parcellation_and_template_come_from_resting_scans_alone(cohort):
    scans, at_rest = select(cohort), np.arange(80) < 20
    mixed = CoarseInput.fit(CONFIG, with_columns(scans, task=np.where(at_rest, "REST1", "interest"))).arrays
    alone, everyone = (CoarseInput.fit(CONFIG, each).arrays for each in (scans[at_rest], scans))
    for name in ("clusters", "template"):
        np.testing.assert_array_equal(mixed[name], alone[name])
    assert not np.allclose(mixed["template"], everyone["template"])
    assert not np.allclose(mixed["mean"], alone["mean"])
    no_rest = CoarseInput.fit(CONFIG, with_columns(scans, task="motor")).arrays
    np.testing.assert_array_equal(no_rest["template"], everyone["template"])


def test_training_gradients_share_one_scale_of_one(cohort):
    scans = select(cohort)
    features = CoarseInput.fit(CONFIG, scans).read(scans)
    nodes = features["nodes"][features["present"]]
    assert nodes.std() == pytest.approx(1, abs=1e-3)
    assert nodes[:, 0].std() > 1.1 * nodes[:, 3].std()


def test_the_coarse_atlas_names_each_region_once_and_a_small_atlas_stays(cohort):
    scans = select(cohort)
    fitted = CoarseInput.fit(CONFIG, scans)
    assert fitted.coarse_atlas.name == "synthetic20-10"
    assert sorted("+".join(fitted.coarse_atlas.labels).split("+")) == sorted(fitted.atlas.labels)
    assert CoarseInput.fit(load_config("autoencoder"), scans).coarse_atlas == fitted.atlas


def test_the_coarse_series_give_the_coarse_matrix(cohort):
    config = load_config("autoencoder", ["autoencoder.regions=10", "autoencoder.dynamics.enabled=true"])
    scans = select(cohort)[np.arange(80) < 8]
    features = CoarseInput.fit(config, scans).read(scans)
    np.testing.assert_allclose(
        np.corrcoef(features["series"][0].T), unpack(features["triangle"][0]), atol=1e-3
    )


def waves(tr, seconds=240):
    series = np.sin(2 * np.pi * np.arange(0, seconds, tr)[:, None] * [0.01, 0.025, 0.05])
    return Connectomes.from_series(Atlas("three", 3), [series], tr)


def test_series_of_other_trs_and_lengths_are_resampled_padded_or_cut():
    scans = Connectomes.concatenate([waves(2.0), waves(0.72), waves(3.0), waves(2.0, 100), waves(2.0, 400)])
    features = padded_series(scans, np.arange(3), np.array([2.0, 130]))
    assert features["volumes"].tolist() == [120, 121, 120, 50, 130]
    for other in features["series"][1:3]:
        np.testing.assert_allclose(other[5:115], features["series"][0, 5:115], atol=0.05)
    assert not features["series"][3, 50:].any()


def test_series_that_cannot_be_brought_to_one_tr_are_refused(cohort):
    scans, settings = select(cohort), CONFIG.autoencoder.dynamics
    assert fit_timing(settings, with_columns(scans, tr=[3.0] * 10 + [2.0] * 70)).tolist() == [2, 225]
    with pytest.raises(ParcelleError, match="1 of 80 scans state none"):
        fit_timing(settings, with_columns(scans, tr=[np.nan] + [2.0] * 79))
    with pytest.raises(ParcelleError, match="came as a matrix"):
        fit_timing(settings, with_columns(scans, volumes=np.nan))
    with pytest.raises(ParcelleError, match="TR of 2 s, but a scan has no TR"):
        padded_series(replace(waves(2.0), tr=np.array([np.nan])), np.arange(3), np.array([2.0, 120]))
    with pytest.raises(ParcelleError, match="differ in TR"):
        padded_series(
            Connectomes.concatenate([waves(2.0), waves(3.0)]), np.arange(3), np.array([np.nan, 120])
        )


def test_tangent_scores_are_the_whitened_pca_of_tangent_and_a_little_pearson(cohort):
    config = load_config("autoencoder-task", ["autoencoder.regions=10", "autoencoder.latents=4"])
    scans = select(cohort, "dead_regions == 0")
    fitted = CoarseInput.fit(config, scans)
    features = fitted.read(scans)
    tangents = TangentSpace(unpack(fitted.arrays["mean"]))(features["triangle"], features["present"])
    expected = PCA(4, svd_solver="full").fit_transform(np.hstack([tangents, 0.1 * features["triangle"]]))
    expected /= expected.std(axis=0)
    np.testing.assert_allclose(np.abs(features["scores"]), np.abs(expected), atol=1e-3)
