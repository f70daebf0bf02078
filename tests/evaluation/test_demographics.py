from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from parcelle.evaluation.demographics import demographics, flow
from parcelle.report import diagnosis_tables
from tests.support.cohorts import alternating, study_of, table


def test_the_table_counts_each_person_once_and_its_tests_are_scipys():
    random = np.random.default_rng(0)
    known = pd.DataFrame(
        {
            "subject": [f"s{at}" for at in range(90)],
            "diagnosis": alternating(90),
            "age": np.r_[np.nan, random.normal(30 + 5 * (np.arange(89) % 2), 4)],
            "sex": random.choice(["F", "M"], 90),
            "site": random.choice(["north", "south", "west"], 90),
        }
    )
    twice = pd.concat([known, known[:30]], ignore_index=True)
    found = demographics(study_of(table(**twice), "unit=scan")).set_index(["site", "class"])
    assert len(found) == 4 * 3 and found.loc[("all", "all"), ["people", "age_n"]].tolist() == [90, 89]

    def ages(people, column):
        return [each.dropna() for _, each in people.groupby(column)["age"]]

    for site, people in (("all", known), ("south", known[known["site"] == "south"])):
        row, patients = found.loc[site, "patient"], people[people["diagnosis"] == "patient"]
        assert (row["people"], row["sex: F"]) == (len(patients), (patients["sex"] == "F").sum())
        assert (row["age_mean"], row["age_sd"]) == pytest.approx(
            (patients["age"].mean(), patients["age"].std())
        )
        assert row["age_p"] == pytest.approx(
            stats.ttest_ind(*ages(people, "diagnosis"), equal_var=False).pvalue
        )
        sexes = pd.crosstab(people["diagnosis"], people["sex"])
        assert row["sex_p"] == pytest.approx(stats.fisher_exact(sexes).pvalue)
    row = found.loc["north", "all"]
    assert row["age_p"] == pytest.approx(stats.kruskal(*ages(known, "site")).pvalue)
    assert row["class_p"] == pytest.approx(
        stats.chi2_contingency(pd.crosstab(known["site"], known["diagnosis"])).pvalue
    )


def test_classes_that_share_their_people_are_not_tested():
    subjects = np.repeat(np.arange(20), 2)
    scans = table(subject=subjects.astype(str), diagnosis=alternating(40), age=20.0 + subjects)
    found = demographics(study_of(scans, "unit=scan"))
    assert found["people"].tolist() == [20] * 3 and found["age_p"].isna().all()


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"sex": ["M"] * 20, "site": ["all"] * 19 + [None]},
        {"site": [f"site {at}" for at in range(20)], "age": [30.0, 31.0] + [np.nan] * 18},
    ],
)
def test_a_cohort_with_few_phenotypes_has_a_table(columns):
    found = demographics(study_of(table(diagnosis=alternating(20), **columns)))
    assert found["people"][:3].tolist() == [20, 10, 10]
    assert diagnosis_tables.demographics(found)["group"][:3].tolist() == ["all", "control", "patient"]


def test_a_person_leaves_the_flow_with_their_last_scan():
    study = study_of(table(diagnosis=alternating(10)))
    left_out = pd.DataFrame(
        [("a", "moved"), ("b", "moved"), ("s0000", "moved"), ("b", "no label"), ("d", "no label")],
        columns=["subject", "reason"],
    )
    found = flow(replace(study, left_out=left_out.assign(cohort="c")))
    assert found["step"].tolist() == ["given", "left out: moved", "left out: no label", "analysed"]
    assert found["scans"].tolist() == [15, 12, 10, 10] and found["people"].tolist() == [13, 12, 10, 10]
