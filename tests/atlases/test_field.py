from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from parcelle.atlases.anchors import grey_matter
from parcelle.atlases.catalogue import built_in
from parcelle.atlases.field import covered, field_correlation
from parcelle.atlases.placing import from_centres


def test_pieces_find_the_region_that_overlaps_most_though_regions_are_smaller_than_anchors():
    centres = [built_in(name).centres for name in ("schaefer300x7", "cc400")]
    labels = [KDTree(each).query(grey_matter(), distance_upper_bound=18)[1] for each in centres]
    voxels = np.zeros([len(each) + 1 for each in centres])
    np.add.at(voxels, tuple(labels), 1)
    voxels = voxels[:-1, :-1] / np.sqrt(voxels[:, :-1].sum(axis=0).clip(1))
    first, second = (from_centres(each, "test") for each in centres)
    # Earlier releases stored no pieces. Other centres keep these from sharing what is cached.
    former = (replace(each, pieces=None, centres=each.centres + 0.1) for each in (first, second))
    estimates = field_correlation(first, second), field_correlation(*former), first.overlap.T @ second.overlap
    stored, guessed, anchors = (np.mean(each.argmax(axis=1) == voxels.argmax(axis=1)) for each in estimates)
    assert stored > 0.8 and stored > guessed > anchors


def test_the_field_is_a_correlation_matrix_that_favours_mirror_images():
    geometry = built_in("aal")
    found = field_correlation(geometry, geometry)
    np.testing.assert_allclose(found.diagonal(), 1, atol=1e-5)
    assert np.linalg.eigvalsh(found).min() > 0
    left, right = (geometry.names.index(f"Temporal_Sup_{side}") for side in "LR")
    assert found[left, right] > found[left, geometry.names.index("Frontal_Sup_R")] + 0.1


def test_pieces_go_with_their_regions_and_a_region_that_lies_nowhere_has_none():
    geometry, order = built_in("4S256"), [255, -1, 3, 120]
    found, whole = (field_correlation(each, geometry) for each in (geometry.take(order), geometry))
    assert len(geometry.pieces) == 256
    np.testing.assert_allclose(found, whole[order] * (np.array(order) >= 0)[:, None], atol=1e-5)


@pytest.mark.parametrize(("source", "target"), [("schaefer100x17", "aal"), ("ho", "cc200"), ("cc200", "ho")])
def test_regions_are_covered_as_the_label_images_overlap(shared, source, target):
    ours, theirs = (nibabel.load(shared / "atlases" / f"{name}.nii.gz") for name in (source, target))
    labels, onto = np.rint(theirs.get_fdata()), np.linalg.inv(ours.affine) @ theirs.affine
    places = nibabel.affines.apply_affine(onto, np.argwhere(labels > 0))
    inside = map_coordinates(ours.get_fdata(), places.T, order=0) > 0
    shares = np.array([inside[labels[labels > 0] == value].mean() for value in built_in(target).values])
    reached = covered(built_in(source), built_in(target))
    assert not reached[shares < 0.01].any()
    assert reached[shares > 0.4].all()
