import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import parcelle
from parcelle.atlases.anchors import anchor_centres
from parcelle.cli.main import main
from parcelle.connectome.correlation import pack
from tests.norms.conftest import CONTROLS

TEN = np.arange(10)


def against_ten(normed, arrays, series=None, people=None, **options):
    """The first ten of the lab's controls are named as controls."""
    series, people = series or arrays.series, arrays.people if people is None else people
    controls = np.isin(np.arange(len(series)), TEN)
    return normed.model.deviations(series, "tt", controls=controls, phenotypes=people, **options)


def extreme(z):
    return np.mean(np.abs(z[~np.isnan(z)]) > 1.96)


@pytest.mark.parametrize("atlas", ["tt", "ho"])
def test_a_planted_disorder_is_found_where_it_lies_and_controls_look_normal(normed, atlas):
    found = normed.model.deviations(normed.lab, atlas, controls=CONTROLS, by="diagnosis")
    scored = found.people[found.people["status"] == "ok"].reset_index()
    z, healthy = np.stack(found.connections["z"]), scored["control"]
    assert extreme(z[healthy]) == pytest.approx(0.05, abs=0.01)
    assert scored["centile"][healthy].mean() == pytest.approx(50, abs=1)

    places, geometry = normed.lab.notes["planted_places"]["diagnosis"], found.norms[atlas].atlas.geometry
    holding = geometry.overlap[cdist(places, anchor_centres()).argmin(axis=1)].argmax(axis=1)
    planted, near = (
        np.isin(np.arange(geometry.regions), holding),
        cdist(places, geometry.centres).min(axis=0) < 35,
    )
    inside, touched = pack(np.outer(planted, planted)), pack(np.outer(near, near))
    (contrast,) = found.contrasts
    discovered = contrast.connections["q"] <= 0.05
    assert (contrast.group, contrast.reference, contrast.paired) == ("patient", "control", False)
    assert discovered[inside].mean() > 0.7 and discovered[~touched].mean() < 0.02
    assert np.nanmean(z[~healthy][:, inside]) > 0.8 and abs(np.nanmean(z[~healthy][:, ~touched])) < 0.2


def test_a_region_that_is_cut_off_has_the_lowest_z(normed, arrays):
    series = [each.copy() for each in arrays.series]
    for each in series[10:]:
        each[:, 40] = np.roll(each[:, 40], 60)
    z = against_ten(normed, arrays, series).regions["z"].to_numpy().reshape(len(series), -1)[10:]
    assert np.mean(z.argmin(axis=1) == 40) > 0.8 and np.median(z[:, 40]) < -3


@pytest.mark.parametrize("damage", ["short", "dead"])
def test_a_short_scan_or_dead_regions_do_not_look_abnormal(normed, arrays, damage):
    spoil = {
        "short": lambda scan: scan[:40],
        "dead": lambda scan: scan * (np.arange(scan.shape[1]) % 5 > 0),
    }[damage]
    whole = against_ten(normed, arrays).people[10:]
    found = against_ten(normed, arrays, arrays.series[:10] + [spoil(each) for each in arrays.series[10:]])
    assert found.people["deviation"][10:].mean() == pytest.approx(whole["deviation"].mean(), abs=0.06)
    assert np.isnan(found.connections["z"][10][0]) == (damage == "dead")


@pytest.mark.parametrize("link", ["subjects", "family"])
def test_a_control_is_scored_without_their_other_scans_and_relatives(normed, arrays, link):
    def first(count, **options):
        people = arrays.people[:count].assign(family=[f"F{max(at - 1, 0)}" for at in range(count)])
        given = {"subjects": people.pop("family").tolist()} if link == "subjects" else {}
        return normed.model.deviations(arrays.series[:count], "tt", phenotypes=people, **given, **options)

    together, apart = (first(12, controls=np.arange(12) >= start).connections["z"][0] for start in (0, 2))
    np.testing.assert_allclose(together, apart, atol=1e-4)


def test_a_scan_without_ground_gets_a_reason_and_no_z(normed, arrays):
    home = parcelle.Corpus(normed.home.location)
    known = home.series(home.scans["scan"][home.scans["diagnosis"] == "control"].iloc[0])
    noise = np.random.default_rng(0).normal(size=arrays.series[0].shape)
    people = arrays.people[:15].assign(site=["a"] * 10 + ["b", "a", "a", "a", "a"])
    people.loc[11, "age"] = 90
    found = against_ten(normed, arrays, [*arrays.series[:12], known, noise, arrays.series[12]], people)
    table = found.people[10:]
    assert list(table["status"]) == ["shifted", "shifted", "seen", "unfamiliar", "ok"]
    assert "controls" in table["reason"][10] and "age" in table["reason"][11]
    assert table["deviation"].notna().tolist() == [False] * 4 + [True] and len(found.connections) == 11


