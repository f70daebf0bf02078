import numpy as np
import pytest
from scipy.spatial import KDTree

from parcelle.atlases.anchors import grey_matter
from parcelle.atlases.catalogue import built_in
from parcelle.atlases.overlap import region_maps
from parcelle.atlases.placing import from_centres


def test_overlaps_are_nearly_those_of_the_voxels_though_regions_are_smaller_than_anchors():
    grey = grey_matter()
    centres = [built_in(name).centres for name in ("schaefer300x7", "cc400")]
    labels = [KDTree(each).query(grey, distance_upper_bound=18)[1] for each in centres]
    voxels = np.zeros([len(each) + 1 for each in centres])
    np.add.at(voxels, tuple(labels), 1)
    first, second = (from_centres(each, "test") for each in centres)

    def likeness(estimate):
        return np.corrcoef(estimate.ravel(), voxels[:-1, :-1].ravel())[0, 1]

    assert likeness(region_maps(first).T @ region_maps(second)) > 0.93
    assert likeness(first.overlap.T @ second.overlap) < 0.85


@pytest.mark.parametrize("name", ["ho", "power264"])
def test_every_region_has_grey_matter_and_no_point_is_given_out_twice(name):
    maps = region_maps(built_in(name))
    assert maps.sum(axis=0).min() > 0
    assert maps.sum(axis=1).max() < 1.0001
