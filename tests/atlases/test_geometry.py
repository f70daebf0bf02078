import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from parcelle.atlases.anchors import ANCHORS, WHOLE_BRAIN, anchor_centres, anchor_modes, mirror_anchors
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import CREDITS, _figures_of_4s, built_in, known_sizes
from parcelle.atlases.geometry import Geometry


def test_anchors_are_mirror_symmetric():
    centres = anchor_centres()
    assert centres.shape == (ANCHORS, 3) and (centres[:128, 0] < 0).all()
    assert np.array_equal(centres[mirror_anchors()], centres * [-1, 1, 1])


@pytest.mark.parametrize("name", CREDITS)
def test_a_built_in_region_overlaps_the_anchors_around_its_centre(name):
    geometry = built_in(name)
    assert geometry.regions == known_sizes(name)[0] and geometry.placed.all()
    weights = geometry.overlap / geometry.overlap.sum(axis=0)
    assert np.median(np.linalg.norm(weights.T @ anchor_centres() - geometry.centres, axis=1)) < 9
    assert np.linalg.norm(geometry.overlap, 2) <= 1.05


def test_the_projection_softens_the_overlap_and_follows_the_order():
    geometry = built_in("ho")
    singular = np.linalg.svd(geometry.overlap, compute_uv=False)
    found = np.linalg.svd(geometry.projection, compute_uv=False)
    assert np.allclose(found, singular / (singular + 0.15 * singular[0]), atol=1e-5)
    order = np.random.default_rng(0).permutation(110)
    assert np.allclose(geometry.take(order).projection, geometry.projection[:, order], atol=1e-5)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("CC-200", "cc200"),
        ("Schaefer2018_400Parcels_17Networks", "schaefer400x17"),
        ("Schaefer20187Networks100", "schaefer100x7"),
        ("Schaefer2018p200n17", "schaefer200x17"),
        ("Schaefer2018p1000n17", "schaefer1000x17"),
        ("Schaefer2018_100Parcels_7Networks_order_FSLMNI152_2mm", "schaefer100x7"),
        ("Schaefer20187Networks100Parcels7Networks", "schaefer100x7"),
        ("schaefer17_400", "schaefer400x17"),
        ("aalmaskpad", "aal"),
        ("Schaefer1017", "schaefer1000x17"),
        ("Schaefer117", "schaefer100x17"),
        ("schaefer10007", "schaefer1000x7"),
        ("4S156Parcels", "4S156"),
        ("Glasser", "glasser360"),
        ("Desikan-Killiany", "desikan"),
        ("DK68", "desikan"),
        ("aparc.a2009s", "destrieux"),
        ("BN_Atlas_246_2mm", "brainnetome"),
        ("basc064", "basc64"),
        ("BASC_scale122", "basc122"),
    ],
)
def test_names_are_known_as_pipelines_spell_them(spelling, name):
    assert built_in(spelling).built_in == name


def test_a_name_that_does_not_settle_the_regions_has_no_geometry():
    assert [built_in(name) for name in ("schaefer100", "craddock157", "aal2", "mist122")] == [None] * 4
    assert [built_in(name) for name in ("difumo64", "basc_asym_scale064", "basc197", "dkt")] == [None] * 4
    assert known_sizes("Schaefer400") == (400, 434) and known_sizes("mine") == ()


@pytest.mark.parametrize("geometry", [built_in("aal"), built_in("aal").take([*range(115, 0, -1), -1])])
def test_an_atlas_keeps_its_geometry_when_stored_but_not_in_its_repr(geometry):
    atlas = Atlas("aal", 116, None, geometry, "It does not fit.")
    assert repr(atlas) == "Atlas(name='aal', regions=116, labels=None)"
    for again in Atlas.from_json(json.loads(json.dumps(atlas.to_json()))), pickle.loads(pickle.dumps(atlas)):
        assert again.geometry == geometry and again.misfit == atlas.misfit
        assert np.array_equal(again.geometry.overlap, geometry.overlap)
        assert (again.geometry.names, again.geometry.networks) == (geometry.names, geometry.networks)
    assert Atlas.from_json({"name": "aal", "regions": 116, "labels": None}).geometry is None


def test_a_4s_atlas_put_together_from_schaefer_s_is_like_one_built_from_its_image():
    joined, built = Geometry.from_figures(_figures_of_4s(456)), built_in("4S456")
    assert np.array_equal(built.order_of(joined), np.arange(456))
    assert np.corrcoef(joined.overlap.ravel(), built.overlap.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("name", ["desikan", "destrieux", "brainnetome"])
def test_regions_lie_in_the_hemisphere_of_their_name(name):
    geometry = built_in(name)
    left = ["lh" in each[:6] or "_L_" in each for each in geometry.names]
    assert np.array_equal(geometry.centres[:, 0] < 0, left) and sum(left) == geometry.regions // 2


def test_another_image_of_two_sided_regions_is_matched_by_overlap():
    basc = built_in("basc64")
    moved = replace(basc, centres=basc.centres + np.float32([8, 0, 0]), built_in=None)
    assert np.array_equal(basc.order_of(moved), np.arange(64))
    assert basc.order_of(moved.take([1, 0, *range(2, 64)])) is None


def test_the_modes_are_the_principal_axes_of_the_whole_brain_atlases_from_the_strongest():
    modes, projections = anchor_modes(), np.hstack([built_in(name).projection for name in WHOLE_BRAIN])
    strengths = np.linalg.svd(projections, compute_uv=False) ** 2
    np.testing.assert_allclose(modes @ modes.T, np.eye(ANCHORS), atol=1e-5)
    np.testing.assert_allclose(modes @ projections @ (modes @ projections).T, np.diag(strengths), atol=1e-4)
