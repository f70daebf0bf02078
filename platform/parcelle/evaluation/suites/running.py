"""Check every task of a suite, then score those that no earlier run has finished."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from parcelle.core.cache import Cache, cache_key
from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.parallel import Executor
from parcelle.core.progress import with_progress
from parcelle.core.storage import Location
from parcelle.corpus.store import MANIFEST
from parcelle.evaluation.candidates import read_by_all
from parcelle.evaluation.scoreboard import Mean
from parcelle.evaluation.studies import open_study
from parcelle.evaluation.suites.config import SuiteConfig, SynthConfig, Task
from parcelle.evaluation.suites.results import BenchmarkResults
from parcelle.evaluation.suites.scoring import Cell, Scores, TaskScorer
from parcelle.model import Model

_log = logging.getLogger(__name__)


class Benchmarking:
    """The constructor checks every task against the models, so that a mistake is refused before any work."""

    def __init__(
        self,
        suite: SuiteConfig,
        tasks: list[Task],
        models: Mapping[str, Model],
        synth: Callable[..., Any],
        executor: Executor,
    ) -> None:
        if not models:
            raise ParcelleError("A benchmark needs a model.", "Give --model (see `parcelle models list`).")
        self._suite, self._models, self._synth, self._executor = suite, models, synth, executor
        self._cache = Cache.of("benchmarks", suite.storage)
        _require_corpora(tasks)
        self._scorers = [self._scorer(task) for task in tasks]

    def run(self) -> BenchmarkResults:
        models = [_model_digest(each) for each in self._models.values()]
        scored = ((each.name, self._scores(each, models)) for each in self._scorers)
        scores = dict(with_progress(scored, "Benchmark", len(self._scorers), "tasks"))
        return BenchmarkResults(self._suite.description, list(self._models), self._scorers, scores)

    def _scorer(self, task: Task) -> TaskScorer:
        _log.info("Checking %s.", task.name)
        with concerning(f"Task {task.name}"):
            data = self._made(task.data) if isinstance(task.data, SynthConfig) else task.data
            study = open_study(data, task.recipe, partial(read_by_all, self._models), self._executor)
            return TaskScorer(task.name, study, self._models, self._suite.draws)

    def _made(self, config: SynthConfig) -> Location:
        settings = config.model_dump(exclude_none=True)
        corpus = self._cache.within("corpus", settings).folder
        if not (corpus / MANIFEST).exists():
            self._synth(corpus, **settings)
        return corpus

    def _scores(self, scorer: TaskScorer, models: list[str]) -> Scores:
        # A method is stored as its row's number, since the same model may come back under another name.
        rows: list[Any] = [None, *scorer.rows]
        entry = self._cache.entry(_task_content(scorer), models)
        place = f"{self._scorers.index(scorer) + 1}/{len(self._scorers)} {scorer.name}"
        if (cells := entry.read()) is not None:
            _log.info("%s: kept from an earlier run.", place)
        else:
            _log.info("%s: scoring %s people.", place, f"{scorer.job.study.people:,}")
            cells = entry.write(
                [
                    [cell.labels, rows.index(cell.method), rows.index(cell.against), astuple(mean)]
                    for cell, mean in scorer.run().items()
                ]
            )
        return {Cell(labels, rows[one], rows[other]): Mean(*mean) for labels, one, other, mean in cells}


def _require_corpora(tasks: list[Task]) -> None:
    for task in tasks:
        for place in task.data if isinstance(task.data, tuple) else ():
            if not place.exists():
                raise ParcelleError(
                    f"Task {task.name} needs the corpus {place}, which does not exist.",
                    "Name the folder of the corpora with --data, or choose other tasks with "
                    "only=[NAME,NAME].",
                )


def _model_digest(model: Model) -> str:
    """The same whatever the model is called, and wherever it is stored."""
    with TemporaryDirectory() as folder:
        replace(model, facts={}).save(folder)
        return cache_key([file.read_bytes() for file in sorted(Path(folder).iterdir())])


def _task_content(scorer: TaskScorer) -> list[Any]:
    job, study = scorer.job, scorer.job.study
    return [
        study.scans.fingerprint,
        [each.to_csv() for each in (study.scans.scans["_unit"], study.units, study.confounds)],
        study.recipe.model_dump(mode="json", exclude={"embeddings", "description"}),
        {name: each.digest for name, each in job.tables.items()},
        [list(each.model.heads) for each in job.candidates.values()],
        scorer.draws,
    ]
