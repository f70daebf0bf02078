import numpy as np
import pytest
from sklearn.decomposition import PCA

from parcelle.connectome import components
from parcelle.connectome.components import PrincipalComponents, principal_axes


@pytest.mark.parametrize(("sketch", "tolerance"), [(512, 1e-9), (32, 1e-3)])
def test_streamed_axes_match_scikit_learn(monkeypatch, sketch, tolerance):
    monkeypatch.setattr(components, "_SKETCH", sketch)
    values = np.random.default_rng(0).normal(size=(300, 80)) / np.arange(1, 81)
    values -= values.mean(axis=0)
    axes, spread = principal_axes(np.array_split(values, 10), 4)
    expected = PCA(4, svd_solver="full").fit(values)
    np.testing.assert_allclose(np.abs(axes @ expected.components_.T), np.eye(4), atol=tolerance)
    np.testing.assert_allclose(spread, expected.transform(values).std(axis=0), rtol=tolerance)


def test_axes_past_the_rank_are_zero():
    axes, spread = principal_axes([np.array([[1.0, 2, 2], [-1, -2, -2]])], 3)
    np.testing.assert_allclose(axes, [[1 / 3, 2 / 3, 2 / 3], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(spread, [3, 0, 0])


def test_scores_ignore_unknown_entries():
    random = np.random.default_rng(0)
    pca = PrincipalComponents(random.normal(size=20), np.linalg.qr(random.normal(size=(20, 3)))[0].T)
    scores, known = random.normal(size=(2, 3)), np.arange(20) < [[20], [12]]
    np.testing.assert_allclose(pca.scores(pca.rebuild(scores) * known, known), scores)
