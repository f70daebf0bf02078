"""`parcelle benchmark`."""

import os
from collections.abc import Sequence

from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.corpus.store import Place
from parcelle.evaluation.suites.config import load_suite
from parcelle.evaluation.suites.results import BenchmarkResults
from parcelle.evaluation.suites.running import Benchmarking
from parcelle.report.benchmark import write_benchmark
from parcelle.tracking.models import ModelLike, load_each
from parcelle.workflows.synth import synth


def benchmark(
    suite: str | os.PathLike[str],
    model: ModelLike | Sequence[ModelLike],
    out: Place,
    overrides: Sequence[str] = (),
    data: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> BenchmarkResults:
    """Score each model beside the baselines on every task of a suite, from no labels to all.

    Args:
        suite: A YAML file, or a shipped name such as `synthetic`.
        model: One model or several.
        out: The folder for the report, its tables and the metrics.
        overrides: The suite's keys, or those of every task's recipe, as `key=value`.
        data: The folder that holds the suite's corpora. The default is that of the suite's file.
        overwrite: Whether to replace earlier results. Finished tasks are reused either way.
    """
    settings, tasks = load_suite(suite, data, overrides)
    with open_executor() as executor, output_folder(out, "benchmark", overwrite) as location:
        job = Benchmarking(settings, tasks, load_each(model), synth, executor)
        results = job.run()
        write_benchmark(results, location)
    return results
