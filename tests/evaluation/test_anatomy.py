import numpy as np
import pytest

from parcelle.atlases.catalogue import built_in
from tests.support.boards import anatomy_of


@pytest.mark.parametrize("networks", [("Default", "Default"), ("Vis", "Cerebellum")])
def test_the_network_matrix_is_the_mean_over_each_blocks_connections(networks):
    upper = np.triu(np.random.default_rng(0).normal(size=(116, 116)), 1)
    anatomy = anatomy_of(upper + upper.T, built_in("aal"))
    table = anatomy.connections
    block = [{*ends} == {*networks} for ends in table[["network", "other_network"]].to_numpy()]
    assert anatomy.networks.loc[networks] == pytest.approx(table["correlation"][block].mean())


def test_a_region_that_lies_nowhere_has_no_place_in_the_tables():
    matrix = np.zeros((4, 4))
    matrix[0, 3] = matrix[3, 0] = 0.9
    strongest = anatomy_of(matrix, built_in("aal").take([0, 1, 2, -1])).connections.iloc[0]
    assert strongest["other_region"] == "r3" and strongest[["other_network", "other_x"]].isna().all()
