"""`parcelle finetune`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location
from parcelle.corpus.store import Place
from parcelle.evaluation.candidates import read_by_all, starting_points
from parcelle.evaluation.finetuning import Finetuning
from parcelle.evaluation.results import Results
from parcelle.evaluation.studies import open_study
from parcelle.report.diagnosis import write_results
from parcelle.study.recipe import load_recipe
from parcelle.tracking import registry
from parcelle.tracking.models import ModelLike, load_each, register_tuned, tuned_name


def finetune(
    recipe: str | os.PathLike[str],
    model: ModelLike | Sequence[ModelLike] | None,
    data: Place | Sequence[Place],
    out: Place,
    overrides: Sequence[str] = (),
    name: str | None = None,
    overwrite: bool = False,
    register: bool = True,
) -> Results:
    """Cross-validate each model beside the baselines, then refit the first on everyone and register it.

    Args:
        recipe: A YAML file, or a shipped name such as `abide`.
        model: One model or several. None is for `mode=scratch`.
        data: One labelled corpus or several.
        out: The folder for the report, the metrics and `model`.
        overrides: The recipe's keys, as `key=value`.
        name: What to register the model as. The default is MODEL-RECIPE.
        overwrite: Whether to replace earlier results.
        register: Whether to register the model, as well as save it.
    """
    settings, head = load_recipe(recipe, overrides), Path(recipe).stem
    models = starting_points(load_each(model), settings)
    name = name or tuned_name(next(iter(models.values())), head)
    registry.require_valid_name(name)
    with open_executor() as executor:
        job = Finetuning(open_study(data, settings, partial(read_by_all, models), executor), models)
        with output_folder(out, "finetune", overwrite) as location:
            results, tuned = job.run(head)
            write_results(results, location)
            tuned.save(location / "model")
    if register:
        register_tuned(tuned, name, settings, Location.of(out) / "model")
    return results
