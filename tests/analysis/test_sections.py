import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from parcelle.analysis.columns import Columns
from parcelle.analysis.latent_space import reduced_rank
from parcelle.analysis.phenotypes import relate
from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.analysis.realism import nearest_neighbour_accuracy, two_sample
from parcelle.analysis.tasks import associations, decode_tasks, reconfiguration, regress
from parcelle.core.errors import ParcelleError


@pytest.fixture
def random():
    return np.random.default_rng(0)


def profiles(people, latents, measures=None, pca=None, **columns):
    unseen, scans = (
        np.arange(len(people)) >= 0.8 * len(people),
        {"person": people, "_group": people, "cohort": "one"},
    )
    scores, table = latents if pca is None else pca, pd.DataFrame(scans | columns)
    return Profiles(
        table.assign(_related=table["_group"]), unseen, latents, scores, measures, None, None, None
    )


@pytest.mark.parametrize("column", ["age", "site"])
def test_a_score_counts_each_person_once_as_scikit_learn_does_with_weights(random, column):
    people = np.repeat(np.arange(60), random.integers(1, 4, 60))
    values = {"age": random.normal(size=60)[people], "site": random.choice(list("abc"), 60)[people]}
    latents = random.normal(np.column_stack([values["age"], values["site"] == "a"]))
    found = relate(profiles(people, latents, **values), column, [], 0)
    score, truth = (
        (r2_score, values["age"]) if column == "age" else (roc_auc_score, pd.get_dummies(values["site"]))
    )
    expected = score(truth, found.predicted, sample_weight=1 / np.bincount(people)[people])
    assert found.scores["model"] == pytest.approx(expected)
    assert found.scores["difference_low"] == found.scores["difference_high"] == 0  # Here PCA is the latents.


def test_a_planted_phenotype_gets_its_closed_form_score_and_pca_its_own(random):
    latents, sick = random.normal(size=(1200, 4)), np.arange(1200) % 3 == 0
    latents[:, 2] += sick
    age = np.where(np.arange(1200) < 10, -9999, 40 + latents[:, 0] + random.normal(size=1200))
    scans = profiles(np.arange(1200), latents, pca=random.normal(size=(1200, 4)), age=age, dx=2 * sick)
    number, classes = (relate(scans, name, ["age"], 0) for name in ("age", "dx"))
    assert number.people == 1190 and "covariates" not in number.scores
    assert number.scores["model_low"] < 0.5 < number.scores["model_high"]
    # The standard error of an R² of a half is √(0.5 / n). Training doubles the variance, and five folds give t(4).
    # The folds' own spread can only widen that.
    reach = stats.t.ppf(0.975, 4) * np.sqrt(2 * 0.5 / 1190)
    assert 0.9 * reach < number.scores["model_high"] - number.scores["model"] < 1.5 * reach
    assert number.correlations[0] == pytest.approx(0.5**0.5, abs=0.04)
    assert classes.classes == ["0", "2"] and classes.scores["difference_low"] > 0.15
    assert classes.scores["model"] == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.03)
    assert max(classes.scores["pca"], classes.scores["covariates"]) < 0.56 and number.scores["pca"] < 0.01


def test_a_phenotype_that_only_relatives_share_is_not_predicted(random):
    family = np.arange(160) // 4
    latents, trait = random.normal(size=(40, 60))[family], random.normal(size=40)[family]
    apart, together = (
        relate(profiles(np.arange(160), latents, trait=trait, _group=groups), "trait", [], 0).scores["model"]
        for groups in (np.arange(160), family)
    )
    assert together < 0.1 and apart > 0.6


def test_rare_classes_ids_and_codes_for_no_answer_are_left_out(random):
    site, people = ["a", "b"] * 19 + ["c"] * 2, np.arange(40)
    scans = profiles(
        people,
        random.normal(size=(40, 2)),
        site=site,
        id=[f"s{n}" for n in people],
        iq=[*range(90, 129), 999],
    )
    assert relate(scans, "site", [], 0).rare == ["c"]
    for column, reason in (("id", "2 to 50 classes"), ("iq", "also has 999")):
        with pytest.raises(LeftOut, match=reason):
            relate(scans, column, [], 0)


def test_reduced_rank_regression_finds_two_planted_factors(random):
    latents = random.normal(size=(600, 8))
    weights = np.array([[1, 1, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, -1, 1, 0, 0]])
    measures = latents[:, :2] @ weights + random.normal(0, 0.3, (600, 9))
    found = reduced_rank(profiles(np.arange(600), latents, measures * np.arange(1, 10)), 0)
    assert (found.rank, found.tested_on_unseen, found.test_people) == (2, True, 120)
    np.testing.assert_allclose(found.scores["test"][:2], np.array([4, 7]) / 9 / 1.09, atol=0.07)
    np.testing.assert_allclose(found.factors.abs().T, np.abs(weights) / [[2], [3**0.5]], atol=0.15)
    noise = reduced_rank(profiles(np.arange(600), latents, random.normal(size=(600, 9))), 0)
    assert noise.scores["test"].max() < 0.02


