"""`parcelle finetune`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.core.parallel import one_blas_thread
from parcelle.core.storage import Location
from parcelle.corpus.store import Place
from parcelle.evaluation.candidates import read_by_all, starting_points
from parcelle.evaluation.finetuning import Finetuning
from parcelle.evaluation.studies import given_scans, open_study
from parcelle.report.diagnosis import write_results
from parcelle.report.notebook import Evaluation
from parcelle.study.recipe import load_recipe
from parcelle.tracking import registry
from parcelle.tracking.models import ModelLike, load_each, register_tuned, tuned_name

_FEW_PEOPLE = 500
"""With fewer, no ridge is large enough for the threads of BLAS."""


def finetune(
    recipe: str | os.PathLike[str] | Mapping[str, Any],
    model: ModelLike | Sequence[ModelLike] | None = None,
    data: Place | Sequence[Place] | Sequence[np.ndarray] | np.ndarray | None = None,
    out: Place | None = None,
    overrides: Sequence[str] = (),
    name: str | None = None,
    overwrite: bool = False,
    register: bool = True,
    *,
    atlas: str | Atlas | None = None,
    phenotypes: pd.DataFrame | None = None,
    tr: float | None = None,
    methods: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Cross-validate a model beside the baselines, then fit it on everyone.

    Args:
        recipe: A YAML file, a shipped name such as `abide`, or a dict of the same keys.
        model: A pretrained model, or several, of which the first is fitted on everyone. Without one, the model is
            tangent ridge or, with `mode=scratch`, a network from random weights.
        data: One labelled corpus or several, or a list of time × region series or of Pearson matrices.
        out: The folder for the report, the metrics and `model`. Without it, nothing is saved.
        overrides: The recipe's keys, as `key=value`.
        name: What to register the model as. The default is MODEL-RECIPE, or linear-RECIPE.
        overwrite: Whether to replace earlier results.
        register: Whether to register the model. It is registered only if there is an `out` or a `name`.
        atlas: The arrays' atlas: a built-in name such as `ho`, any name for one of your own, or a value of
            `Corpus.atlases`.
        phenotypes: A row for each array, in the same order. Rows with the same value in a column of IDs, such as
            `subject` or `participant_id`, are one person.
        tr: The arrays' seconds between volumes. Only an autoencoder with dynamics needs it.
        methods: scikit-learn estimators to score in the same folds, by name. Each is cloned for every fold, and
            gets the series or, if some scans have none, the matrices.
    """
    settings = load_recipe(recipe, overrides)
    head = "custom" if isinstance(recipe, Mapping) else Path(recipe).stem
    models = starting_points(load_each(model), settings)
    register = register and (out is not None or name is not None)
    name = name or tuned_name(next(iter(models.values()), None), head)
    registry.require_valid_name(name)
    known = {key: each for model in models.values() for key, each in model.atlases.items()}
    scans = given_scans(data, known, atlas, phenotypes, tr)
    with open_executor() as executor:
        study = open_study(scans, settings, partial(read_by_all, models), executor)
        job = Finetuning(study, models, methods or {})
        with (
            one_blas_thread() if study.people < _FEW_PEOPLE else nullcontext(),
            nullcontext() if out is None else output_folder(out, "finetune", overwrite) as location,
        ):
            results = Evaluation.of(*job.run(head))
            if location is not None:
                write_results(results, location)
                results.model.save(location / "model")
    if register:
        register_tuned(results.model, name, settings, None if out is None else Location.of(out) / "model")
    return results
