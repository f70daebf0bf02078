import numpy as np
import pytest
from sklearn import linear_model
from sklearn.metrics import roc_auc_score

from parcelle.heads.ridge import INNER_FOLDS, MOST_EXACT, ExactRidge, IterativeRidge
from parcelle.study.target import Target

BINARY = Target("label", ("no", "yes"))


def residual_ridge(features, targets, nuisance, train, alpha):
    """scikit-learn's scores for everyone, with the nuisance regressed out as `train` says."""
    cleaned = features - nuisance @ np.linalg.lstsq(nuisance[train], features[train])[0]
    return cleaned @ linear_model.Ridge(alpha).fit(cleaned[train], targets[train]).coef_.T


@pytest.mark.parametrize("confounds", [0, 2])
@pytest.mark.parametrize("width", [5, 200])
def test_scores_and_held_out_scores_match_scikit_learn_refitted_without_each_group(confounds, width):
    random = np.random.default_rng(0)
    features = random.normal(3, 1, (50, width))
    targets = features[:, :2] + random.normal(size=(50, 2))
    nuisance = np.column_stack([np.ones(50), random.normal(size=(50, confounds))])
    train, groups = np.arange(40), random.integers(0, 20, 40)
    vectors, gram = (features, None) if width == 5 else (None, features @ features.T)

    solution = ExactRidge(vectors, train, nuisance[train], groups, gram).fit(targets[train])

    cleaned = features[train] - nuisance[train] @ np.linalg.lstsq(nuisance[train], features[train])[0]
    alpha = solution.penalty * np.square(cleaned).sum(axis=1).mean()
    expected = residual_ridge(features, targets, nuisance, train, alpha)
    np.testing.assert_allclose(solution.products - nuisance @ solution.offset, expected, atol=1e-6)
    for group in set(groups):
        without = residual_ridge(features, targets, nuisance, train[groups != group], alpha)[train]
        np.testing.assert_allclose(solution.held_out[groups == group], without[groups == group], atol=1e-5)


@pytest.mark.parametrize("confounds", [0, 2])
def test_the_iterative_solver_matches_scikit_learn_refitted_without_each_fold(confounds, monkeypatch):
    monkeypatch.setattr("parcelle.heads.ridge._TOLERANCE", 1e-9)
    random = np.random.default_rng(0)
    features = random.normal(3, 1, (50, 30))
    targets = features[:, :2] + random.normal(size=(50, 2))
    nuisance = np.column_stack([np.ones(50), random.normal(size=(50, confounds))])
    train, groups = np.arange(40), np.arange(40) % INNER_FOLDS  # So each group is a fold.

    solution = IterativeRidge(features, train, nuisance[train], groups).fit(targets[train])

    cleaned = features[train] - nuisance[train] @ np.linalg.lstsq(nuisance[train], features[train])[0]
    alpha = solution.penalty * np.square(cleaned).sum(axis=1).mean()
    expected = residual_ridge(features, targets, nuisance, train, alpha)
    np.testing.assert_allclose(features @ solution.weights - nuisance @ solution.offset, expected, atol=1e-6)
    for group in set(groups):
        without = residual_ridge(features, targets, nuisance, train[groups != group], alpha)[train]
        np.testing.assert_allclose(solution.held_out[groups == group], without[groups == group], atol=1e-6)


def test_where_the_iterative_solver_takes_over_it_scores_as_the_exact_one():
    random, train = np.random.default_rng(0), np.arange(MOST_EXACT)
    features = (
        random.standard_normal((2 * MOST_EXACT, 400), np.float32) * np.arange(1, 401, dtype="f4") ** -0.5
    )
    solvers = [
        each(features, train, np.ones((MOST_EXACT, 1)), train) for each in (ExactRidge, IterativeRidge)
    ]
    penalties = set()
    for noise in (0.1, 1, 3, 10):
        labels = (features @ random.normal(size=400) + noise * random.normal(size=len(features)) > 0) * 1
        exact, iterative = (each.fit(BINARY.indicators(labels[train])) for each in solvers)
        scores = [
            roc_auc_score(labels[MOST_EXACT:], each.products[MOST_EXACT:, 1]) for each in (exact, iterative)
        ]
        assert scores[1] == pytest.approx(scores[0], abs=0.002)
        penalties.add(iterative.penalty)
    assert len(penalties) > 1


def test_two_rows_that_each_count_half_are_one():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(60, 20)), random.normal(size=(60, 1))
    features = np.vstack([features, -features]) / np.linalg.norm(features, axis=1)[[*range(60)] * 2, None]
    targets, once = np.vstack([targets, -targets]), np.arange(120)
    twice = np.r_[once, once[:10], once[60:70]]
    shares = 1 / np.bincount(twice)[twice]
    plain = IterativeRidge(features, once, np.ones((120, 1)), once).fit(targets, choose=False)
    halved = IterativeRidge(features, twice, np.ones((140, 1)), twice, shares).fit(
        targets[twice], choose=False
    )
    np.testing.assert_allclose(halved.weights, plain.weights, atol=5e-3)


@pytest.mark.parametrize("solver", [ExactRidge, IterativeRidge])
def test_labels_or_features_that_do_not_vary_give_scores_of_zero(solver):
    rows, varied = np.arange(30), np.random.default_rng(0).normal(size=(30, 2))
    for features, targets in ((varied, np.zeros((30, 1))), (np.zeros((30, 2)), varied)):
        solution = solver(features, rows, np.ones((30, 1)), rows).fit(targets)
        np.testing.assert_allclose([solution.products, solution.held_out], 0, atol=1e-6)


@pytest.mark.parametrize("solver", [ExactRidge, IterativeRidge])
def test_the_penalty_falls_when_the_signal_lies_in_a_faint_direction(solver):
    random = np.random.default_rng(0)
    labels = random.normal(size=(100, 1))
    features = np.column_stack([30 * random.normal(size=(100, 20)), labels])
    assert solver(features, np.arange(100), np.ones((100, 1)), np.arange(100)).fit(labels).penalty < 0.1
