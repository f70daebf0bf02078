"""A frozen head on an outside cohort: test it there, or calibrate it for that cohort."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import Executor
from parcelle.corpus.store import Place
from parcelle.evaluation.candidates import Candidate, check_overlap
from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.methods import ByMethod, Method
from parcelle.evaluation.patterns import region_names
from parcelle.evaluation.results import Results
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.evaluation.studies import chosen_scans, study_of
from parcelle.heads.feature_sets import FeatureSet, unit_means
from parcelle.heads.head import Head
from parcelle.heads.method import mean_over_atlases
from parcelle.heads.scoring import frozen_recipe, scorable, score_blocks
from parcelle.heads.site_calibration import at_large_enough_sites, calibrated, known_labels
from parcelle.heads.sites import at_given_site
from parcelle.heads.status import SCORED, SHIFTED, UNFAMILIAR, counts_of, statuses
from parcelle.model import Model
from parcelle.study.folds import Fold
from parcelle.study.study import Note, Study
from parcelle.study.target import Prediction

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

_log = logging.getLogger(__name__)


def evaluate_outside(
    model: Model,
    name: str,
    data: Place | Sequence[Place],
    target: str | None,
    overrides: Sequence[str],
    executor: Executor,
    site: str | None = None,
) -> Results:
    """Score a head with the checks of `predict`: unfamiliar scans are left out, and shifted ones are only ranked."""
    head = model.head(target)
    recipe = frozen_recipe(head, overrides)
    scans, excluded = chosen_scans(data, recipe, executor)
    scans, backbone = at_given_site(scans, site).sharing_tangents(head.references), model.reading(scans)
    scorable(backbone, head, scans)
    status = statuses(backbone, head, scans, recipe=recipe)
    _log.info("Scans: %s.", counts_of(status["status"]))
    study = study_of(scans, recipe, excluded, status["reason"][status["status"] == UNFAMILIAR])
    candidate = Candidate(name, model, check_overlap(model, name, study.scans, head))
    used, names = status.loc[study.scans.scans.index], region_names(study, model.atlases)
    if len(shifted := used["reason"][used["status"] == SHIFTED]):
        text = (
            f"Only the ranking is scored, and no diagnosis is made, since {len(shifted):,} of {len(used):,} scans are "
            "shifted: they differ in site, pipeline or quality from those that the model was calibrated on."
        )
        study = study.noting(Note(text, f"For example, {shifted.mode()[0]}"))
    board, embeddings = score_outside(name, backbone, head, study, ranks_only=len(shifted) > 0)
    share = max(own.mix.share for atlas in study.scans.atlases if (own := head.on(atlas, backbone)))
    counts = {str(key): int(count) for key, count in status["status"].value_counts().items()}
    candidates = ByMethod({Method.of_model(name): candidate})
    results = Results(
        study,
        candidates,
        board,
        against_chance(study, board),
        head.threshold,
        saved_share=share,
        statuses=counts,
        head=head,
        has_network=model.network is not None,
    )
    return results.explained(embeddings, names)


def score_outside(
    name: str, backbone: "Backbone | None", head: Head, study: Study, ranks_only: bool
) -> tuple[Scoreboard, dict[str, FeatureSet]]:
    """The head's scores, with the whole cohort as one test fold, and the cohort's embeddings. Nothing is fitted."""
    heads = [head.on(atlas, backbone) for atlas in study.scans.atlases]
    fields = {Method.of_model(name): "model"}
    if all(own and own.linear for own in heads):
        fields[Method.baseline("tangent")] = "linear"
        if any(own and own.network and own.mix.linear for own in heads):
            fields[Method("encoder alone", "network", model=name)] = "network"
    parts, feature_sets = {key: list[tuple[np.ndarray, np.ndarray]]() for key in fields}, {}
    for atlas in study.scans.atlases:
        scans = study.scans.on(atlas)
        blocks = list(score_blocks(backbone, head, scans, study.recipe))
        if embedded := [(each.scans, each.embeddings) for each in blocks if each.embeddings is not None]:
            feature_sets[atlas] = FeatureSet.of(*unit_means(scans, embedded)).slim()
        for key, field in fields.items():
            parts[key].append(unit_means(scans, ((block.scans, getattr(block, field)) for block in blocks)))
    everyone, shape = np.arange(len(study.units)), (len(study.units), study.target.outputs)
    scores = {key: mean_over_atlases(shape, each) for key, each in parts.items()}
    if len(scores) == 1:  # The head has no linear model here, so it is compared with a constant prediction.
        constant = 0 if head.target.classes else scores[Method.of_model(name)].mean()
        scores[Method.baseline("chance")] = np.full(shape, constant)
    predictions = {key: [Prediction(each, head.shares)] for key, each in scores.items()}
    fold = Fold(0, 0, everyone[:0], everyone)
    return Scoreboard(study.target, study.labels, study.groups, [fold], predictions, ranks_only), feature_sets


def calibrated_model(
    model: Model,
    data: Place | Sequence[Place],
    target: str | None,
    controls: str | None,
    overrides: Sequence[str],
    executor: Executor,
    site: str | None = None,
) -> Model:
    """The model with one head calibrated on the labelled people in `data`, or on its `controls`."""
    name = model.head_name(target)
    head, recipe = model.heads[name], frozen_recipe(model.heads[name], overrides)
    scans = at_given_site(chosen_scans(data, recipe, executor)[0], site)
    scans, backbone = scans.sharing_tangents(head.references), model.reading(scans)
    labels = known_labels(head, scorable(backbone, head, scans), recipe, controls)
    scans = scans[scans.scans.index.isin(labels.index)]
    status = statuses(backbone, head, scans, model.seen_by(head, scans), recipe)
    _log.info("Scans to calibrate on: %s.", counts_of(status["status"]) or "none")
    if not len(scans := scans[status["status"].isin(SCORED)]):
        reason = status["reason"].mode()[0] if len(status) else "none has a label"
        raise ParcelleError(
            f"No scan can be calibrated on: {reason}.", "Give scans of new people, with labels or --controls."
        )
    scans = at_large_enough_sites(scans, recipe)
    if head.evidence and not head.evidence.beats_chance:
        _log.warning(
            "The head %s did not beat chance, so it gives no predictions, even when calibrated.", name
        )
    facts = {
        "kind": "calibrated",
        "target": name,
        "synthetic": model.synthetic or scans.synthetic,
        "calibrated_on": {"people": scans.scans["person"].nunique(), "atlases": list(scans.atlases)},
    }
    return replace(
        model,
        network=model.reading(scans),
        heads={**model.heads, name: calibrated(backbone, head, scans, labels, recipe)},
        record=model.record.with_labels([(head.target.to_json(), scans)]),
        facts=model.inheritance | facts,
    )
