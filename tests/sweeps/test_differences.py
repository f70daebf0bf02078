import numpy as np
import pytest
import torch
from scipy.stats import ortho_group

from parcelle.graph.diffusion import drop_regions
from parcelle.graph.noise import Noise
from parcelle.models.diffusion import contrastive, masked
from parcelle.report.sweep import differences_table, sweep_page, verdict
from parcelle.sweeps.differences import embedding_difference, mask_difference
from parcelle.sweeps.running import plan_sweep
from tests.support.graphs import SMALL, batch, model
from tests.support.sweeps import run_here


def difference(first, second):
    return embedding_difference(first @ first.T, second @ second.T)


def test_embeddings_that_a_ridge_cannot_tell_apart_do_not_differ():
    first = np.random.default_rng(0).normal(size=(50, 8))
    assert difference(first, 3 * first @ ortho_group.rvs(8, random_state=0) + 5) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("width", [8, 2000])
@pytest.mark.parametrize("shared", [0, 0.5])
def test_embeddings_differ_by_the_share_of_their_directions_that_is_their_own(width, shared):
    """The large mean gives every pair a cosine above 0.999."""
    first, second = np.random.default_rng(0).normal(100, 1, size=(2, 400, width))
    second[:, : int(shared * width)] = first[:, : int(shared * width)]
    assert difference(first, second) == pytest.approx(1 - shared, abs=0.04)


def test_masks_differ_by_the_share_of_regions_that_only_one_drops():
    first, second = 0.5 * torch.rand(2, 500, 40, generator=torch.Generator().manual_seed(0))
    one, other = (
        ~drop_regions(each, torch.ones(500, 40, dtype=torch.bool), Noise(torch.arange(500)))
        for each in (first, second)
    )
    counted = float((one ^ other).sum() / (one.sum() + other.sum()))
    assert mask_difference(first.numpy(), second.numpy()) == pytest.approx(counted, abs=0.01)


@pytest.mark.parametrize(
    ("name", "module", "draw"), [("gdt-diff", masked, "mask_regions"), ("hgcl", contrastive, "drop_regions")]
)
def test_an_objective_reports_the_probabilities_that_it_trains_with(name, module, draw, monkeypatch):
    used, real, objective, scans = [], getattr(module, draw), model(name), batch()
    monkeypatch.setattr(module, draw, lambda chances, *rest: used.append(chances) or real(chances, *rest))
    objective(scans)
    torch.testing.assert_close(objective.mask_probability(scans), used[0])


def test_a_grid_tells_a_row_that_changes_nothing_from_those_that_do(cohort, tmp_path):
    (tmp_path / "rows.yaml").write_text(
        """
        base: gmae
        seeds: [0, 1]
        grid:
          Model:
            random: {objective.guidance: 0, model.readout: mean}
            idle: {objective.guidance: 0, model.readout: attention}
            guided: {objective.guidance: 0.8, model.readout: max}
            ridge: {method: pearson}
        """
    )
    run = plan_sweep(
        tmp_path / "rows.yaml", cohort, None, "rows", [*SMALL, "train.epochs=1", "folds.repeats=1"]
    )
    results = run_here(run)

    found = results.summary.set_index("Model")
    # GMAE never trains the attention readout, which stays a mean.
    assert found["embeddings_differ"]["idle"] < 1e-4 < 0.05 < found["embeddings_differ"]["guided"]
    assert found["seeds_differ"]["idle"] > 0.05
    # Probabilities are spread evenly over rate × (1 ± guidance), so a quarter of the guidance is moved.
    assert found["masks_differ"][["idle", "guided"]].tolist() == pytest.approx([0, 0.8 / 4], abs=0.01)
    assert differences_table(results)["Model"].tolist() == ["random", "idle", "guided"]
    assert verdict(results).endswith("1 (idle).")
    assert "<td>20%</td>" in sweep_page(results, False).html
