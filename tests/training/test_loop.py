from dataclasses import replace

import pytest
import torch

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.models.config import TrainConfig
from parcelle.pretraining.preparation import Pretraining
from parcelle.training.checkpoints import TrainState
from parcelle.training.loop import Callbacks
from tests.support.graphs import SMALL, assert_same_weights


@pytest.fixture
def job(cohort, tmp_path):
    def build(folder, *overrides):
        settings = [*SMALL, "cluster.engine=torch", "train.epochs=3", "train.batch_size=8", *overrides]
        return Pretraining(load_config("gmae", settings), select(cohort)).job(Location.of(tmp_path / folder))

    return build


def stop_at(step):
    reports = []
    return Callbacks(reports.append, lambda: reports[-1].step >= step)


def test_a_resumed_run_is_an_unbroken_one_even_past_a_half_written_checkpoint(job, tmp_path):
    options = ("model.dropout=0.2", "train.checkpoint_seconds=0")
    unbroken = job("unbroken", *options).run_here(Callbacks())
    assert not job("broken", *options).run_here(stop_at(15)).finished
    newest = max((tmp_path / "broken").iterdir())
    newest.write_bytes(newest.read_bytes()[:1000])
    resumed = job("broken", *options).run_here(Callbacks())
    assert resumed.state == replace(unbroken.state, resumed_from_step=10)
    assert_same_weights(resumed.weights, unbroken.weights)


def test_early_stopping_ends_on_the_best_epoch(job):
    options = ("train.epochs=40", "train.learning_rate=0.3", "train.patience=2")
    stopped = job("stopped", *options).run_here(Callbacks())
    assert len(stopped.state.history) == stopped.state.best_epoch + 2
    paused = replace(job("paused", *options), pause_after=stopped.state.best_epoch).run_here(Callbacks())
    assert_same_weights(stopped.weights, paused.weights)


def test_a_loss_that_is_not_finite_stops_the_run_with_its_cause(job, tmp_path):
    with pytest.raises(ParcelleError, match=r"not finite at step \d+.*train.learning_rate"):
        job("diverged", "train.learning_rate=1e30", "train.checkpoint_seconds=0").run_here(Callbacks())
    assert not (tmp_path / "diverged").exists()


def test_the_rate_warms_up_and_then_follows_a_cosine():
    config = TrainConfig(learning_rate=1.0, warmup=0.1)
    rates = [TrainState(step).learning_rate(config, 100) for step in (0, 4, 9, 10, 55, 100)]
    assert rates == pytest.approx([0.1, 0.5, 1, 1, 0.5, 0])


def test_the_plateau_rule_matches_torch():
    config = TrainConfig(learning_rate=1e-4, warmup=0, schedule="plateau", plateau_epochs=1)
    optimizer, state = torch.optim.SGD([torch.zeros(1)], 1e-4), TrainState()
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, min_lr=1e-5)
    for loss in (5, 4, 4, 4.2, 3, *[3] * 10):
        reference.step(loss)
        state.history.append({"validation_loss": loss})
        assert state.learning_rate(config, 100) == pytest.approx(optimizer.param_groups[0]["lr"])
