"""Score a frozen head, and the baseline stored with it, on a cohort that it has never met."""

import numpy as np

from parcelle.evaluation.method_suite import network_key
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.feature_sets import FeatureSet, unit_means
from parcelle.heads.head import Head
from parcelle.heads.method import mean_over_atlases
from parcelle.heads.scoring import score_blocks
from parcelle.models.backbone import Backbone
from parcelle.study.folds import Fold
from parcelle.study.study import Study
from parcelle.study.target import Prediction


def score_outside(
    backbone: Backbone, head: Head, study: Study, ranks_only: bool
) -> tuple[Scoreboard, dict[str, FeatureSet]]:
    """The cohort as one test fold, and its embeddings. Nothing is fitted."""
    heads = [head.on(atlas, backbone) for atlas in study.scans.atlases]
    fields = {"model": "model"}
    if all(own and own.linear for own in heads):
        fields |= {"tangent": "linear"} | {
            network_key("model"): "network" for own in heads if own and own.mix.linear
        }
    parts, feature_sets = {key: list[tuple[np.ndarray, np.ndarray]]() for key in fields}, {}
    for atlas in study.scans.atlases:
        scans = study.scans.on(atlas)
        blocks = list(score_blocks(backbone, head, scans, study.recipe))
        feature_sets[atlas] = FeatureSet.of(
            *unit_means(scans, ((b.scans, b.embeddings) for b in blocks))
        ).slim()
        for key, name in fields.items():
            parts[key].append(unit_means(scans, ((block.scans, getattr(block, name)) for block in blocks)))
    everyone, shape = np.arange(len(study.units)), (len(study.units), study.target.outputs)
    scores = {key: mean_over_atlases(shape, each) for key, each in parts.items()}
    if (
        "tangent" not in scores
    ):  # The head has no linear model here, so it is compared with a constant prediction.
        scores["chance"] = np.full(shape, 0 if head.target.classes else scores["model"].mean())
    predictions = {key: [Prediction(each, head.shares)] for key, each in scores.items()}
    fold = Fold(0, 0, everyone[:0], everyone)
    return Scoreboard(study.target, study.labels, study.groups, [fold], predictions, ranks_only), feature_sets
