"""`parcelle evaluate`."""

import os
from collections.abc import Sequence

from parcelle.data.corpus import Place
from parcelle.data.selection import select
from parcelle.evaluation.diagnostic import Diagnostic
from parcelle.evaluation.findings import Entrant, Findings
from parcelle.evaluation.outside import score_outside
from parcelle.evaluation.overlap import check_overlap
from parcelle.evaluation.patterns import region_names
from parcelle.workflows.models import load
from parcelle.workflows.predict import frozen_recipe
from parcelle.workflows.results import claim, results_folder, write_results
from parcelle.workflows.studies import open_study


def evaluate(
    model: str | os.PathLike[str],
    data: Place | Sequence[Place],
    out: Place,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> Findings:
    """Score a fine-tuned model on an outside cohort, with its stored threshold and beside its baseline."""
    location, name = results_folder(out, overwrite), os.fspath(model)
    diagnostic = Diagnostic.of(load(model), name)
    recipe = frozen_recipe(diagnostic, overrides)
    diagnostic.usable(select(data, recipe.data.where, recipe.data.atlases))
    study = open_study(data, recipe, list(diagnostic.heads), only=True)
    entrant = Entrant(name, diagnostic.bundle, check_overlap(diagnostic.bundle, name, study.scans))
    names = region_names(study, diagnostic.bundle.atlases)
    claim(location)
    board, embeddings = score_outside(diagnostic, study)
    findings = Findings(
        study, {"model": entrant}, board, diagnostic.threshold, saved_share=diagnostic.mix.share
    ).explained(embeddings, names)
    write_results(findings, location)
    return findings
