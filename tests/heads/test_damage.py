"""Dead regions and a scan's length either leave a score unbiased, or cost the scan its prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.synthetic import Population
from parcelle.heads.damage import RegionFiller, length_drift
from tests.support.carried import linear_model

REGIONS = 60
ATLAS = Atlas("toy", REGIONS)


def scans(first, count, volumes=200):
    table, series = zip(
        *map(Population(REGIONS, 1, volumes).person, range(first, first + count)), strict=True
    )
    return list(series), pd.DataFrame(table).assign(subject=[f"p{first + at}" for at in range(count)])


def without(series, dead):
    return [each * (np.arange(REGIONS) >= dead) for each in series]


def test_filled_regions_are_as_noisy_as_real_ones_and_the_live_ones_stay():
    random = np.random.default_rng(0)
    mixing = np.vstack([random.normal(0, 0.4, (5, REGIONS)), np.eye(REGIONS)])
    series = random.normal(size=(40, 50, len(mixing))) @ mixing
    whole, damaged = (Connectomes.from_series(ATLAS, each) for each in (series, without(series, 12)))
    truth = np.corrcoef((random.normal(size=(20_000, len(mixing))) @ mixing).T)
    first, second = (unpack(each.triangles) for each in RegionFiller(truth[None], None)(damaged))
    real = unpack(whole.triangles)
    np.testing.assert_allclose(first[:, 12:, 12:], real[:, 12:, 12:], atol=1e-5)
    noise, real_noise = ((each - truth)[:, :12, 12:].std() for each in (first, real))
    assert noise == pytest.approx(real_noise, rel=0.15) and np.linalg.eigvalsh(first).min() > -1e-4
    assert ((first + second) / 2 - real)[:, :12, 12:].std() < 0.85 * real_noise
    assert np.corrcoef(pack((first + second).mean(axis=0)), pack(truth))[0, 1] > 0.98


def test_the_drift_of_the_mean_square_of_noise_matches_its_closed_form():
    noise = Connectomes.from_series(ATLAS, np.random.default_rng(0).normal(size=(20, 100, REGIONS)))
    drift = length_drift(noise, lambda each: np.square(each.triangles).mean(axis=1, keepdims=True))
    assert drift == pytest.approx([(1 / 99 - 1 / 49) / np.log(2)], rel=0.05)
    assert length_drift(replace(noise, series=[None] * 20), np.asarray) is None


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A head for age. Its site `long` has scans of 200 volumes, and `short` of 60."""
    folder, (series, table) = tmp_path_factory.mktemp("damage"), scans(0, 160)
    series[140:] = [each[:60] for each in series[140:]]
    table["site"] = ["long"] * 140 + ["short"] * 20
    data = parcelle.ingest(series, folder / "data", table, "toy", subjects=table["subject"].tolist())
    return linear_model(data, "age")


@pytest.mark.parametrize(("dead", "volumes"), [(6, 200), (17, 200), (0, 60), (0, 400)])
def test_a_damaged_scan_keeps_its_answer_and_its_score_hardly_moves(model, dead, volumes):
    series = scans(200, 150, 400)[0]
    whole, damaged = [each[:200] for each in series], without([each[:volumes] for each in series], dead)
    said = model.predict(damaged, site="long")
    assert set(said["status"]) == {"ok"}
    before = model.predict(whole, site="long")["score"]
    assert abs((said["score"] - before).mean()) < 0.15 * before.std()


def test_a_scans_score_does_not_depend_on_the_others(model):
    series = scans(200, 6)[0]
    mixed = [*without(series[:2], 10), series[2][:80], *series[3:]]
    alone = [model.predict([each], site="long")["score"].item() for each in mixed]
    np.testing.assert_allclose(model.predict(mixed, site="long")["score"], alone, atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda series: without(series, 25), "more than 18 dead regions"),
        (
            lambda series: [each[:40] for each in series],
            "shorter than the model's scans, of at least 60 volumes",
        ),
        (lambda series: [np.corrcoef(each[:40].T) for each in series if each.any(axis=0).all()], "rank"),
    ],
)
def test_worse_damage_gets_a_score_and_no_prediction(model, spoil, reason):
    said = model.predict(spoil(scans(200, 6)[0]), site="long")
    assert set(said["status"]) == {"shifted"} and said["reason"].str.contains(reason).all()
    assert said["score"].notna().all() and said["prediction"].isna().all()
