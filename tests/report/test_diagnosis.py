import html
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn

import parcelle
from parcelle.atlases.catalogue import CREDITS
from parcelle.corpus.store import Corpus
from parcelle.report.references import cited_in
from parcelle.tracking.models import load_each
from parcelle.workflows.finetune import finetune
from tests.support.cohorts import QUICK, edited, tiny_model


@pytest.mark.parametrize("credit", sorted(set(CREDITS.values())))
def test_every_built_in_atlas_has_one_reference(credit):
    assert len(cited_in(credit)) == 1


def test_a_number_beside_a_name_is_no_citation():
    assert not cited_in("Power was 80% among 2011 people (Shen, 1999).")


def test_the_methods_say_what_was_done_and_list_what_they_cite(placed_cohort, tmp_path):
    def described(index):
        first = index["subject"] == index["subject"].min()
        return index.assign(pipeline="fMRIPrep", denoise="compcor", diagnosis=index["diagnosis"].mask(first))

    data = edited(placed_cohort, tmp_path / "data", described)
    tiny_model(data).save(tmp_path / "model")
    finetune(
        "synthetic",
        tmp_path / "model",
        data,
        tmp_path / "out",
        [*QUICK, "data.atlases=[aal]"],
        register=False,
    )
    text, references = (tmp_path / "out/methods.txt").read_text().split("References")
    for words in (
        "in 63 people",
        "left out 1 other person",
        "preprocessed with fMRIPrep",
        "strategy compcor",
        "116 regions; AAL",
        "4 stratified folds",
        f"scikit-learn {sklearn.__version__}",
    ):
        assert words in text
    assert "describe their denoising" not in text
    authors = [line.split()[0] for line in references.strip().splitlines()]
    assert " ".join(authors) == "Abraham Dadi Haufe Nadeau Nichols Rubin Tzourio-Mazoyer Wei Yeo"


PRIVATE = ("tables/left_out.csv", "tables/brain_age.csv", "predictions.parquet", "all_predictions.parquet")
"""The files that docs/report.md lists as holding IDs."""


def words_of(page):
    return html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", "", page))


@pytest.fixture(scope="module")
def carrier(tmp_path_factory):
    """The folder of a pretrained model with a head for the diagnosis, from a cohort named ABIDE."""
    folder = tmp_path_factory.mktemp("carrier")
    made = parcelle.synth(folder / "made", 40, regions=20, effect=2.0, seed=7).location.uri
    data = edited(made, folder / "data", lambda index: index.assign(cohort="ABIDE"))
    settings = ["cluster.engine=torch", "train.epochs=1", "targets=[synthetic]"]
    parcelle.load(parcelle.pretrain("default", data, "report-carrier", settings)).save(folder / "brain")
    return folder / "brain"


