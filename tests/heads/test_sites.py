"""A prediction is only for a site that the head knows, and a calibration belongs to its site."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle import ParcelleError
from parcelle.corpus.synthetic import Population
from tests.support.carried import arrays, linear_model
from tests.support.releases import SECOND

HOME = Population(19, sites=1, effect=2.0)
CONTROLS = "diagnosis == 'control'"


def people(first, count, planted=0.0, population=HOME):
    """Series and their table. Everyone shares a `planted` signal in the disorder's regions, which shifts all scores."""
    table, series = zip(*map(population.person, range(first, first + count)), strict=True)
    signals = np.random.default_rng(first).normal(size=(count, population.volumes, 1))
    where = np.isin(np.arange(population.regions), population.planted)
    series = [
        each + planted * signal * where * each.any(axis=0)
        for each, signal in zip(series, signals, strict=True)
    ]
    return series, pd.DataFrame(table).assign(subject=[f"p{first + at}" for at in range(count)]).drop(
        columns="site"
    )


def corpus(folder, first, count, site=None, planted=0.0):
    series, table = people(first, count, planted)
    table = table if site is None else table.assign(site=site)
    return parcelle.ingest(series, folder, table, "toy", subjects=table["subject"].tolist())


def trained(folder, site):
    linear_model(corpus(folder / "home", 0, 80, site), "synthetic").save(folder / "model")
    return parcelle.load(folder / "model")


@pytest.fixture(scope="module")
def one_site(tmp_path_factory):
    """Trained on the cohort `home`, which has no column of sites."""
    return trained(tmp_path_factory.mktemp("one"), None)


@pytest.fixture(scope="module")
def two_sites(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("two"), np.repeat(["Leeds", "York"], 40))


@pytest.mark.parametrize(
    ("head", "site", "status", "reason"),
    [
        ("one_site", None, "ok", None),
        ("one_site", "home", "ok", None),
        ("one_site", "Hull", "shifted", "site Hull. Run `parcelle calibrate`"),
        ("two_sites", " york", "ok", None),
        ("two_sites", None, "shifted", "knows several .Leeds, York.*site="),
        ("two_sites", "Hull", "shifted", "site Hull"),
    ],
)
@pytest.mark.parametrize("given", ["corpus", "site=", "phenotypes="])
def test_only_a_known_site_gets_predictions(head, site, status, reason, given, request, tmp_path):
    model, (series, table) = request.getfixturevalue(head), people(100, 12)
    if given == "corpus":
        said = parcelle.predict(model, corpus(tmp_path / "new", 100, 12, site))
    elif given == "site=":
        said = model.predict(series, site=site)
    else:
        said = model.predict(series, phenotypes=table.assign(site=site))
    assert set(said["status"]) == {status} and said["score"].notna().all()
    assert said["prediction"].notna().all() if status == "ok" else said["prediction"].isna().all()
    assert reason is None or said["reason"].str.contains(reason).all()


def test_a_group_of_patients_is_no_other_site(one_site):
    assert set(one_site.predict(people(100, 120)[0][1::2])["status"]) == {"ok"}


def test_a_group_under_another_known_sites_name_is_shifted_and_under_its_own_is_not(tmp_path):
    def at_two_sites(first, count):
        """The second site's scanner adds a faint signal to every other region."""
        series, table = people(first, count)
        signals = (
            0.3 * np.random.default_rng(first).normal(size=(count, HOME.volumes, 1)) * (np.arange(19) % 2)
        )
        there = np.arange(count) >= count // 2
        series = [
            each + far * signal * each.any(axis=0)
            for each, signal, far in zip(series, signals, there, strict=True)
        ]
        return series, table.assign(site=np.where(there, "York", "Leeds"))

    series, table = at_two_sites(0, 160)
    model = linear_model(
        parcelle.ingest(series, tmp_path, table, "toy", subjects=table["subject"].tolist()), "synthetic"
    )
    york = at_two_sites(200, 80)[0][40:]
    assert model.predict(york, site="Leeds")["reason"].str.contains("more like those of site York").all()
    for group in (york, york[:5], york[1::2]):
        assert set(model.predict(group, site="York")["status"]) == {"ok"}


SPOILED = {
    "each shuffled": lambda series, random: [random.permutation(each, axis=1) for each in series],
    "all shuffled alike": lambda series, random: list(np.array(series)[:, :, random.permutation(19)]),
    "two networks exchanged": lambda series, random: list(np.array(series)[:, :, np.r_[6:9, 3:6, 0:3, 9:19]]),
    "neighbours swapped": lambda series, random: list(
        np.array(series)[:, :, np.minimum(np.arange(19) ^ 1, 18)]
    ),
}


@pytest.mark.parametrize("kind", SPOILED)
@pytest.mark.parametrize("count", [8, 40])
def test_a_group_in_another_order_does_not_pass_as_a_known_site(one_site, kind, count):
    spoiled = SPOILED[kind](people(100, count)[0], np.random.default_rng(count))
    assert one_site.predict(spoiled)["prediction"].isna().all()


def test_a_group_with_its_hemispheres_swapped_does_not_pass_as_a_known_site(model, lab):
    series = arrays(lab, count=30)
    assert set(model.predict(series, target="synthetic", site="site1")["status"]) == {"ok"}
    swapped = [each[:, np.r_[np.arange(108) ^ 1, 108:116]] for each in series]
    assert model.predict(swapped, target="synthetic", site="site1")["prediction"].isna().all()


