import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from parcelle.atlases.catalogue import built_in
from parcelle.corpus.store import Corpus
from parcelle.report.brain_figures import glass_brain, strongest_placed
from parcelle.workflows.finetune import finetune
from tests.support.boards import anatomy_of
from tests.support.cohorts import QUICK, edited, tiny_model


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


@pytest.mark.parametrize(("placed", "lines"), [(0.1, 2), (0, 0)])  # It is seen from the left and from above.
def test_a_connection_to_a_region_that_lies_nowhere_is_not_drawn(placed, lines):
    matrix = np.zeros((4, 4))
    matrix[0, 3] = matrix[3, 0] = 0.9
    matrix[0, 2] = matrix[2, 0] = placed
    figure = glass_brain(anatomy_of(matrix, built_in("aal").take([0, 1, 2, -1])))
    assert sum(len(axes.collections[1].get_segments()) for axes in figure.axes[:3]) == lines


def test_the_brain_is_drawn_as_nilearn_draws_it():
    from nilearn.plotting import plot_connectome

    geometry, upper = built_in("aal"), np.triu(np.random.default_rng(0).normal(size=(116, 116)), 1)
    anatomy = anatomy_of(upper + upper.T, geometry)
    theirs = plot_connectome(
        strongest_placed(upper + upper.T, geometry), geometry.centres, display_mode="lzr", colorbar=False
    )
    for own, other in zip(
        glass_brain(anatomy).axes, (each.ax for each in theirs.axes.values()), strict=False
    ):
        outline, connections, _ = own.collections
        strokes = [
            (each.get_transform() - other.transData).transform(each.get_path().vertices)
            for each in other.patches
        ]
        np.testing.assert_allclose(
            np.vstack([each.vertices for each in outline.get_paths()]), np.vstack(strokes), atol=1e-6
        )
        lines = [each.get_xydata() for each in other.lines]
        np.testing.assert_allclose(
            *(np.sort(np.sum(each, axis=1), axis=0) for each in (connections.get_segments(), lines)),
            atol=1e-3,
        )
        assert own.xaxis_inverted() == other.xaxis_inverted()
    theirs.close()