@pytest.fixture(scope="module", params=["synthetic", "age"])
def published(request, cohort, carrier, tmp_path_factory):
    """The results of a study in which everything tries to name someone: its folder, and its corpus's scans."""

    def awkward(index):
        index = index.assign(site=["Solo"] + ["north"] * 47 + ["south"] * 32, family=np.arange(80) // 2)
        index["family"] = "kin" + index["family"].astype(str)
        index["fold"] = [f"part{at % 4}" for at in range(80)]  # This parts relatives, who are then moved.
        index.loc[0, ["age", "motion"]] = 29.5123, 0.2123
        index.loc[5, "diagnosis"] = "porphyria"
        return index

    folder = tmp_path_factory.mktemp("published")
    data = edited(cohort, folder / "data", awkward)
    scans = Corpus(data).scans
    np.savetxt(folder / "names.txt", [f"area{at}" for at in range(20)], fmt="%s")
    settings = [
        "folds.column=fold",
        "label.others=leave_out",
        f"data.where=subject not in ['{scans['subject'][9]}'] and family != 'kin30'",
        f"report.region_names.synthetic20={folder / 'names.txt'}",
    ]
    finetune(request.param, carrier, data, folder / "out", settings, register=False)
    return folder / "out", scans


def test_no_published_file_has_an_id_a_path_or_a_value_of_a_sites_only_person(published, carrier):
    out, scans = published
    secrets = [
        *scans["subject"],
        "kin30",
        str(out.parent),
        str(carrier.parent),
        "29.5123",
        "0.2123",
        "porphyria",
    ]
    files = [file for file in out.rglob("*.*") if "model" not in file.parts and not file.match(".parcelle*")]
    public = {file.name: file.read_text() for file in files if str(file.relative_to(out)) not in PRIVATE}
    assert {"report.html", "metrics.json", "demographics.csv", "flow.csv", "methods.txt"} < public.keys()
    assert [(name, each) for name, text in public.items() for each in secrets if each in text] == []
    assert "subject not in ... and family != ..." in public["flow.csv"]
    assert "Moved to the fold of a duplicate or relative" in public["report.html"]
    assert scans["subject"][9] in (out / "tables/left_out.csv").read_text()


@pytest.mark.parametrize("file", ["demographics", "by_site"])
def test_a_sites_only_person_cannot_be_had_by_subtraction(published, file):
    table = pd.read_csv(published[0] / f"tables/{file}.csv").set_index("site").filter(regex="people|_mean|: ")
    assert table.loc[["Solo", "south"]].isna().all(axis=None) and table.loc["north"].notna().any(axis=None)


def test_the_page_keeps_network_for_the_brain_and_gives_no_advice_on_commands(published):
    words = words_of((published[0] / "report.html").read_text())
    assert not re.findall(r"(?i)network|--\w|\w\.\w+=|parcelle (?!\d)", words)  # This atlas has no geometry.


def test_the_methods_say_what_the_model_is_and_whose_labels_it_carries(published):
    text, references = (published[0] / "methods.txt").read_text().split("References")
    assert "anchor_kernel" not in text and "The encoder was a learned diffusion kernel (after Wei" in text
    cohort = "the cohort ABIDE (Di Martino et al., 2014)"
    assert f"to rebuild the connections of masked regions, on 40 scans of 40 people from {cohort}." in text
    assert f"diagnosis (control, patient), fitted on 40 people of {cohort}." in text
    assert "Di Martino A" in references and "Wei X" in references


def test_controls_are_folded_away_and_the_file_has_them_all(published):
    page, out = (published[0] / "report.html").read_text(), published[0]
    shown, folded = re.search(r"(?s)<h2>Scores(.*?)<details>(.*?)</details>", page).groups()
    main = re.findall("<tr><td>(.*?)</td>", shown)
    assert main == ["brain", "tangent ridge with the same heads", "tangent ridge", "confounds alone"]
    assert set(pd.read_csv(out / "tables/scores.csv")["method"]) == {
        *main,
        *re.findall("<tr><td>(.*?)</td>", folded),
    }


def test_errors_have_units_and_the_confusion_matrix_has_counts(published):
    out = published[0]
    metrics = json.loads((out / "metrics.json").read_text())
    drawn = {
        file.stem: [each.text for each in ElementTree.parse(file).iterfind(".//{*}text")]
        for file in out.glob("figures/*")
    }
    if metrics["classes"]:
        said = pd.read_parquet(out / "predictions.parquet")
        assert set(map(str, said.groupby(["label", "prediction"]).size())) <= set(
            drawn["roc_and_calibration"]
        )
    else:
        assert "MAE (years)" in drawn["methods"] and "predicted age (years)" in drawn["agreement"]
        assert f"Its MAE is {metrics['model']['mae']:.3f} years." in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["one/brain", "one/other"], ["brain", "other"]),
        (["one/model", "two/model"], ["one/model", "two/model"]),
        (["a/one/model", "b/one/model"], ["one/model", "one/model 2"]),
    ],
)
def test_models_in_folders_are_told_apart_without_their_paths(cohort, tmp_path, folders, names):
    for folder in folders:
        tiny_model(cohort).save(tmp_path / folder)
    assert list(load_each([tmp_path / folder for folder in folders])) == names