def test_tasks_are_decoded_only_from_what_carries_over_between_people(random):
    people, tasks = np.repeat(np.arange(20), 8), pd.Series(np.tile(list("abcd"), 40))
    codes = np.tile(np.arange(4), 40)
    shared = np.eye(4)[codes] + random.normal(0, 0.1, (160, 4))
    assert decode_tasks(profiles(people, shared), tasks, 0)["model"] == 1
    personal = random.normal(size=(20, 4, 100))[people, codes]
    assert decode_tasks(profiles(people, personal), tasks, 0)["model"] < 0.45


def test_dispersion_is_the_distance_from_the_mean_of_a_persons_tasks():
    latents = np.array([[0.0, 0], [5, 8], [7, 8], [1, 1]])
    people, tasks = pd.Series(list("aaab")), pd.Series(["rest", "math", "math", "rest"])
    found = reconfiguration(latents, pd.DataFrame({"PC1": latents[:, 0]}), people, tasks)
    assert found.by_task.to_dict() == {("a", "math"): 5, ("a", "rest"): 5}
    assert found.by_person.to_dict("index") == {"a": {"mean dispersion": 5, "variance along PC1": 18}}


def test_regression_matches_the_normal_equations(random):
    age, sex = random.normal(size=50), random.choice(["f", "m"], 50)
    x = age + random.normal(size=50)
    y = 0.4 * x + age + (sex == "f") + random.normal(size=50)
    design = np.column_stack([stats.zscore(x), np.ones(50), age, sex == "f"])
    beta, squares = np.linalg.lstsq(design, stats.zscore(y))[:2]
    t = beta[0] / np.sqrt(squares[0] / 46 * np.linalg.inv(design.T @ design)[0, 0])
    found = regress(pd.Series(y), pd.Series(x), pd.DataFrame({"age": age, "sex": sex}))
    assert (found["beta"], found["p"]) == pytest.approx((beta[0], 2 * stats.t.sf(t, 46)))
    plain = regress(pd.Series(y), pd.Series(x), pd.DataFrame(index=range(50)))
    assert (plain["beta"], plain["p"]) == pytest.approx(tuple(stats.pearsonr(x, y)))


def test_a_planted_link_with_behaviour_is_found_and_one_through_age_is_not(random):
    age, own = random.uniform(20, 60, 120), random.uniform(0, 2, 120)
    people = pd.DataFrame(
        {
            "person": range(120),
            "Age": age,
            "IQ": random.normal(100 - 10 * own, 5),
            "rt": random.normal(age, 3),
        }
    )
    people.loc[:4, "IQ"] = -9999
    scans = people.merge(pd.DataFrame({"Task": ["rest", "Math", "video"]}), how="cross")
    latents = np.tile(np.eye(3), (120, 1)) * np.repeat(own + age / 20, 3)[:, None]

    def tested(**named):
        columns = Columns.find(scans, **named)
        moves = reconfiguration(
            latents, pd.DataFrame({"PC1": latents[:, 0]}), scans["person"], columns.tasks(scans)
        )
        return associations(moves, scans, columns)

    table = tested()
    assert len(table) == 10 and set(table["task"]) == {"all", "math", "rest", "video"}
    assert ((table["q"] < 0.01) == (table["behaviour"] == "IQ")).all()
    assert (table.query("behaviour == 'IQ'")["beta"] < -0.7).all() and (table["q"] > table["p"]).any()
    assert (tested(covariates=[]).query("behaviour == 'rt'")["q"] < 0.01).all()
    with pytest.raises(LeftOut, match="--behaviour"):
        tested(behaviour=[])
    with pytest.raises(ParcelleError, match="must hold numbers"):
        tested(behaviour=["task"])


def test_nearest_neighbour_accuracy_matches_scikit_learn(random):
    points, labels = random.normal(size=(40, 3)), np.arange(40) < 15
    expected = cross_val_score(KNeighborsClassifier(1), points, labels, cv=LeaveOneOut()).mean()
    assert nearest_neighbour_accuracy(cdist(points, points), 15) == pytest.approx(expected)


def test_two_sample_scores_tell_a_shift_from_no_difference(random):
    real, generated = random.normal(size=(150, 4)), random.normal(size=(300, 4))
    same, shifted = (two_sample(real, generated + shift, 0).mean(axis=0) for shift in (0, 1.5))
    assert same[0] == pytest.approx(0.5, abs=0.06) and abs(same[1]) < 0.005
    assert shifted[0] > 0.85 and shifted[1] > 0.2
