"""The README, the tutorial and the how-to pages do what they say, on synthetic scans."""

import contextlib
import io
import json
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import parcelle
from tests.support.pages import ROOT, blocks, follow
from tests.support.plugin import install_example


def write_scans(corpus, files, header=""):
    for file, scan in zip(files, corpus.scans["scan"], strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(file, corpus.series(scan), fmt="%.3f", delimiter="\t", header=header, comments="")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address of a server on loopback that has synthetic people in ABIDE's layout."""
    made, folder = (
        parcelle.synth(tmp_path / "made", 48, atlases="cc200", sites=2, seed=5),
        tmp_path / "mirror",
    )
    people, ids = made.scans, 50001 + np.arange(48)
    series = folder / "Outputs/cpac/filt_noglobal/rois_cc200"
    header = "\t".join(f"#{number}" for number in range(1, 201))
    write_scans(made, [series / f"A_00{each}_rois_cc200.1D" for each in ids], header)
    table = {
        "SUB_ID": ids,
        "FILE_ID": [f"A_00{each}" for each in ids],
        "SITE_ID": people["site"],
        "DX_GROUP": people["diagnosis"].map({"patient": 1, "control": 2}),
        "AGE_AT_SCAN": people["age"],
        "SEX": people["sex"].map({"M": 1, "F": 2}),
    }
    raters = ["qc_rater_1", *(f"qc_{kind}_rater_{number}" for kind in ("anat", "func") for number in (2, 3))]
    pd.DataFrame(table | dict.fromkeys(raters, "OK")).to_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_readme_goes_from_a_download_to_a_report(mirror, tmp_path, monkeypatch):
    lab = parcelle.synth(tmp_path / "lab", 24, atlases="tt", sites=1, seed=6, effect=2)
    table = lab.scans[["diagnosis"]].replace("patient", "ASD").set_axis([f"sub-{at}" for at in range(24)])
    table.to_csv(tmp_path / "participants.tsv", sep="\t", index_label="participant_id")
    write_scans(lab, [tmp_path / f"scans/{each}_atlas-tt_timeseries.tsv" for each in table.index])
    monkeypatch.chdir(tmp_path)

    added = {"fetch": ["--url", mirror], "finetune": ["folds.repeats=1"]}
    # Installing, the diagram, and what needs Ray are left out. test_reference.py parses those commands.
    left_out = re.compile(r"\.venv|─|ray job|parcelle sweep")
    follow([each for each in blocks("README.md") if not left_out.search(each[1])], added)
    assert parcelle.show_model("brain")["heads"].keys() == {"abide", "age", "sex"}
    assert "tangent_prior" in json.loads(Path("results/metrics.json").read_text())["baselines"]
    assert Path("results/report.html").exists() and Path("linear/report.html").exists()
    assert len(pd.read_parquet("embeddings.parquet")) == 24


def test_ci_runs_the_readmes_commands_that_install():
    steps = {
        step for _, text, _ in blocks("README.md") if ".venv" in text for step in text.strip().split(" && ")
    }
    script = (ROOT / ".ci" / "run").read_text().replace(" -q", "")
    # CI has its environment elsewhere, and installs the checkout as a wheel.
    in_ci = {"python3 -m venv .venv": "python3 -m venv", ".venv/bin/pip install .": "pip wheel"}
    assert steps and all(in_ci.get(step, step.removeprefix(".venv/bin/")) in script for step in steps)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The `folder` in which the tutorial was followed, what it `printed`, and its snippets' `names`."""
    folder, printed = tmp_path_factory.mktemp("tutorial"), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(printed):
        names = follow(blocks("docs/tutorial.md"))
    return SimpleNamespace(folder=folder, printed=printed.getvalue(), names=names)


def test_the_tutorials_report_says_what_the_page_says(tutorial):
    page = (ROOT / "docs/tutorial.md").read_text().splitlines()
    answers = [line.strip("| ").split(" | ")[:2] for line in page if line.startswith("| Does it")]
    assert len(answers) == 3 and all(" ".join(each) in tutorial.printed for each in answers)
    metrics = json.loads((tutorial.folder / "results/metrics.json").read_text())
    assert metrics["model"]["auc"] > metrics["baselines"]["tangent"]["auc"] + 0.05
    for file in ("report.html", "figures/brain.svg", "tables/demographics.csv", "methods.txt"):
        assert (tutorial.folder / "results" / file).exists()


def test_the_tutorial_ends_in_diagnoses_on_another_atlas(tutorial):
    ranking, table = pd.read_csv(tutorial.folder / "ranking.csv"), tutorial.names["table"]
    assert set(ranking["status"]) == {"shifted"} and ranking["prediction"].isna().all()
    assert table["status"].value_counts().to_dict() == {"ok": 40, "seen": 20}
    assert (table["prediction"] == table["diagnosis"]).sum() >= 28
    assert tutorial.names["answer"]["probability"][0] == pytest.approx(
        table["probability"].iloc[-1], abs=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", ["how-to/own-disorder", "predict", "how-to/own-encoder"])
def test_a_how_to_goes_on_from_the_tutorial(page, tutorial, tmp_path, monkeypatch):
    if page.endswith("own-encoder"):
        monkeypatch.syspath_prepend(install_example(tmp_path))
    monkeypatch.chdir(tutorial.folder)
    follow([each for each in blocks(f"docs/{page}.md") if each[0] != "toml"])


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # An example sets it, which later tests must not see.
    monkeypatch.chdir(tmp_path)
    names = follow([each for each in blocks("docs/python.md") if each[0] == "python"])
    assert names["table"]["status"].tolist() == ["ok"]
