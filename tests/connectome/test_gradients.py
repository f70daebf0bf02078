import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eig, orthogonal_procrustes

from parcelle.connectome.correlation import pearson
from parcelle.connectome.gradients import affinity, align, diffusion_map, gradients, ranges
from parcelle.corpus.synthetic import Population


def matrix(person, regions=64):
    values, present = pearson(Population(regions).person(person)[1])
    assert present.all()
    return values


def of_one(values, count, template=None):
    return gradients(values[None], np.ones((1, len(values)), bool), count, template)[0]


def cosines(one, other):
    return (one * other).sum(axis=0) / np.linalg.norm(one, axis=0) / np.linalg.norm(other, axis=0)


def brainspace(values, **options):
    maps = pytest.importorskip("brainspace.gradient").GradientMaps(
        10,
        approach="dm",
        kernel="normalized_angle",
        alignment="procrustes" if options else None,
        random_state=0,
    )
    return maps.fit(values, sparsity=0.8, **options)


@pytest.mark.parametrize("regions", [64, 100, 150])
def test_affinity_matches_brainspace(regions):
    kernels = pytest.importorskip("brainspace.gradient.kernels")
    expected = kernels.compute_affinity(matrix(0, regions), kernel="normalized_angle", sparsity=0.8)
    np.testing.assert_allclose(affinity(matrix(0, regions)), expected, atol=1e-7)


def test_gradients_are_the_scaled_eigenvectors_of_the_markov_operator():
    weights = affinity(matrix(0))
    kernel = weights / np.sqrt(np.outer(weights.sum(axis=1), weights.sum(axis=1)))
    values, vectors = (each.real for each in eig(kernel / kernel.sum(axis=1, keepdims=True)))
    order, found = np.argsort(-values)[1:11], diffusion_map(weights, 10)
    np.testing.assert_allclose(np.abs(cosines(found, vectors[:, order])), 1, atol=1e-9)
    stationary = kernel.sum(axis=1) / kernel.sum()
    np.testing.assert_allclose(np.sqrt(stationary @ found**2), values[order] / (1 - values[order]))


def test_aligned_gradients_agree_with_brainspace():
    template = of_one(np.mean([matrix(person) for person in range(4)], axis=0), 10)
    expected = brainspace(matrix(5), reference=template, n_iter=1).aligned_
    assert cosines(of_one(matrix(5).astype("f4"), 10, template), expected)[:6].min() > 0.995


@pytest.mark.parametrize("subject", [50003, 50004, 50005])
def test_gradients_of_real_scans_agree_with_brainspace(shared, subject):
    values, present = pearson(np.load(shared / f"abide/cc200/{subject}.npy"))
    values = values[np.ix_(present, present)].astype("f4")
    # BrainSpace hands an unsymmetric operator to a symmetric solver, so it is itself a little off.
    assert np.abs(cosines(of_one(values, 10), brainspace(values).gradients_)).min() > 0.99


@given(st.lists(st.sampled_from([-1, 1]), min_size=10, max_size=10))
def test_flipping_an_eigenvectors_sign_changes_nothing(signs):
    own, template = of_one(matrix(0), 10), of_one(matrix(1), 10)
    np.testing.assert_allclose(
        align(own * signs, template), own @ orthogonal_procrustes(own, template)[0], atol=1e-10
    )


def test_a_dead_region_is_as_if_the_atlas_lacked_it():
    alive, template = np.arange(64) != 9, of_one(matrix(1), 5)
    found = gradients((matrix(0) * np.outer(alive, alive))[None], alive[None], 5, template)
    expected = of_one(matrix(0)[np.ix_(alive, alive)], 5, template[alive])
    np.testing.assert_allclose(found[0, alive], expected)
    assert not found[0, 9].any()
    np.testing.assert_allclose(ranges(found + 5 * alive[:, None], alive[None])[0], np.ptp(expected, axis=0))


def test_a_small_graph_has_zeros_for_the_gradients_that_it_lacks():
    found = of_one(matrix(0)[:4, :4], 10)
    assert np.isfinite(found).all() and found[:, 0].any() and not found[:, 3:].any()
