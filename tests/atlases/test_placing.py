import numpy as np
import pytest

from parcelle.atlases.anchors import anchor_centres
from parcelle.atlases.catalogue import built_in
from parcelle.atlases.placing import from_centres, from_voxels
from parcelle.readers.images.geometry import read_geometries
from tests.support.placed_scans import AFFINE, random_atlas


@pytest.mark.parametrize("place", [(-40, -22, 54), (6, -84, 4), (44, 30, 20), (-26, -64, -34)])
def test_a_signal_planted_at_one_place_comes_out_there_through_two_atlases(place):
    found = []
    for regions in (150, 260):
        labels, _ = random_atlas(regions, seed=regions)
        points = np.argwhere(labels) * 4 + AFFINE[:3, 3]
        signal = np.exp(-((points - place) ** 2).sum(axis=1) / (2 * 12**2))
        means = [signal[labels[labels > 0] == value].mean() for value in range(1, regions + 1)]
        found.append(from_voxels(labels, AFFINE, "").projection @ means)
        assert np.linalg.norm(anchor_centres()[found[-1].argmax()] - place) < 18
    assert np.corrcoef(found)[0, 1] > 0.8


def test_the_way_an_image_is_stored_does_not_move_its_regions():
    labels, centres = random_atlas(30)
    turned = AFFINE @ np.array([[0, -1, 0, 45], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    geometry = from_voxels(labels[::-1].transpose(1, 0, 2), turned, "")
    assert geometry == from_voxels(labels, AFFINE, "")
    assert np.allclose(geometry.centres, centres, atol=0.06)


@pytest.mark.parametrize(("name", "least"), [("cc200", 0.97), ("ho", 0.86)])
def test_centres_alone_give_nearly_the_projection_of_the_volumes(name, least):
    exact = built_in(name)
    ours, theirs = from_centres(exact.centres, "").projection, exact.projection
    assert (ours * theirs).sum() / np.linalg.norm(ours) / np.linalg.norm(theirs) > least


@pytest.mark.parametrize("name", ["ho", "dosenbach160", "schaefer100x17"])
def test_the_built_in_figures_are_those_of_the_atlas_image(shared, name):
    assert read_geometries(shared / "atlases" / f"{name}.nii.gz")[None].built_in == name
