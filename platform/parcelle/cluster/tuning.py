"""Trials on Ray Tune: a grid, or an Optuna search that stops weak trials early."""

import io
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from parcelle.cluster.resources import Wait, hide_unreserved_gpus
from parcelle.cluster.search_space import Range, SearchConfig
from parcelle.core.process import environment, keep_freed_memory, only_errors
from parcelle.core.storage import Location
from parcelle.training.devices import GPU_SHARE

_SECONDS_TO_START = 60
"""A trial that has found room may take this long to start."""

Point = dict[str, Any]
Trial = Callable[[Point], Iterator[tuple[int, float]]]
"""Yields the training that it has had so far (1, 2, 4… shares) and its score then. Higher is better."""


@dataclass(frozen=True)
class TrialResources:
    """What a trial reserves, and how many run at once: None for all that find room."""

    reserved: Mapping[str, float]
    concurrent: int | None
    records: Location


class _Notify(tune.Callback):
    def __init__(self, ended: Callable[[Point], None]) -> None:
        self._ended, self._wait = ended, Wait("room for a trial")

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        """Tune would wait for ever for a first free node, or for one that is lost."""
        if any(trial.status == "RUNNING" for trial in trials):
            self._wait = Wait(self._wait.what)
        elif time.monotonic() - self._wait.began > _SECONDS_TO_START:
            self._wait.check()

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._ended(trial.config)

    on_trial_error = on_trial_complete

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and `ended` belongs to this process.


def run_grid(trial: Trial, count: int, resources: TrialResources, ended: Callable[[Point], None]) -> None:
    """Run `trial({"number": n})` for each n below `count`. One that fails does not stop the rest."""
    _fit(trial, resources, ended, {"number": tune.grid_search(list(range(count)))})


@only_errors("optuna")
def run_search(
    trial: Trial,
    search: SearchConfig,
    seed: int,
    earlier: Sequence[Point],
    resources: TrialResources,
    ended: Callable[[Point], None],
) -> None:
    """`earlier` points are tried first, which is how an interrupted search gets its knowledge back."""
    # With the same seed, the sampler would open with the earlier points again.
    sampler = optuna.samplers.TPESampler(
        seed=seed + len(earlier), n_startup_trials=max(min(search.trials // 3, 10), 2)
    )
    _fit(
        trial,
        resources,
        ended,
        search_alg=OptunaSearch(distributions(search), "score", "max", list(earlier), sampler),
        scheduler=ASHAScheduler("shares", "score", "max", max_t=2 ** (search.rungs - 1), reduction_factor=2),
        num_samples=max(search.trials, len(earlier)),
    )


def _fit(
    trial: Trial,
    resources: TrialResources,
    ended: Callable[[Point], None],
    space: Point | None = None,
    **how: Any,
) -> None:
    share = resources.reserved.get("GPU", 1)

    def trainable(point: Point) -> None:
        hide_unreserved_gpus()
        keep_freed_memory()
        os.environ[GPU_SHARE] = str(share)
        for shares, score in trial(point):
            tune.report({"shares": shares, "score": score})

    system, path = resources.records.resolve()
    tuner = tune.Tuner(
        tune.with_resources(trainable, dict(resources.reserved)),
        param_space=space,
        tune_config=tune.TuneConfig(max_concurrent_trials=resources.concurrent, reuse_actors=True, **how),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=path,
            storage_filesystem=system,
            verbose=0,
            callbacks=[_Notify(ended)],
            failure_config=tune.FailureConfig(max_failures=1),  # A trial whose machine died resumes.
        ),
    )
    # Tune would swallow Ctrl-C and return as if it had finished.
    settings = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}
    with environment(settings), redirect_stdout(io.StringIO()):
        tuner.fit()
    resources.records.remove()


@only_errors("optuna")
def importance(search: SearchConfig, scored: Sequence[tuple[dict[str, Any], float]]) -> dict[str, float]:
    """Each key's share of the variation in score (fANOVA), or nothing if there is too little to go on."""
    if len(scored) < 4 or len({score for _, score in scored}) < 2:
        return {}
    study, space = optuna.create_study(direction="maximize"), distributions(search)
    study.add_trials(
        optuna.create_trial(params=point, distributions=space, value=score) for point, score in scored
    )
    return optuna.importance.get_param_importances(
        study, evaluator=optuna.importance.FanovaImportanceEvaluator(seed=0)
    )


def distributions(search: SearchConfig) -> dict[str, optuna.distributions.BaseDistribution]:
    def one(values: Range | list[Any]) -> optuna.distributions.BaseDistribution:
        if isinstance(values, list):
            return optuna.distributions.CategoricalDistribution(values)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return optuna.distributions.IntDistribution(values.low, values.high, values.log)
        return optuna.distributions.FloatDistribution(values.low, values.high, values.log)

    return {key: one(values) for key, values in search.space.items()}
