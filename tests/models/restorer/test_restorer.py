from dataclasses import replace

import numpy as np
import pytest
import torch

from parcelle.atlases.catalogue import built_in
from parcelle.atlases.geometry import Geometry
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.models.catalogue import load_config
from parcelle.models.restorer.conditioning import Regression, connections, misfit, unit_diagonal
from parcelle.models.restorer.inputs import RestorerInput, matrices_of
from parcelle.models.restorer.references import Field, Reference, Tally
from parcelle.models.restorer.transport import Kriging, Transport
from parcelle.pretraining.preparation import Pretraining
from parcelle.training.loop import Callbacks
from tests.support.restorer import SMALL, blank, planted, wild


@pytest.fixture(scope="module")
def run(cohort):
    return Pretraining(load_config("restorer", [*SMALL, "train.epochs=2"]), select(cohort), [])


@pytest.fixture(scope="module")
def batch(run):
    return next(run._sample(held_out=False))


def test_regression_is_gaussian_conditioning():
    truth = torch.tensor(planted(1)[1]).float()
    measured, rows = (torch.arange(30) >= 3)[None], torch.arange(3)[None]
    regression = Regression.under(truth, measured, torch.tensor([1e9]))
    weights, residual = regression.of(rows)
    # The ridge stands for that much more noise in each measured region.
    precision = torch.linalg.inv(truth[0] + torch.diag((regression.ridge * measured)[0]))
    torch.testing.assert_close(residual[0], torch.linalg.inv(precision[:3, :3]), atol=1e-4, rtol=0)
    torch.testing.assert_close(weights[0, :, 3:], -residual[0] @ precision[:3, 3:], atol=1e-4, rtol=0)


def test_the_trial_on_measured_regions_finds_the_sampling_noise():
    """Over T volumes, a residual's covariance with another region varies by what is left, over T."""
    truth = torch.tensor(planted(1)[1][0]).float()
    series = (
        torch.randn(40, 100, 30, generator=torch.Generator().manual_seed(0)) @ torch.linalg.cholesky(truth).T
    )
    assert misfit(series.mT @ series / 100, truth.inverse()).mean() == pytest.approx(1 / 100, rel=0.1)


def test_any_weights_give_a_correlation_matrix():
    matrix = matrices_of(planted(1, volumes=20)[0])
    weights = torch.randn(1, 4, 30, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [[0.01], [0.1], [1], [9]]
    )
    cross, within = connections(matrix, weights, torch.eye(4)[None] + 0.5)
    joint = torch.cat([torch.cat([matrix, cross.mT], 2), torch.cat([cross, within], 2)], 1)[0]
    torch.testing.assert_close(joint.diagonal(), torch.ones(34), atol=1e-3, rtol=0)
    assert torch.linalg.eigvalsh(joint).min() > -1e-4


@pytest.mark.parametrize("with_series", [True, False])
def test_paired_recordings_teach_a_planted_transport(with_series):
    source = matrices_of(planted(150)[0])
    generator = torch.Generator().manual_seed(0)
    true = torch.eye(30)[::2] * 0.6 + torch.eye(30)[1::2] * 0.2
    target = true @ source @ true.T
    start = Transport(
        true + 0.04 * torch.randn(15, 30, generator=generator), torch.eye(15) / 2, torch.ones(1)
    )
    learned = start.refitted(source, target, true @ source.mean(dim=0) if with_series else None)

    def error(weights):
        return (weights @ source @ weights.T - target).std(dim=0).mean()

    assert error(learned.weights) < error(start.weights) / 2


def test_recordings_that_differ_in_the_global_signal_are_not_a_pair():
    geometry = built_in("tt")
    kept = 0.6 * torch.eye(97)[None] + 0.4
    centring = torch.eye(97) - 1 / 97
    transport = kriging(Field(), (geometry, kept), (geometry, kept))
    assert transport.suits(kept, kept)
    assert not transport.suits(kept, unit_diagonal(centring @ kept @ centring))


@pytest.fixture(scope="module")
def merged():
    """Scans on cc200 with a global signal, and the same with its regions merged in pairs, each with its geometry."""
    fine = built_in("cc200")
    pairs = fine.centres[:, 0].argsort().reshape(2, 100).T
    coarse = Geometry(
        fine.overlap[:, pairs].sum(axis=2),
        fine.centres[pairs].mean(axis=1),
        pieces=tuple(" ".join(fine.pieces[each] for each in pair) for pair in pairs),
    )
    sizes = np.array([sum(int(piece.split(":")[3]) for piece in each.split()) for each in fine.pieces])
    sums = torch.tensor((np.eye(200)[pairs].sum(axis=1) * sizes).astype("f4"))
    root = torch.linalg.cholesky(Field().correlation([fine], True))
    series = torch.randn(6, 150, 200, generator=torch.Generator().manual_seed(0)) @ root.T
    matrices = unit_diagonal(series.mT @ series)
    return (fine, matrices), (coarse, unit_diagonal(sums @ matrices @ sums.T))


def kriging(field, source, target):
    return Kriging.of(field, source[0], target[0], Tally.of(source[1], torch.ones(source[1].shape[:2]) > 0))


def test_kriging_merges_regions_as_averaging_their_signals_does(merged):
    fine, coarse = merged
    misses = kriging(Field(), fine, coarse).carry(fine[1]) - coarse[1]
    assert misses.square().mean().sqrt() < 0.03 and misses.mean().abs() < 0.02


