from dataclasses import replace
from itertools import combinations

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
            "subject": [f"s{at}" for at in range(240)],
            "diagnosis": alternating(240),
            "age": np.r_[np.nan, random.normal(30 + 5 * (np.arange(239) % 2), 4)],
            "sex": random.choice(["F", "M"], 240),
            "site": random.choice(["north", "south", "west"], 240),
        }
    )
    twice = pd.concat([known, known[:30]], ignore_index=True)
    found = demographics(study_of(table(**twice), "unit=scan")).set_index(["site", "class"])
    assert len(found) == 4 * 3 and found.loc[("all", "all"), ["people", "age_n"]].tolist() == [240, 239]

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
    assert diagnosis_tables.demographics(found, {})["group"][:3].tolist() == ["all", "control", "patient"]


def random_cohort(seed):
    """Sites of 1 to 40 people, with few women and some ages missing."""
    random = np.random.default_rng(seed)
    sites = np.repeat(list("ABCDEF"), [40, 30, *random.choice([1, 2, 3, 6, 12, 24], 4)])
    return pd.DataFrame(
        {
            "site": sites,
            "diagnosis": random.choice(["control", "patient"], len(sites)),
            "sex": random.choice(["F", "M"], len(sites), p=[0.3, 0.7]),
            "age": np.where(random.random(len(sites)) < 0.05, np.nan, random.normal(30, 5, len(sites))),
        }
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("columns", "split"),
    [
        ({"people": "site == site"}, []),
        ({"age_mean": "age == age"}, []),
        ({"sex: F": "sex == 'F'", "sex: M": "sex == 'M'"}, ["sex"]),
    ],
)
def test_no_sum_or_difference_of_shown_cells_is_about_fewer_than_five_people(seed, columns, split):
    """By least squares: a set of people is given away if its indicator is a combination of the shown cells'."""
    people = random_cohort(seed)
    found = demographics(study_of(table(**people)))
    shown = np.array(
        [
            people.eval(condition)
            & (row["site"] == "all" or people["site"] == row["site"])
            & (row["class"] == "all" or people["diagnosis"] == row["class"])
            for column, condition in columns.items()
            for row in found[found[column].notna()].to_dict("records")
        ],
        float,
    )
    assert len(shown) >= 3
    known = people[people.eval(" or ".join(columns.values()))]
    cells = [people.index.isin(rows) for rows in known.groupby(["site", "diagnosis", *split]).groups.values()]
    small = [cell for cell in cells if cell.sum() < 5]
    few = [sum(some) for count in range(1, 5) for some in combinations(small, count) if sum(some).sum() < 5]
    targets = np.array(few, float).reshape(-1, len(people)).T
    residuals = targets - shown.T @ np.linalg.lstsq(shown.T, targets)[0]
    assert (np.abs(residuals).max(axis=0) > 1e-6).all()


def test_a_sites_only_person_costs_one_more_site_and_nothing_else():
    sites = np.repeat(["large", "medium", "alone"], [60, 40, 1])
    people = table(
        site=sites, diagnosis=alternating(101), age=np.arange(101.0), sex=np.resize(list("FFMM"), 101)
    )
    found = demographics(study_of(people)).set_index(["site", "class"])
    figures = found[["people", "age_n", "age_mean", "age_sd", "sex: F", "sex: M"]]
    assert figures.loc[["all", "large"]].notna().all(axis=None)
    assert figures.loc[["medium", "alone"]].isna().all(axis=None)
    assert found.loc["alone"].index.tolist() == ["all", "control", "patient"]
    assert found.loc[found["compared"] == "sites"].filter(regex="_p$").isna().all(axis=None)


def test_a_site_with_a_small_class_does_not_free_the_site_that_hides_a_lone_person():
    sites = np.repeat(["lopsided", "medium", "alone"], [60, 40, 1])
    diagnosis = [
        *["control"] * 50,
        *["patient"] * 7,
        *["other"] * 3,
        *np.resize(["control", "patient", "other"], 41),
    ]
    scans = table(site=sites, diagnosis=diagnosis, age=np.arange(101.0))
    found = demographics(study_of(scans, "label.classes=[control, patient, other]")).set_index(
        ["site", "class"]
    )
    assert found.loc[("lopsided", "all"), "people"] == 60
    assert found.loc[["medium", "alone"], ["people", "age_n", "age_mean"]].isna().all(axis=None)


def test_a_person_leaves_the_flow_with_their_last_scan():
    study = study_of(table(diagnosis=alternating(10)))
    left_out = pd.DataFrame(
        [("a", "moved"), ("b", "moved"), ("s0000", "moved"), ("b", "no label"), ("d", "no label")],
        columns=["subject", "reason"],
    )
    found = flow(replace(study, left_out=left_out.assign(cohort="c")))
    assert found["step"].tolist() == ["given", "left out: moved", "left out: no label", "analysed"]
    assert found["scans"].tolist() == [15, 12, 10, 10] and found["people"].tolist() == [13, 12, 10, 10]
