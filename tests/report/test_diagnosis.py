import pytest
import sklearn

from parcelle.atlases.catalogue import CREDITS
from parcelle.report.references import cited_in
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
    assert authors == ["Abraham", "Dadi", "Haufe", "Nadeau", "Rubin", "Tzourio-Mazoyer", "Yeo"]
