from dataclasses import replace

import numpy as np
import pytest

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.models.restorer import shrinkage
from parcelle.models.restorer.inputs import tally_of
from parcelle.restoration import estimates, scoring
from parcelle.restoration.estimates import restore_site, target_atlas
from tests.support.restorer import blank, lowest_eigenvalue, planted, wild


def rmse(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


def without(scans, rows, regions):
    series = [np.array(each, float) for each in scans.series]
    for row in rows:
        series[row][:, regions] = 0
    return Connectomes.from_series(scans.atlas, series)


def test_dead_regions_are_filled_from_the_other_scans_and_nothing_else_changes():
    whole, _ = planted()
    holed = without(whole, range(4), [2, 7, 8])
    found, measured = restore_site(blank(), holed), present_pairs(holed.present)
    np.testing.assert_array_equal(found.scans.triangles[measured], holed.triangles[measured])
    mean = np.broadcast_to(whole.triangles[4:].mean(axis=0), measured.shape)
    assert rmse(found.scans.triangles[~measured], whole.triangles[~measured]) < 0.85 * rmse(
        mean[~measured], whole.triangles[~measured]
    )
    assert found.scans.present.all()
    assert found.filled.tolist() == [3] * 4 + [0] * 20
    assert (found.errors[:4] > 0).all() and not found.errors[4:].any()


def test_a_region_that_no_scan_has_stays_missing_without_geometry():
    found = restore_site(blank(), without(planted()[0], range(24), [5]), shrink=True)
    assert (~found.scans.present).nonzero()[1].tolist() == [5] * 24
    assert not found.scans.triangles[~present_pairs(found.scans.present)].any()


@pytest.mark.parametrize("volumes", [40, 160, 1500])
def test_shrinking_comes_nearer_to_the_truth_and_states_its_error(volumes):
    scans, truth = planted(volumes=volumes)
    found = restore_site(blank(), scans, shrink=True)
    error = rmse(found.scans.triangles, pack(truth))
    assert error < min(rmse(scans.triangles, pack(truth)), rmse(scans.triangles.mean(axis=0), pack(truth)))
    assert 0.85 < np.mean(np.abs(found.scans.triangles - pack(truth)) < 1.645 * found.errors[:, None]) < 0.95


@pytest.mark.parametrize("people", [1, 2, 12])
@pytest.mark.parametrize("shrink", [False, True])
def test_even_a_wild_network_gives_correlation_matrices(people, shrink):
    holed = without(planted(people, regions=40, volumes=32)[0], [0], [1, 2, 3])
    found = restore_site(wild(), holed, shrink)
    assert lowest_eigenvalue(found.scans) > -1e-3
    assert np.isfinite(found.errors).all()


def test_shrunk_scans_hold_less_of_their_peers_than_the_start_puts_in_but_no_less_than_none(monkeypatch):
    scans, backbone = planted(12)[0], blank()

    def likeness():
        found = restore_site(backbone, scans, shrink=True).scans.triangles
        alike = scoring.personal_correlations(found, scans.triangles, present_pairs(scans.present))
        return alike[~np.eye(12, dtype=bool)].std()

    untrained = likeness()
    backbone.objective.encoder.tasks["shrink"].start.amounts[-1] = 0.15
    assert likeness() == pytest.approx(untrained, rel=1e-3)
    monkeypatch.setattr(shrinkage, "_DISTINCT", 0)
    assert likeness() > 1.03 * untrained


def test_a_matrix_among_series_is_not_shrunk():
    scans, _ = planted(6)
    found = restore_site(blank(), replace(scans, series=[None, *scans.series[1:]]), shrink=True)
    assert found.shrunk.tolist() == [False] + [True] * 5
    np.testing.assert_array_equal(found.scans.triangles[0], scans.triangles[0])


def test_the_order_of_the_regions_does_not_matter():
    holed, order = without(planted(8)[0], [0, 1], [4, 9]), np.random.default_rng(0).permutation(30)
    shuffled = Connectomes.from_series(holed.atlas, [each[:, order] for each in holed.series])
    first, second = (
        unpack(restore_site(wild(), each, shrink=True).scans.triangles) for each in (holed, shuffled)
    )
    np.testing.assert_allclose(first[:, order][:, :, order], second, atol=5e-3)


def test_a_large_atlas_goes_through_the_network_in_parts(monkeypatch):
    holed, backbone = without(planted(4)[0], [0], range(10)), wild()
    whole = restore_site(backbone, holed), restore_site(blank(), holed, shrink=True)
    monkeypatch.setattr(estimates, "_ENTRIES_AT_ONCE", 120)
    parts = restore_site(backbone, holed), restore_site(blank(), holed, shrink=True)
    for one, other in zip(whole, parts, strict=True):
        np.testing.assert_allclose(one.scans.triangles, other.scans.triangles, atol=1e-4)


def test_geometry_alone_carries_what_sets_people_apart():
    """Each person's signals are on the anchors, and both atlases are means of those."""
    source, target = (
        Atlas(name, size, geometry=built_in(name)) for name, size in (("cc200", 200), ("tt", 97))
    )
    series = [each.astype(float) for each in planted(10, regions=256)[0].series]
    ours, theirs = (
        Connectomes.from_series(each, [x @ each.geometry.overlap for x in series])
        for each in (source, target)
    )
    found = restore_site(blank(), ours, target=target).scans
    alike = scoring.personal_correlations(found.triangles, theirs.triangles, present_pairs(found.present))
    assert alike.diagonal().mean() > 0.7 > 0.4 > (alike - np.eye(10)).max()
    assert lowest_eigenvalue(found) > -1e-3


@pytest.mark.parametrize(("name", "said"), [("schaefer100", "schaefer100x7 or"), ("mine", "--geometry")])
def test_a_target_needs_one_geometry(name, said):
    with pytest.raises(ParcelleError, match=said):
        target_atlas(name, None, [])


def test_shrinkage_fitted_to_the_answers_finds_the_share_that_is_no_noise():
    signal, first, second = np.random.default_rng(0).normal(size=(3, 400, 300))
    found = scoring.shrink_to_answers((signal + first)[None], signal + second, np.ones((400, 300), bool))
    assert np.polyfit((signal + first).ravel(), found.ravel(), 1)[0] == pytest.approx(0.5, abs=0.02)


def test_a_mean_without_the_global_signal_is_not_used_for_scans_that_have_it():
    scans, _ = planted()
    centred = Connectomes.from_series(
        scans.atlas, [each - each.mean(axis=1, keepdims=True) for each in scans.series]
    )
    kept, removed = tally_of(scans), tally_of(centred)
    assert not removed.fit_for(kept).pairs.any()
    assert removed.fit_for(removed) is removed and kept.fit_for(removed) is kept


def test_a_site_too_large_to_keep_its_scans_moments_gets_the_same_estimates(monkeypatch):
    scans, backbone = without(planted()[0], range(4), [2, 7]), wild()
    kept = restore_site(backbone, scans, shrink=True)
    monkeypatch.setattr(estimates, "_ENTRIES_KEPT", 1)
    np.testing.assert_allclose(
        restore_site(backbone, scans, True).scans.triangles, kept.scans.triangles, atol=1e-6
    )
