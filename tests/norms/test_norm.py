from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.norms.measures import fisher_z, sampling_noise
from parcelle.norms.norm import fit_norm
from parcelle.readers.in_memory import select_arrays


@pytest.mark.parametrize(("volumes", "memory"), [(60, 0.0), (200, 0.0), (200, 0.7)])
def test_sampling_noise_is_the_variance_between_independent_regions(volumes, memory):
    series = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(volumes, 150)), axis=0)
    scans = Connectomes.from_series(Atlas("test", 150), [series])
    assert sampling_noise(scans)[0] == pytest.approx(fisher_z(scans, np.zeros(1)).var(), rel=0.1)


def test_a_curved_effect_of_age_is_found_within_sites():
    """Each site has its own ages and its own offset, so the offsets would pass for an effect of age."""
    random, regions, count = np.random.default_rng(0), 12, 400
    site = np.arange(count) % 4
    people = pd.DataFrame({"age": random.uniform(8, 45, count) + 8 * site, "sex": None, "motion": np.nan})

    def curve(ages):
        return 0.3 - 0.25 * np.log(ages / 25) ** 2

    z = (curve(people["age"].to_numpy()) + 0.03 * site)[:, None] + random.normal(0, 0.03, (count, 66))
    scans = select_arrays(list(unpack(np.tanh(z))), {"test": Atlas("test", regions)})
    norm = fit_norm(scans.assign(_batch=site, _group=np.arange(count)), people)

    ages = pd.DataFrame({"age": [12.0, 25, 60], "sex": None, "motion": np.nan})
    fitted = (norm.mean + norm.covariates(ages) @ norm.effects).mean(axis=1)
    np.testing.assert_allclose(fitted, curve(ages["age"]) + 0.045, atol=0.02)
    assert np.sqrt(norm.variance[:66].mean()) == pytest.approx(0.03, rel=0.1)
    assert norm.between.mean() == pytest.approx(np.var(0.03 * np.arange(4), ddof=1), rel=0.4)


def test_norms_follow_an_atlas_into_another_order(normed):
    norms = normed.model.norms
    own = norms.by_atlas["tt"]
    order = np.random.default_rng(0).permutation(own.atlas.regions)
    moved = norms.on(Atlas("tt", len(order), geometry=own.atlas.geometry.take(order)))
    np.testing.assert_allclose(moved.mean, pack(unpack(own.mean)[np.ix_(order, order)]), atol=1e-5)


@pytest.mark.parametrize(("volumes", "band"), [(40, 1), (200, 0.3), (400, 1)])
def test_a_matrix_shows_its_sampling_noise_by_its_rank_unless_that_is_full(volumes, band):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=(volumes, 120)), axis=0)
    series = np.fft.irfft(spectrum[: round(band * len(spectrum))], volumes, axis=0)
    matrix = replace(Connectomes.from_series(Atlas("toy", 120), [series]), series=[None])
    expected = fisher_z(matrix, np.zeros(1)).var() if band * volumes < 120 else np.nan
    assert sampling_noise(matrix)[0] == pytest.approx(expected, rel=0.3, nan_ok=True)
