from types import SimpleNamespace

import pytest

from parcelle.core.config import shipped
from parcelle.study.recipe import load_recipe
from parcelle.study.target import Target

YES_NO = ("no", "yes")


@pytest.mark.parametrize(
    ("first", "second", "prior", "replaced", "refused"),
    [
        (Target("dx", YES_NO, "Autism"), Target("group", ("Yes", "No"), "autism"), True, True, True),
        (Target("dx", YES_NO, "autism"), Target("dx", ("TD", "ASD"), "autism"), False, False, True),
        (Target("dx", YES_NO, "autism"), Target("dx", YES_NO, "psychosis"), False, False, False),
        (Target("smoker", YES_NO), Target("depressed", YES_NO, "depression"), True, False, False),
        (Target("dx", YES_NO), Target("DX", YES_NO), True, False, True),
        (Target("age"), Target("AGE_AT_SCAN", (), "age"), True, False, True),
        (Target("age"), Target("iq"), False, False, False),
    ],
)
def test_names_tell_labels_apart_and_classes_only_suggest(first, second, prior, replaced, refused):
    for one, other in ((first, second), (second, first)):
        learned = SimpleNamespace(label=other.to_json(), use="head")
        assert (one.may_be(other), one.same_as(other), one.leaked_by(learned)) == (prior, replaced, refused)


@pytest.mark.parametrize("recipe", shipped("finetune"))
def test_a_shipped_recipe_names_its_label_until_its_column_is_changed(recipe):
    assert load_recipe(recipe).label.name
    assert load_recipe(recipe, ["label.column=other"]).label.name is None
    assert load_recipe(recipe, ["label.name=mine", "label.column=other"]).label.name == "mine"
