import pytest

from parcelle.core.config import shipped
from parcelle.core.errors import ParcelleError
from parcelle.evaluation.suites.config import load_suite


def loaded(folder, text, *overrides, root=None):
    (folder / "suite.yaml").write_text(text)
    return load_suite(folder / "suite.yaml", root, overrides)[1]


@pytest.mark.parametrize(
    "text",
    [
        "- {recipe: age, corpus: lab, folds.count: 3, data.where: age > 9}",
        "- {recipe: age, corpora: [lab], folds: {count: 3}, data: {where: age > 9}}",
        "tasks: [{recipe: age, data: lab, overrides: [folds.count=3, data.where=age > 9]}]",
        "overrides: {folds.count: 3}\ntasks: [{recipe: age, data: lab, overrides: {data: {where: age > 9}}}]",
    ],
)
def test_the_spellings_of_a_task_mean_the_same(tmp_path, text):
    (task,) = loaded(tmp_path, text)
    assert (task.name, [str(each) for each in task.data]) == ("lab-age", [str(tmp_path / "lab")])
    assert (task.recipe.folds.count, task.recipe.data.where) == (3, "age > 9")
    assert task.recipe.report.label_counts == (20, 50, 100)


def test_the_command_line_wins_and_chooses_tasks(tmp_path):
    (tmp_path / "own.yaml").write_text("label: {column: dx}")
    text = "[{recipe: age, data: a}, {recipe: own.yaml, data: b, seed: 1}, {recipe: own.yaml, data: b}]"
    tasks = loaded(tmp_path, text, "only=b-*", "seed=2", "label_counts=[0,10,all]", root="s3://bucket/all")
    assert [(each.name, each.recipe.seed) for each in tasks] == [("b-own", 2), ("b-own-3", 2)]
    assert (str(tasks[0].data[0]), tasks[0].recipe.report.label_counts) == ("s3://bucket/all/b", (10,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: [{recipe: age, data: a}]", "Did you mean tasks"),
        ("- {recipe: age, data: a, nmae: x}", "Task 1 .* Unknown key nmae"),
        ("- {recipe: age, data: a, folds: {cont: 3}}", "Did you mean folds.count"),
        ("- {recipe: age, synth: {scans: 9, sed: 1}}", "Unknown key synth.sed"),
        ("- {recipe: age}", "Give one of"),
        ("- {recipe: age, data: a, corpus: b}", "Give one of"),
        ("- {data: a}", "recipe must be set"),
        ("- {recipe: age, data: a, report: 3}", "report"),
        ("[{recipe: age, data: a, name: x}, {recipe: sex, data: a, name: x}]", "Another task is named x"),
        ("{only: [a-sx], tasks: [{recipe: sex, data: a}]}", "Did you mean a-sex"),
        ("- age", "tasks.0"),
    ],
)
def test_a_mistake_in_a_suite_is_named(tmp_path, text, message):
    with pytest.raises(ParcelleError, match=message):
        loaded(tmp_path, text)


@pytest.mark.parametrize("name", shipped("suites"))
def test_a_shipped_suite_has_age_and_sex(name):
    assert {"age", "sex"} < {task.name.rpartition("-")[2] for task in load_suite(name, None, [])[1]}