def test_kriging_states_its_error(merged):
    fine, coarse = merged
    found = kriging(Field(), coarse, fine)
    errors = torch.stack([found.variances(each).mean().sqrt() for each in coarse[1]]).view(-1, 1, 1)
    assert 0.85 < ((found.carry(coarse[1]) - fine[1]).abs() < 1.645 * errors).float().mean() < 0.95


def test_a_mean_on_one_atlas_teaches_the_mean_on_another():
    fine = built_in("cc200")
    front = torch.tensor(fine.centres[:, 1] > -15).float() * 2 - 1
    mean = 0.5 * Field().correlation([fine], False) + 0.5 * torch.outer(front, front)
    target = built_in("tt")
    sides = torch.tensor(target.centres[:, 1] > -15).float() * 2 - 1
    plain, taught = (
        each.guess(97, target, False).mean for each in (Field(), Field({fine: Reference(mean, 500)}))
    )
    assert sides @ taught @ sides > 3 * sides @ plain @ sides
    assert torch.linalg.eigvalsh(taught).min() > 0


def test_a_scans_reference_holds_nothing_of_that_scan(run, cohort):
    scans = select(cohort)
    (atlas,) = scans.atlases

    def reference_of_first(chosen):
        fitted = RestorerInput.fit(run.config, chosen)
        marked = RestorerInput.for_training(chosen, np.ones(len(chosen), bool), {atlas: fitted})
        return fitted.examples(marked)["reference"][0]

    whole = scans[(scans.scans["dead_regions"] == 0) & (scans.scans["site"] == "site1")]
    table = whole.scans.iloc[:-1].copy()
    before = reference_of_first(replace(whole, scans=table))
    table.loc[table.index[0], "_row"] = whole.scans["_row"].iloc[-1]  # Another person's matrix.
    np.testing.assert_allclose(reference_of_first(replace(whole, scans=table)), before, atol=1e-5)


def test_hidden_connections_reach_no_estimate(batch):
    objective = wild().objective
    objective.guidance = 0  # Guided masks would change with the scan.
    example = objective.examples(batch)[0]
    hidden = batch.present & ~example.draft.valid[:, 0].bool()
    touched = hidden.unsqueeze(1) | hidden.unsqueeze(2)
    other = objective.examples(replace(batch, matrix=torch.where(touched, -batch.matrix, batch.matrix)))[0]
    network = objective.encoder.tasks["fill"]
    assert not torch.equal(example.answer, other.answer)
    torch.testing.assert_close(network(other.draft, other.kernel), network(example.draft, example.kernel))


def test_guidance_hides_the_regions_of_least_energy_more_often(batch):
    many = GraphBatch("", batch.matrix[:1].expand(600, -1, -1), batch.present[:1].expand(600, -1))
    objective = blank("objective.guidance=1").objective
    hidden = objective.hide(many, torch.eye(20).expand(600, -1, -1), Noise(torch.arange(600)))
    assert not (hidden & ~many.present).any()
    assert np.corrcoef(hidden.float().mean(dim=0), objective.mask_probability(many)[0])[0, 1] > 0.3


@pytest.mark.parametrize("graph", ["graph.kernel=heat", "graph.structure=hypergraph"])
def test_a_loss_depends_on_its_own_scan_alone_and_reaches_the_weights(batch, graph):
    objective = blank(graph).objective
    objective.load_state_dict(wild().objective.state_dict())
    losses = objective(batch)["loss"]
    alone = GraphBatch(
        "", batch.matrix[2:3], batch.present[2:3], {k: v[2:3] for k, v in batch.extras.items()}
    )
    torch.testing.assert_close(objective(alone)["loss"][0], losses[2], rtol=1e-3, atol=0)
    losses.sum().backward()
    for task in ("fill", "shrink"):
        assert all(each.grad.abs().max() > 0 for each in objective.encoder.tasks[task].parameters())


def test_bf16_changes_the_loss_little(batch):
    objective = wild().objective
    exact = objective(batch)["loss"]
    objective.encoder.bf16 = True
    torch.testing.assert_close(objective(batch)["loss"], exact, rtol=0.05, atol=0)


def test_the_linear_start_improves_on_its_bases(run):
    def error(objective):
        found = [
            each
            for batch in run._sample(False)
            for each in objective.examples(batch)
            if each.task == "shrink"
        ]
        return sum(each.error(objective.encoder.tasks["shrink"].start(each.draft)[0]).sum() for each in found)

    assert error(run._started) < error(blank().objective)


def test_a_network_that_training_made_worse_is_put_back(cohort):
    run = Pretraining(load_config("restorer", [*SMALL, "data.validation=0.4"]), select(cohort), [])
    spoiled, started = wild().objective, run._started
    spoiled.settle(started, run._sample(held_out=True))
    torch.testing.assert_close(spoiled.state_dict(), started.state_dict())
    before = {name: each.clone() for name, each in started.encoder.tasks["fill"].state_dict().items()}
    started.settle(wild().objective, run._sample(held_out=True))
    torch.testing.assert_close(started.encoder.tasks["fill"].state_dict(), before)


def test_a_paused_run_ends_with_the_weights_of_an_unbroken_one_and_too_few_people_keep_it_linear(
    run, tmp_path
):
    whole = run.job(Location.of(tmp_path / "whole")).run_here(Callbacks())
    run.job(Location.of(tmp_path / "paused"), pause_after=1).run_here(Callbacks())
    resumed = run.job(Location.of(tmp_path / "paused")).run_here(Callbacks())
    assert resumed.state.resumed_from_step
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    assert whole.weights["encoder.tasks.fill.amounts.weight"].any()
    torch.testing.assert_close(run.model(whole).backbone.objective.state_dict(), run.untrained.weights)
