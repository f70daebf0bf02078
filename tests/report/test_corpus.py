from xml.etree import ElementTree

import numpy as np

import parcelle
from tests.support.cohorts import edited


def test_a_control_character_in_a_sites_name_leaves_every_figure_well_formed(cohort, tmp_path):
    sites = np.repeat(["north\x0bwing", "south"], 40)
    parcelle.inspect(
        edited(cohort, tmp_path / "data", lambda index: index.assign(site=sites)), tmp_path / "out"
    )
    figures = [ElementTree.parse(file) for file in tmp_path.glob("out/figures/*.svg")]
    assert "north wing" in {each.text for figure in figures for each in figure.iterfind(".//{*}text")}
