"""Cross-validate models beside the baselines, and refit the first on everyone."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from parcelle.bundle.contents import NORM
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.shared_tangents import TangentReference
from parcelle.evaluation.candidates import check_candidate
from parcelle.evaluation.chance import against_chance
from parcelle.evaluation.confounds import confound_methods
from parcelle.evaluation.cross_validation import check_label_counts, cross_validate
from parcelle.evaluation.evidence import evidence_on
from parcelle.evaluation.methods import (
    LINEAR_MODEL,
    ByMethod,
    Method,
    TangentRidge,
    Training,
    pearson_ridge,
    table_ridges,
)
from parcelle.evaluation.patterns import region_names
from parcelle.evaluation.results import Results
from parcelle.heads.building import build_head
from parcelle.heads.feature_sets import table_features
from parcelle.heads.head import Head
from parcelle.heads.linear_score import EMBEDDING
from parcelle.model import Model
from parcelle.study.folds import Fold, last_reference, make_folds, note_on_moved_people
from parcelle.study.study import Study

if TYPE_CHECKING:
    from parcelle.evaluation.model_methods import ModelMethods
    from parcelle.models.backbone import Backbone

_log = logging.getLogger(__name__)


def compared_methods(study: Study, models: Sequence["ModelMethods"], tangent: TangentRidge) -> list[Method]:
    """The models, and the baselines that go with the first. With no network, the model is tangent ridge."""
    if models:
        methods = [method for each in models for method in each.methods(named=len(models) > 1)]
        methods += models[0].linear_baselines()
    else:
        methods = [Method(LINEAR_MODEL, "model", lambda training: training.learner(tangent.method))]
    methods += [tangent.method, pearson_ridge(study)]
    return methods + confound_methods(study, methods[0])


def _sharing_last_tangents(study: Study, folds: Sequence[Fold]) -> Study:
    """The saved model's record takes its fingerprints from the tangent features of the refit."""
    chosen = study.scans_of(last_reference(study, folds))
    references = {
        name: TangentReference(atlas, mean_connectome(chosen.on(name)))
        for name, atlas in study.scans.atlases.items()
    }
    return replace(study, scans=study.scans.sharing_tangents(references))


class Finetuning:
    """The constructor checks the study against the models, so that a mistake is refused before any work."""

    def __init__(
        self, study: Study, models: Mapping[str, Model], estimators: Mapping[str, Any] | None = None
    ) -> None:
        self.folds = make_folds(study)
        self.study = _sharing_last_tangents(study.noting(*note_on_moved_people(study)), self.folds)
        check_label_counts(study, self.folds)
        self.parent, self.estimators = next(iter(models.values()), Model(None)), estimators
        if estimators:
            from parcelle.evaluation.estimators import check_estimators  # scikit-learn is slow to import.

            check_estimators(estimators, study.target)
        self.candidates = ByMethod(
            {Method.of_model(name): check_candidate(name, model, study) for name, model in models.items()}
        )
        self.names = region_names(study, self.parent.atlases)
        self.tables = {name: table_features(study, file) for name, file in study.recipe.embeddings.items()}

    def run(self, head_name: str) -> tuple[Results, Model]:
        study, tangent = self.study, TangentRidge(self.study)
        _log.info("Preparing %s scans of %s people.", f"{len(study.scans):,}", f"{study.people:,}")
        models = self._networks(tangent)
        methods = compared_methods(study, models, tangent) + table_ridges(study, self.tables) + self._own()
        _log.info("Cross-validating in %d folds.", len(self.folds))
        tested = cross_validate(study, methods, self.folds)
        _log.info("Refitting on everyone.")
        everyone = Training(np.arange(len(study.units)), last_reference(study, self.folds), saved=True)
        if models:
            backbone, head = models[0].refit(everyone)
            embeddings = models[0].embeddings(backbone)
        else:
            fit = everyone.learner(tangent.method).fit(everyone.units, study.labels)
            backbone, head, embeddings = None, build_head(study, None, fit), {}
        fit = everyone.learner(methods[0]).fit(everyone.units, study.labels)
        chance = against_chance(study, tested.board, fit)
        head = replace(head, evidence=evidence_on(tested.board, chance))
        results = Results(
            study,
            self.candidates,
            tested.board,
            chance,
            head.threshold,
            curve=tested.curve,
            shares=tested.shares,
            has_network=bool(models),
            saved_share=next(iter(head.atlases.values())).mix.share,
            carried_by_network=any(
                own.linear and own.linear.uses(EMBEDDING) for own in head.atlases.values()
            ),
        ).explained(embeddings, self.names, tested.fitted, tangent.features(everyone))
        return results, self._tuned(backbone, head_name, head, results)

    def _networks(self, tangent: TangentRidge) -> list["ModelMethods"]:
        if not self.candidates:
            return []
        from parcelle.evaluation.model_methods import ModelMethods  # The linear model needs no torch.

        return [
            ModelMethods(self.study, each.name, each.model, tangent, controls=place == 0)
            for place, each in enumerate(self.candidates.values())
        ]

    def _own(self) -> list[Method]:
        if not self.estimators:
            return []
        from parcelle.evaluation.estimators import own_methods

        return own_methods(self.study, self.estimators)

    def _tuned(self, backbone: "Backbone | None", name: str, head: Head, results: Results) -> Model:
        study, parent, board = self.study, self.parent, results.board
        frozen = study.recipe.mode == "probe"
        facts = {
            "kind": "finetuned" if backbone else "linear",
            "target": name,
            "restored": study.scans.restored,
            "synthetic": parent.synthetic or study.scans.synthetic,
            "mode": study.recipe.mode,
            "label": study.target.name,
            "labelled_people": study.people,
            "threshold": results.threshold,
            "network_share": results.saved_share,
            "cross_validation": {
                f"{key}_{board.metric}": float(np.nanmean(board.by_fold(key))) for key in ("model", "tangent")
            },
        }
        # Other heads and generators were fitted on the old embeddings, so they go if the encoder was retrained.
        kept = {
            key: each
            for key, each in parent.heads.items()
            if frozen and not each.target.same_as(study.target)
        }
        if name in kept:  # It may be for another label, so it stays, and gives up only its name.
            free = next(each for turn in count(1) if (each := f"{name}-earlier{turn}") not in kept)
            kept = {free if key == name else key: each for key, each in kept.items()}
        return Model(
            backbone,
            kept | {name: head},
            {key: part for key, part in parent.parts.items() if frozen or key.startswith(NORM)},
            parent.record.with_labels(
                [(study.target.to_json(), study.scans.sharing_tangents(head.references))],
                "head" if frozen else "encoder",
            ),
            {"scans_seen": 0, "validation_loss": None, "resumed_from_step": 0} | parent.inheritance | facts,
        )