def test_the_patients_of_the_norms_own_sites_are_scored_against_their_controls(normed):
    people = normed.model.deviations(normed.home, controls=CONTROLS).people
    assert set(people["status"][people["control"]]) == {"seen"}
    patients = people[~people["control"] & (people["status"] == "ok")]
    assert len(patients) > 140 and patients["centile"].notna().all()


def test_the_command_writes_its_tables_and_names_nobody_in_the_report(normed, tmp_path, capsys):
    normed.model.save(tmp_path / "model")
    subject, out = normed.lab.scans["subject"].iloc[1], tmp_path / "out"
    command = ["deviations", str(tmp_path / "model"), "--data", str(normed.lab.location), "--out", str(out)]
    options = [
        "--controls",
        CONTROLS,
        "--by",
        "diagnosis",
        "--person",
        subject,
        "data.atlases=[tt]",
        "columns.sex=[]",
    ]
    assert main([*command, *options]) == 0
    people, regions, connections = (
        pd.read_parquet(out / f"{name}.parquet") for name in ("people", "regions", "connections")
    )
    scored = people[people["status"] == "ok"]
    assert list(connections["scan"]) == list(scored["scan"]) and len(regions) == 97 * len(scored)
    np.testing.assert_allclose(
        [np.sqrt(np.nanmean(z**2)) for z in connections["z"]], scored["deviation"], rtol=1e-4
    )
    report = (out / "report.html").read_text()
    assert "averaged over sex" in report and "averaged over sex" in capsys.readouterr().out
    assert subject not in report and subject in (out / "person.html").read_text()

    assert main([*command, "--overwrite"]) == 0
    assert pd.read_parquet(out / "connections.parquet").empty and not (out / "person.html").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"controls": "diagnosis == 'nobody'"}, "No scan passes --controls"),
        ({"controls": "diagnoses == 'control'"}, "--controls"),
        ({"controls": [True]}, "for each of the 120 scans"),
        ({"by": "age"}, "2 to 10 groups"),
        ({"by": "colour"}, "no column colour"),
        ({"overrides": ["folds.count=3"]}, "folds.count cannot be set"),
    ],
)
def test_a_mistake_is_named(normed, options, said):
    with pytest.raises(parcelle.ParcelleError, match=said):
        normed.model.deviations(normed.lab, "tt", **options)


def test_norms_need_healthy_people_and_a_model_needs_norms(normed, placed_model):
    with pytest.raises(parcelle.ParcelleError, match="norms need 10 unrelated people"):
        parcelle.pretrain("default", normed.home, "few-norms", ["norms.where=age < 8.5"])
    with pytest.raises(parcelle.ParcelleError, match=r"norms\.where"):
        parcelle.load(placed_model.version).deviations(normed.lab)


def test_norms_of_few_people_are_patient_data(normed, tmp_path):
    (test,) = [each for each in normed.model.facts["membership"] if each["part"] == "norms"]
    assert test["auc"] > 0.65
    with pytest.raises(parcelle.ParcelleError, match="patient data"):
        parcelle.export_model(normed.model, tmp_path / "refused")
    parcelle.export_model(normed.model, tmp_path / "kept", as_patient_data=True)
    kept = parcelle.load(tmp_path / "kept")
    assert kept.config.norms.where is None
    assert "seen" in set(kept.deviations(normed.home, controls=CONTROLS).people["status"])


def test_each_scanner_of_a_site_has_its_own_offset(normed, arrays):
    second, random = np.arange(len(arrays.series)) % 2 == 1, np.random.default_rng(0)
    hum = 1.5 * (np.arange(arrays.series[0].shape[1]) % 3 == 0)
    series = [
        each + on * hum * random.normal(size=(len(each), 1))
        for each, on in zip(arrays.series, second, strict=True)
    ]
    people = arrays.people.assign(scanner=np.where(second, "new", "old"))
    controls = (np.arange(len(series)) < 20) & (~second | (np.arange(len(series)) < 10))
    found = normed.model.deviations(series, "tt", controls=controls, phenotypes=people)
    z = np.stack(found.connections["z"])[second & ~controls][:, pack(np.outer(hum, hum)) > 0]
    assert abs(z.mean()) < 0.5
    alone = normed.model.deviations(series, "tt", controls=~second, phenotypes=people).people
    assert set(alone["status"][second]) == {"shifted"}


def test_a_retrained_encoder_keeps_its_parents_norms(normed):
    keys = ["mode=full", "train.epochs=1", "train.refit=false", "folds.count=2", "folds.repeats=1"]
    keys += ["data.atlases=[tt]", "data.where=subject < 'synthetic-00030'"]
    tuned = parcelle.finetune("synthetic", normed.model, normed.lab, overrides=keys, register=False).model
    assert tuned.norms.summary() == normed.model.norms.summary() != {}
