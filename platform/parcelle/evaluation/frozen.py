"""A frozen head on another cohort: test it there, or calibrate it for there."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from parcelle.core.errors import ParcelleError
from parcelle.corpus.store import Place
from parcelle.evaluation.outside import score_outside
from parcelle.evaluation.overlap import check_overlap
from parcelle.evaluation.patterns import region_names
from parcelle.evaluation.results import Candidate, Results
from parcelle.evaluation.studies import chosen_scans, study_of
from parcelle.heads.scoring import frozen_recipe, scorable
from parcelle.heads.site_calibration import calibrated, known_labels
from parcelle.heads.status import OK, SHIFTED, UNFAMILIAR, counts_of, statuses
from parcelle.model import Model
from parcelle.people.training_record import LabelRecord

_log = logging.getLogger(__name__)


def tested_outside(
    model: Model, name: str, data: Place | Sequence[Place], target: str | None, overrides: Sequence[str]
) -> Results:
    """With the checks of `predict`: unfamiliar scans are left out, and shifted ones are only ranked."""
    head = model.head(target)
    recipe = frozen_recipe(head, overrides)
    scans, excluded = chosen_scans(data, recipe)
    backbone = model.reading(scans)
    scorable(backbone, head, scans)
    status = statuses(backbone, head, scans)
    _log.info("Scans: %s.", counts_of(status["status"]))
    study = study_of(scans, recipe, excluded, status["reason"][status["status"] == UNFAMILIAR])
    candidate = Candidate(name, model, check_overlap(model, name, study.scans, head.target))
    used, names = status.loc[study.scans.scans.index], region_names(study, model.atlases)
    if len(shifted := used["reason"][used["status"] == SHIFTED]):
        study = study.noting(
            f"Only the ranking is scored, and no diagnosis is made, since {len(shifted):,} of {len(used):,} scans are "
            f"shifted. For example, {shifted.mode()[0]}"
        )
    board, embeddings = score_outside(backbone, head, study, ranks_only=len(shifted) > 0)
    share = max(own.mix.share for atlas in study.scans.atlases if (own := head.on(atlas, backbone)))
    counts = {str(key): int(count) for key, count in status["status"].value_counts().items()}
    results = Results(study, {"model": candidate}, board, head.threshold, saved_share=share, statuses=counts)
    return results.explained(embeddings, names)


def calibrated_model(
    model: Model,
    data: Place | Sequence[Place],
    target: str | None,
    controls: str | None,
    overrides: Sequence[str],
) -> Model:
    name = model.head_name(target)
    head, recipe = model.heads[name], frozen_recipe(model.heads[name], overrides)
    scans = chosen_scans(data, recipe)[0]
    backbone = model.reading(scans)
    labels = known_labels(head, scorable(backbone, head, scans), recipe, controls)
    scans = scans[scans.scans.index.isin(labels.index)]
    status = model.statuses(scans, name)
    _log.info("Scans to calibrate on: %s.", counts_of(status["status"]) or "none")
    if not len(scans := scans[status["status"].isin((OK, SHIFTED))]):
        reason = status["reason"].mode()[0] if len(status) else "none has a label"
        raise ParcelleError(
            f"No scan can be calibrated on: {reason}.", "Give scans of new people, with labels or --controls."
        )
    facts = {
        "kind": "calibrated",
        "target": name,
        "synthetic": model.synthetic or scans.synthetic,
        "calibrated_on": {"people": scans.scans["person"].nunique(), "atlases": list(scans.atlases)},
    }
    return replace(
        model,
        backbone=model.reading(scans),
        heads={**model.heads, name: calibrated(backbone, head, scans, labels, recipe)},
        provenance=model.provenance.including(scans, LabelRecord.of(head.target, scans)),
        facts=model.inheritance | facts,
    )