def found(said, first):
    """The shares of patients and of controls who are called patients."""
    called = (said["prediction"] == "patient").to_numpy()
    return called[(first + 1) % 2 :: 2].mean(), called[first % 2 :: 2].mean()


@pytest.mark.parametrize("site", ["clinic", None])
def test_a_clinics_calibration_leaves_the_home_site_as_it_was(one_site, site, tmp_path):
    clinic = corpus(tmp_path / "clinic", 200, 40, site, planted=1.2)
    parcelle.calibrate(one_site, clinic, tmp_path / "local", CONTROLS)
    local, home, theirs = parcelle.load(tmp_path / "local"), people(100, 40)[0], people(300, 60, 1.2)[0]
    pd.testing.assert_frame_equal(local.predict(home, site="home"), one_site.predict(home))
    assert set(local.predict(home)["status"]) == {"shifted"}
    assert (one_site.predict(theirs)["score"][::2] > 0).mean() > 0.6
    patients, controls = found(local.predict(theirs, site="clinic"), 300)
    assert patients > 0.4 and controls < 0.3
    assert set(local.predict(clinic)["status"][1::2]) == {"ok"}


def test_sites_that_are_calibrated_together_get_an_offset_each(one_site, tmp_path):
    sites = {"a": 0.0, "b": 1.5}
    data = [corpus(tmp_path / name, 200 + 100 * at, 40, name, sites[name]) for at, name in enumerate(sites)]
    local = parcelle.calibrate(one_site, data, tmp_path / "local", CONTROLS)
    means = [
        local.predict(people(500, 120, each)[0][::2], site=name)["score"].mean()
        for name, each in sites.items()
    ]
    before = [one_site.predict(people(500, 120, each)[0][::2])["score"].mean() for each in sites.values()]
    assert abs(means[1] - means[0]) < 0.3 * (before[1] - before[0])


def test_another_site_of_the_same_name_does_not_take_over(one_site, tmp_path):
    series, table = people(200, 40)
    others = [each + 0.8 * each[:, :1] * (np.arange(19) % 2) for each in series]
    namesake = parcelle.ingest(others, tmp_path / "b/home", table, "toy", subjects=table["subject"].tolist())
    local, home = parcelle.calibrate(one_site, namesake, tmp_path / "local", site="home"), people(100, 40)[0]
    pd.testing.assert_frame_equal(local.predict(home, site="home"), one_site.predict(home))


def test_a_site_that_is_calibrated_again_takes_the_new_offset(one_site, tmp_path):
    local = parcelle.calibrate(one_site, corpus(tmp_path / "more", 200, 40), tmp_path / "local", site="home")
    (site,) = local.head().atlases["toy"].sites
    assert site.calibration.bias.any() and set(local.predict(people(100, 10)[0])["status"]) == {"ok"}


@pytest.mark.parametrize("controls", ["age > 0", "diagnosis == 'patient'"])
def test_patients_are_refused_as_controls(one_site, controls, tmp_path):
    with pytest.raises(ParcelleError, match="--controls lets in 6 labelled as patient"):
        parcelle.calibrate(one_site, corpus(tmp_path / "clinic", 200, 12), tmp_path / "local", controls)


def test_a_site_of_under_five_people_is_known_and_its_mean_scan_is_not_stored(tmp_path):
    model = trained(tmp_path, ["small"] * 2 + ["large"] * 78)
    assert {site.name: site.mean is None for site in model.head().atlases["toy"].sites} == {
        "small": True,
        "large": False,
    }
    assert set(model.predict(people(100, 10)[0], site="small")["status"]) == {"ok"}


def test_a_stored_head_takes_any_site_and_keeps_its_scores_beside_a_new_calibration(tmp_path):
    model = parcelle.load(SECOND.bundles["finetuned"])
    before = model.predict(SECOND.series, SECOND.atlas, site="anywhere")
    assert set(before["status"]) == {"ok"} and model.head().summary()["beats_chance"] is None
    clinic = parcelle.synth(tmp_path / "clinic", 20, atlases=[SECOND.atlas], sites=1, seed=77)
    local = replace(parcelle.calibrate(model, clinic, tmp_path / "local", site="clinic"), record=model.record)
    pd.testing.assert_frame_equal(local.predict(SECOND.series, SECOND.atlas, site="anywhere"), before)
    assert not np.allclose(
        local.predict(SECOND.series, SECOND.atlas, site="clinic")["score"], before["score"]
    )


@pytest.mark.parametrize(("scatter", "status"), [(0.005, "shifted"), (0.1, "ok")])
def test_a_mean_r_within_its_sites_scatter_is_no_change_of_the_global_signal(one_site, scatter, status):
    head = one_site.head()
    (site,) = head.atlases["toy"].sites
    site = replace(site, mean=replace(site.mean, mean_r=0.02, scatter_r=scatter))
    head = replace(head, atlases={"toy": replace(head.atlases["toy"], sites=(site,))})
    assert replace(one_site, heads={"synthetic": head}).predict(people(100, 1)[0])["status"].item() == status
