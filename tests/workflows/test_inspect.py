import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact
from scipy.stats.contingency import association

from parcelle.cli.main import main
from parcelle.corpus.synthetic import Population
from parcelle.inspection.findings import confounding
from parcelle.workflows.ingest import ingest
from parcelle.workflows.inspect import inspect

HOSTILE = ["<script>alert(1)</script>", "=1+1"]


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """Forty people. 0 has a dead region, 1 is short, 2 has its regions shuffled, and 4 is a copy of 3."""
    scans = [Population(40, sites=1).person(number)[1] for number in range(40)]
    for scan in scans:
        scan[:, scan.std(axis=0) == 0] = np.random.default_rng(0).normal(size=(len(scan), 1))
    scans[0][:, 7] = 0
    scans[1], scans[2], scans[4] = scans[1][:76], np.random.default_rng(0).permutation(scans[2].T).T, scans[3]
    people = pd.DataFrame({"id": range(40), "SITE_ID": HOSTILE * 20, "DX": ["a", "b"] * 18 + ["b", "a"] * 2})
    out = tmp_path_factory.mktemp("inspected") / "flawed"
    ingest([*scans, np.zeros((3, 3, 3))], out, people, "toy", subjects=range(41), skip_invalid=True)
    return out


def test_each_planted_flaw_is_found(flawed, capsys):
    assert main(["inspect", str(flawed), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["scans"], found["subjects"], found["duplicates"]) == (40, 40, [["3", "4"]])
    assert found["duplicate_details"][0]["labels_differ"]
    assert found["dead_regions"] == [{"scan": "0_toy", "dead_regions": 1}]
    assert found["short_scans"] == [{"scan": "1_toy", "volumes": 76}]
    assert [scan["scan"] for scan in found["outliers"]] == ["2_toy"]
    assert found["sites"] == [{"site": site, "people": 20, "scans": 20} for site in HOSTILE]
    assert found["confounding"]["is_strong"] and found["confounding"]["accuracy_from_site"] == 0.9
    assert [each["file"] for each in found["skipped"]] == ["array 40"]


def test_a_sites_name_stays_text(flawed, tmp_path, capsys):
    assert main(["inspect", str(flawed), "--out", str(tmp_path)]) == 0
    assert "=1+1" in capsys.readouterr().out
    page = (tmp_path / "inspection.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert all(
        "<script" not in file.read_text() for file in [*tmp_path.rglob("*.svg"), *tmp_path.glob("*.html")]
    )
    assert pd.read_csv(tmp_path / "tables/sites.csv")["site"].tolist() == [HOSTILE[0], "'=1+1"]


def test_a_sound_synthetic_cohort_is_marked_and_not_confounded(cohort, tmp_path, capsys):
    assert main(["inspect", str(cohort), "--out", str(tmp_path / "page.html")]) == 0
    said = capsys.readouterr().out
    assert "synthetic data" in said and "confounded" not in said and "one person" not in said
    assert "ynthetic data" in (tmp_path / "page.html").read_text()


def test_one_scan_without_phenotypes_can_be_inspected(tmp_path):
    matrix = np.corrcoef(Population(20).person(0)[1].T)
    ingest([matrix], tmp_path / "corpus", atlas="toy", subjects=["a"])
    found = inspect(tmp_path / "corpus", out=tmp_path / "report").to_json()
    assert (found["scans"], found["sites"], found["confounding"], found["findings"]) == (1, [], None, [])


def test_two_spellings_of_a_label_are_pointed_out(tmp_path):
    people = pd.DataFrame({"id": [0, 1], "dx": ["ASD", "asd"]})
    ingest([Population(20).person(n)[1] for n in (0, 1)], tmp_path / "corpus", people, "toy", subjects=[0, 1])
    assert "A label may be spelled in several ways: ASD, asd" in inspect(tmp_path / "corpus").findings


def test_confounding_agrees_with_scipy():
    counts = np.array([[12, 8], [6, 14]])
    sites, labels = (pd.Series(np.repeat(each, counts.ravel())) for each in (list("aabb"), list("xyxy")))
    found = confounding(sites, labels)
    assert found.cramers_v == pytest.approx(association(counts))
    assert found.p_value == pytest.approx(fisher_exact(counts).pvalue, abs=0.02)
