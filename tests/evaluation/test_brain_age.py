import numpy as np
import pandas as pd
import pytest

from parcelle.evaluation.brain_age import gaps
from parcelle.evaluation.demographics import predicts_age
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction
from parcelle.workflows.evaluate import evaluate
from parcelle.workflows.finetune import finetune
from parcelle.workflows.synth import synth
from tests.support.boards import by_role, results_of
from tests.support.cohorts import QUICK, alternating, study_of, table, tiny_model


@pytest.fixture(scope="module")
def planted():
    """Patients look four years older. Men are older than women, and look their age."""
    random, people = np.random.default_rng(0), 600
    diagnosis, male = alternating(people), random.random(people) < 0.5
    ages = random.uniform(20, 50, people) + 20 * male
    study = study_of(table(age=ages, dx=diagnosis, sex=np.where(male, "M", "F")), *QUICK, recipe="age")
    return study, 45 + 0.5 * (ages - 45) + 4 * (diagnosis == "patient") + random.normal(0, 2, people)


def test_the_correction_keeps_a_real_difference_and_removes_one_of_age(planted):
    study, predicted = planted
    found = results_of(study, model=predicted).brain_age
    each, groups = found.by_unit, found.by_group.set_index("group")
    assert found.r_before < -0.8 and abs(found.r_after) < 0.05
    assert each["subject"].tolist() == study.units["subject"].tolist()
    assert each.groupby("sex")["gap"].mean().diff()["M"] < -8
    gap = groups["corrected_gap"]
    assert (gap["patient"] - gap["control"], gap["M"] - gap["F"]) == pytest.approx((4, 0), abs=0.5)
    assert groups["p"]["patient"] < 1e-9 and groups["p"]["M"] > 0.05


def test_each_folds_line_is_fitted_on_the_other_folds(planted):
    study, predicted = planted
    board, gap = results_of(study, model=predicted).board, predicted - study.labels
    for fold in board.folds:
        line = np.polyfit(study.labels[fold.train], gap[fold.train], 1)
        expected = (gap - np.polyval(line, study.labels))[fold.test]
        np.testing.assert_allclose(gaps(board)["corrected_gap"][fold.test], expected, atol=1e-8)


def test_in_an_outside_cohort_nobody_shapes_their_own_correction(planted):
    study, predicted = planted
    everyone, found = np.arange(len(predicted)), []
    for scores in (predicted, predicted + 100 * (everyone == 7)):
        folds, said = [Fold(0, 0, everyone[:0], everyone)], by_role(model=[Prediction(scores[:, None], None)])
        found.append(
            gaps(Scoreboard(study.target, study.labels, study.groups, folds, said))["corrected_gap"][7]
        )
    assert found[1] - found[0] == pytest.approx(100)


def test_other_measurements_have_no_gap():
    scans = table(age_at_onset=np.arange(20.0), age=np.arange(20.0) + 5)
    assert not predicts_age(study_of(scans, "label.column=age_at_onset", recipe="age"))


def test_finetune_and_evaluate_write_everyones_gap(cohort, tmp_path):
    tiny_model(cohort).save(tmp_path / "parent")
    finetune("age", tmp_path / "parent", cohort, tmp_path / "own", QUICK, register=False)
    new = synth(tmp_path / "new", 60, regions=20, sites=1, effect=2.0, seed=5).location
    evaluate(tmp_path / "own/model", new, tmp_path / "outside")
    for out, people in ((tmp_path / "own", 80), (tmp_path / "outside", 60)):
        said = pd.read_parquet(out / "predictions.parquet")
        both = pd.read_csv(out / "tables/brain_age.csv", dtype={"subject": str}).merge(said, on="subject")
        assert both["corrected_gap"].count() == people
        np.testing.assert_allclose(both["gap"], both["prediction"] - both["label"], atol=1e-4)
        assert "Beheshti I" in (out / "methods.txt").read_text()
