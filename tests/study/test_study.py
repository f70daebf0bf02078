import numpy as np
import pandas as pd
import pytest

from parcelle.core.config import shipped
from parcelle.core.errors import ParcelleError
from parcelle.study.recipe import Recipe, load_recipe
from parcelle.study.study import MAX_UNITS
from tests.support.cohorts import alternating, study_of, table


@pytest.mark.parametrize(
    ("recipe", "column", "values", "classes"),
    [
        ("abide", "dx_group", [1.0, 2.0, -9999.0], ["ASD", "control"]),
        ("abide", "Diagnosis", [" asd", "Control", "n/a"], ["ASD", "control"]),
        ("adhd200", "DX", ["0", "1", "3", "pending"], ["control", "ADHD", "ADHD"]),
        ("oasis3", "CDRTOT", [0.0, 0.5, 2.0], ["control", "dementia", "dementia"]),
        ("adni", "DX", ["CN", "Dementia", "MCI"], ["control", "AD"]),
        ("hbn", "DX_01", ["Major Depressive Disorder", "No Diagnosis Given", "Enuresis"], ["MDD", "control"]),
        ("sudmex", "group", [1, 2], ["control", "CUD"]),
        ("ucla-cnp", "diagnosis", ["CONTROL", "BIPOLAR", "SCHZ"], ["control", "bipolar"]),
        ("bsnip", "diagnosis", ["NC", "SZP", "SADP"], ["control", "schizophrenia"]),
        ("hcp-tasks", "task", ["WM", "MOTOR", "REST1"], ["WM", "motor"]),
        ("hcp-wm", "trial_type", ["0bk_body", "2bk_tools", "cue"], ["0-back", "2-back"]),
    ],
)
def test_a_recipe_reads_its_datasets_codes(recipe, column, values, classes):
    study = study_of(table(**{column: values}), recipe=recipe)
    assert list(study.target.named(study.labels)) == classes
    assert len(study.left_out) == len(values) - len(classes)


def test_every_shipped_recipe_loads_and_the_template_shows_the_defaults():
    recipes = {name: load_recipe(name) for name in shipped("finetune")}
    template = recipes["template"]
    assert template == Recipe(description=template.description, label=template.label)


def test_abides_own_table_reads_as_the_tidy_one_does(shared):
    own = pd.read_csv(shared / "formats/abide-phenotypes.csv", dtype={"subject": str})
    tidy = pd.read_csv(shared / "abide/scans.tsv", sep="\t", dtype={"subject": str}).drop_duplicates(
        "subject"
    )
    both = set(own["subject"]) & set(tidy["subject"])
    rows = [each[each["subject"].isin(both)].drop(columns="atlas", errors="ignore") for each in (own, tidy)]
    first, second = (study_of(table(**each.reset_index(drop=True)), recipe="abide") for each in rows)
    np.testing.assert_array_equal(first.labels, second.labels)
    pd.testing.assert_frame_equal(first.confounds, second.confounds, atol=1e-3)


def test_one_datasets_numeric_codes_are_not_applied_to_another_column():
    with pytest.raises(ParcelleError, match=r"does not know \(1, 2\)"):
        study_of(table(diagnosis=[1, 2]), recipe="abide")


def test_each_corpus_may_name_the_label_in_its_own_way():
    scans = table(diagnosis=["ASD", None, None, None], DX_GROUP=[2, 1, 2, 1], _source=[0, 0, 1, 1])
    study = study_of(scans, recipe="abide")
    assert list(study.labels) == [1, 0, 1]


@pytest.mark.parametrize(
    ("columns", "overrides", "message"),
    [
        ({"diagnoses": ["control", "patient"]}, [], "no column diagnosis. Did you mean diagnoses"),
        ({"diagnosis": ["control", "patient", "pateint"]}, [], "does not know .pateint"),
        ({"diagnosis": ["control", "control"]}, [], "one class only"),
        ({"diagnosis": [None, None]}, [], "no scan has a value"),
        ({"diagnosis": ["control", "patient"]}, ["label.positive=ill"], "ill is not a class"),
        ({"diagnosis": ["control", "patient"]}, ["label.positive=null"], "which class is positive"),
        ({"diagnosis": ["control", "patient"]}, ["columns.family=kin"], "no column kin"),
        ({"diagnosis": ["control", "patient"], "subject": ["a", "a"]}, [], "several values.*unit=visit"),
        ({"diagnosis": ["1", "2", "old"]}, ["label.task=regression"], "numbers are expected"),
        ({"diagnosis": np.arange(200)}, ["label.classes=null"], "label.task=regression"),
        ({"diagnosis": alternating(MAX_UNITS + 1)}, [], "the limit is 100,000"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(columns, overrides, message):
    with pytest.raises(ParcelleError, match=message):
        study_of(table(**columns), *overrides)


def test_units_are_people_visits_or_recordings():
    scans = table(subject=list("aaaabb"), visit=list("112211"), diagnosis=["control"] * 4 + ["patient"] * 2)
    studies = [study_of(scans, f"unit={unit}") for unit in ("person", "visit", "scan")]
    assert [len(study.units) for study in studies] == [2, 3, 6]
    assert [len(set(study.groups)) for study in studies] == [2, 2, 2]


def test_duplicates_and_families_form_groups_and_differing_labels_are_pointed_out(same_person):
    same_person("c/b", "c/c")
    scans = table(subject=list("abcde"), family=["x", "x", None, None, None], diagnosis=alternating(5))
    study = study_of(scans)
    assert list(study.groups) == [0, 0, 0, 1, 2]
    assert "labels of these duplicates differ" in study.notes[-1]


def test_the_label_is_not_its_own_confound():
    study = study_of(table(Age=[20, 30, 40], sex=list("FMf")), recipe="age")
    assert study.confounds.to_dict("list") == {"sex": list("FMF")}
