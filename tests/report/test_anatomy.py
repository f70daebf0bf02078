import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from parcelle.atlases.catalogue import built_in
from parcelle.corpus.store import Corpus
from parcelle.evaluation.anatomy import connection_table, network_matrix
from parcelle.evaluation.patterns import Pattern
from parcelle.report.page import Page
from parcelle.report.pattern_plots import glass_brain
from parcelle.workflows.finetune import finetune
from tests.support.cohorts import QUICK, edited, tiny_model


def pattern_of(matrix):
    regions = pd.DataFrame({"region": [f"r{at}" for at in range(len(matrix))], "strength": 1.0})
    return Pattern("atlas", "patient", matrix, regions, None, np.nan, np.nan)


def words_of(svg):
    return {each.text for each in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_a_placed_atlas_is_drawn_and_named_with_no_option(placed_cohort, tmp_path):
    tiny_model(placed_cohort).save(tmp_path / "model")
    out, aal = tmp_path / "out", built_in("aal")
    finetune(
        "synthetic", tmp_path / "model", placed_cohort, out, [*QUICK, "data.atlases=[aal]"], register=False
    )
    table = pd.read_csv(out / "tables/connections.csv")
    assert len(table) == len(table.drop_duplicates(["region", "other_region"])) == 116 * 115 // 2
    assert table["correlation"].abs().is_monotonic_decreasing
    for end in ("", "other_"):
        places = pd.Index(aal.names).get_indexer(table[f"{end}region"])
        assert places.min() >= 0
        np.testing.assert_allclose(table[[f"{end}{axis}" for axis in "xyz"]], aal.centres[places], atol=0.051)
        assert table[f"{end}network"].tolist() == [aal.networks[at] for at in places]
    assert {"L", "R"} <= words_of(out / "figures/brain.svg")
    assert {"Default", "Cerebellum"} <= words_of(out / "figures/brain_networks.svg")
    assert all("<image" not in file.read_text() for file in out.glob("figures/*brain*"))


def test_a_model_at_chance_has_no_pattern_and_leaves_none_of_an_earlier_run(cohort, tmp_path):
    tiny_model(cohort).save(tmp_path / "model")
    out, shuffled = tmp_path / "out", np.random.default_rng(0).permutation(Corpus(cohort).index["diagnosis"])
    noise = edited(cohort, tmp_path / "noise", lambda index: index.assign(diagnosis=shuffled))
    for data, beats in ((cohort, True), (noise, False)):
        finetune("synthetic", tmp_path / "model", data, out, QUICK, overwrite=True, register=False)
        assert json.loads((out / "metrics.json").read_text())["against_chance"]["beats"] is beats
        for file in ("figures/pattern.svg", "tables/regions.csv", "tables/connections.csv"):
            assert (out / file).exists() is beats
        assert not list(out.glob("figures/*brain*"))  # This atlas has no geometry.


def test_the_network_matrix_is_the_mean_over_each_blocks_connections():
    geometry, upper = built_in("aal"), np.triu(np.random.default_rng(0).normal(size=(116, 116)), 1)
    pattern = pattern_of(upper + upper.T)
    table, found = connection_table(pattern, geometry), network_matrix(pattern, geometry)
    for first, second in (("Default", "Default"), ("Vis", "Cerebellum")):
        block = [{*ends} == {first, second} for ends in table[["network", "other_network"]].to_numpy()]
        assert found.loc[first, second] == pytest.approx(table["correlation"][block].mean())


def test_a_region_that_lies_nowhere_has_no_place_in_tables_or_on_the_brain():
    geometry, matrix = built_in("aal").take([0, 1, 2, -1]), np.zeros((4, 4))
    matrix[0, 3] = matrix[3, 0] = 0.9
    matrix[0, 2] = matrix[2, 0] = 0.1
    pattern = pattern_of(matrix)
    strongest = connection_table(pattern, geometry).iloc[0]
    assert strongest["other_region"] == "r3" and strongest[["other_network", "other_x"]].isna().all()
    for shown, lines in ((pattern, 2), (replace(pattern, matrix=0 * matrix), 0)):  # From the left and above.
        with Page("").figure("brain", "") as figure:
            glass_brain(figure, shown, geometry)
        assert sum(len(axes.lines) for axes in figure.axes) == lines
