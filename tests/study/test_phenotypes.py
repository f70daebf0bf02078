"""Finding confounds and relatives under the names that studies give them, and reading their codes."""

import numpy as np
import pytest

from parcelle.core.errors import ParcelleError
from tests.support.cohorts import alternating, study_of, table

PAIRS = np.arange(20).repeat(2)


def study_with(*overrides, people=40, **columns):
    return study_of(table(diagnosis=alternating(people), **columns), *overrides)


@pytest.mark.parametrize(
    ("column", "confound"),
    [
        *[
            (name, "age")
            for name in ("Current Age", "Age (years)", "AgeAtScan", "age_at_visit", "Age_in_Yrs")
        ],
        *[(name, "sex") for name in ("PTGENDER", "Sex at birth", "M/F", "demo_sex_v2", "Basic_Demos,Sex")],
        *[(name, "site") for name in ("site_id_l", "Study Site", "Scanning centre")],
        *[(name, "motion") for name in ("Mean FD (mm)", "FD", "rsfmri_meanmotion", "framewise_displacement")],
        *[
            (name, None)
            for name in ("age_at_onset", "mother_age", "stage", "average", "sex_hormone", "max_fd")
        ],
    ],
)
def test_a_confound_is_found_by_the_parts_of_its_name(column, confound):
    study = study_with(**{column: np.arange(40) % 3 + 20})
    assert list(study.confounds) == [confound] * bool(confound)


def test_the_confounds_found_and_not_found_are_stated():
    study = study_with("columns.site=[]", people=2, **{"Current Age": [30, 60], "sex": ["F", "M"]})
    assert study.about_confounds.startswith(
        "Confounds in use: age (from Current Age), sex. Not found: motion."
    )


def test_ages_in_months_stand_beside_ages_in_years():
    scans = table(age=[10, 11, None, None], interview_age=[None, None, 120, 126], cohort=list("aabb"))
    assert list(study_of(scans, recipe="age").labels) == [10, 11, 10, 10.5]
    assert list(study_of(scans, "label.column=interview_age", recipe="age").labels) == [120, 126]


def test_another_column_of_ages_is_no_confound_of_age():
    scans = table(age=[10, 11], age_months=[120, 132])
    assert study_of(scans, "label.column=age_months", recipe="age").confounds.empty


@pytest.mark.parametrize(
    "column",
    [
        *("rel_family_id", "FamID", "famnr", "twin_pair", "TwinPairID", "household", "Mother_ID", "FID"),
        *("sibling_group", "ab_g_stc__design_id__fam", "qtab_family", "Family No."),
    ],
)
@pytest.mark.parametrize("values", [PAIRS + 500, PAIRS, [f"F{pair:03d}" for pair in PAIRS]])
def test_relatives_are_kept_together_under_any_name(column, values):
    study = study_with(**{column: values})
    assert list(study.groups) == list(PAIRS)
    assert f"same {column} are taken as relatives, and share a fold: 40 people in 20" in study.about_families


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("family_income", PAIRS * 1000),
        ("mother_age", PAIRS + 25),
        ("age_of_mother", PAIRS + 25),
        ("mother_bdi", PAIRS),
        ("household_size", PAIRS),
        ("n_sibling", PAIRS),
        ("siblings", PAIRS % 4),
        ("family_history", PAIRS % 2),
        ("twin", ["yes", "no"] * 20),
        ("family", [0, 1] * 20),
        ("twin_id", [1, 2] * 20),
        ("family", PAIRS + 0.5),
        ("mother", [f"1980-01-{pair + 1:02d}" for pair in PAIRS]),
        ("familiarity", PAIRS),
    ],
)
def test_a_measurement_a_date_or_an_answer_is_no_family(column, values):
    assert len(set(study_with(**{column: values}).groups)) == 40


def test_all_columns_of_relatives_count_and_a_code_for_none_joins_nobody():
    columns = {
        "Mother_ID": [1, 1, 2, 3, 4, 5],
        "Father_ID": [6, 7, 7, 8, 9, 10],
        "twin_pair": [0, 0, 0, 0, 1, 1],
    }
    assert list(study_with(people=6, **columns).groups) == [0, 0, 0, 1, 2, 2]
    assert len(set(study_with("columns.family=[]", people=6, **columns).groups)) == 6


@pytest.mark.parametrize(
    ("column", "values", "codes"),
    [
        ("age_at_onset", [61, 43, -1, 36, -3], "-3,-1"),
        ("children", [0, 1, 2, -3, -1], "-3,-1"),
        ("1160-2.0", [0, 1, 2, 3, -1], "-1"),
        ("income", [1, 2, 5, 777, 999], "777,999"),
    ],
)
def test_a_code_for_no_answer_is_never_a_value(column, values, codes):
    scans, label = table(**{column: values}), f"label.column={column}"
    with pytest.raises(ParcelleError, match=rf"missing=\[{codes}\]"):
        study_of(scans, label, recipe="age")
    assert len(study_of(scans, label, f"missing=[{codes}]", recipe="age").left_out) == codes.count(",") + 1


def test_a_code_for_no_answer_is_no_confound_or_class():
    with pytest.raises(ParcelleError, match=r"missing=\[-1\]"):
        study_with(people=3, age=[40, 50, -1])
    with pytest.raises(ParcelleError, match=r"missing=\[-3,-1\]"):
        study_of(table(diagnosis=[0, 1, -1, -3]), "label.classes=null")


@pytest.mark.parametrize(
    ("values", "overrides"),
    [
        ([-2, -1, 0, 3], []),
        ([-1, -0.4, 2.5], []),
        ([640, 999, 1200], []),
        ([-3, 4, 9], ["coding.change.-3=-3"]),
    ],
)
def test_a_scale_may_go_below_zero(values, overrides):
    assert (
        list(study_of(table(change=values), "label.column=change", *overrides, recipe="age").labels) == values
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"sex": ["F", "m", "n/a"]},
        {"Sex at birth": ["Female", "MALE", "Prefer not to answer"]},
        {"SEX": [2, 1, -9999], "DX_GROUP": [1, 1, 2]},
        {"Gender": [0, 1, None], "ADHD Measure": [1, 1, None]},
        {"GENDER": [2, 1, None], "AgeatEntry": [70, 71, 72]},
        {"PTGENDER": [2, 1, -4]},
        {"PTGENDER": ["Female", "Male", None]},
        {"demo_sex_v2": [2, 1, 3]},
        {"Basic_Demos,Sex": [1, 0, None]},
        {"31-0.0": [0, 1, None]},
        {"p31": ["Female", "Male", None]},
    ],
)
def test_sex_is_read_as_each_study_codes_it(columns):
    study = study_of(table(**columns), recipe="sex")
    assert (study.target.classes, list(study.labels), list(study.confounds.filter(["sex"]))) == (
        ("F", "M"),
        [0, 1],
        [],
    )


def test_a_number_for_sex_is_not_guessed_nor_taken_from_another_cohort():
    scans = table(sex=[1, 2, 1, 2], DX_GROUP=[1, 2, None, None], cohort=list("aabb"))
    with pytest.raises(ParcelleError, match=r"does not know \(1, 2\)"):
        study_of(scans, recipe="sex")
    assert list(study_of(scans, "coding.sex.1=F", "coding.sex.2=M", recipe="sex").labels) == [0, 1, 0, 1]
