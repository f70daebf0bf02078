"""How a sweep scores its trials: one recipe, and the same folds for all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from parcelle.core.config import validate
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.evaluation.candidates import check_overlap
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.methods import Method, TangentRidge, pearson_ridge, ridge_on
from parcelle.evaluation.metrics import METRICS, main_metric
from parcelle.evaluation.model_methods import ModelMethods
from parcelle.evaluation.scoreboard import Comparison, Scoreboard
from parcelle.heads.feature_sets import FeatureSet
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.study.folds import Fold, make_folds, subsample
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study
from parcelle.study.target import Prediction
from parcelle.sweeps.reconstruction import reduced_features

Predictions = Sequence[Prediction]
"""One for each fold."""

_TRIAL, _RIVAL = Method("trial", "model"), Method("rival", "model")


@dataclass(frozen=True)
class TrialScorer:
    study: Study
    folds: list[Fold]
    tables: Mapping[str, FeatureSet] = field(default_factory=dict)
    """The recipe's tables of embeddings, by the `method` that scores each."""

    baseline = "tangent ridge"

    @property
    def scans(self) -> Selection:
        return self.study.scans

    @property
    def people(self) -> int:
        return self.study.people

    @property
    def facts(self) -> dict[str, object]:
        return {"Folds": len(self.folds)}

    def for_pretraining(self, scans: Selection) -> Selection:
        """All of them, since pretraining sees no label."""
        return scans

    def check_parent(self, parent: Model, name: str) -> None:
        check_overlap(parent, name, self.study.scans, self.study.target)

    @property
    def metric(self) -> str:
        return main_metric(self.study.target)

    @property
    def other_metrics(self) -> list[str]:
        """The metrics that the papers' tables show beside the main one."""
        usual = ("auc", "accuracy", "f1") if self.study.target.classes else ("r",)
        return [each for each in usual if each != self.metric]

    @property
    def sign(self) -> int:
        """-1 where lower is better."""
        return METRICS[self.metric].sign

    def split(self, test_share: float) -> tuple["TrialScorer", "TrialScorer"]:
        """Set test people aside: a scorer that cross-validates on the rest, and one that tests on them once."""
        study, everyone = self.study, np.arange(len(self.study.units))
        test = subsample(
            study, everyone, study.labels, test_share, np.random.default_rng(study.recipe.seed), least=2
        )
        kept = np.setdiff1d(everyone, test)
        without = study.subset(kept)
        return TrialScorer(without, make_folds(without)), TrialScorer(study, [Fold(0, "test", kept, test)])

    def atlases_for(self, known: Collection[str]) -> tuple[str, ...]:
        """The atlases on which a model is scored: those that it knows, or all if it knows none."""
        scans = self.study.scans.scans
        chosen = tuple(atlas for atlas in self.study.scans.atlases if atlas in known) or tuple(
            self.study.scans.atlases
        )
        if scans["_unit"][scans["atlas"].isin(chosen)].nunique() < len(self.study.units):
            raise ParcelleError(
                f"Some labelled people have no scan on {', '.join(chosen)}, so the trials cannot be scored "
                "on the same folds.",
                "Keep those who have, with recipe.data.atlases or recipe.data.where.",
            )
        return chosen

    def predict(
        self, backbone: Backbone, method: str | None = None, training: Selection | None = None
    ) -> Predictions:
        """Cross-validate a grid's `method`, or else the recipe's mode. UMAP is fitted on the `training` scans."""
        atlases, method = self.atlases_for(backbone.atlases), method or self.study.recipe.mode
        study = self._on(atlases, **{"mode": method} if method in ("probe", "full", "scratch") else {})
        match method:
            case "probe" | "full" | "scratch":
                start = Model(Backbone.blank(backbone.config) if method == "scratch" else backbone)
                (chosen,) = ModelMethods(study, method, start, TangentRidge(study), controls=False).methods()
            case "tangent":
                chosen = TangentRidge(study).method
            case "pearson":
                chosen = pearson_ridge(study)
            case "pca" | "umap":
                assert training is not None
                reduced = {
                    atlas: reduced_features(method, backbone, training, study.scans.on(atlas))
                    for atlas in atlases
                }
                chosen = ridge_on(study, method, "embeddings", reduced)
            case _:
                chosen = ridge_on(study, method, "embeddings", {method: self.tables[method]})
        return cross_validate(study, [chosen], self.folds).board.predictions[chosen]

    def predict_by_baseline(self, atlases: Sequence[str]) -> Predictions:
        study = self._on(atlases)
        return cross_validate(study, [TangentRidge(study).method], self.folds).board.predictions["tangent"]

    def score(self, predictions: Predictions, metric: str | None = None) -> float:
        return float(np.nanmean(self._board({_TRIAL: [predictions]}).by_fold(_TRIAL, metric)))

    def compare(self, trial: Sequence[Predictions], rival: Sequence[Predictions]) -> Comparison:
        """The paired difference of two methods, from their predictions under each of the same seeds."""
        return self._board({_TRIAL: trial, _RIVAL: rival}).compare(_TRIAL, _RIVAL)

    def _board(self, methods: Mapping[Method, Sequence[Predictions]]) -> Scoreboard:
        """Seeds count as repeats of the folds, so that intervals include their spread."""
        seeds, repeats = len(methods[_TRIAL]), self.folds[-1].repeat + 1
        folds = [
            replace(fold, repeat=seed * repeats + fold.repeat) for seed in range(seeds) for fold in self.folds
        ]
        said = {name: [each for by_fold in by_seed for each in by_fold] for name, by_seed in methods.items()}
        return Scoreboard(self.study.target, self.study.labels, self.study.groups, folds, said)

    def _on(self, atlases: Sequence[str], **changes: str) -> Study:
        """The study on some atlases. Networks are scored alone: added to tangent ridge, weak ones would score alike."""
        scans, recipe = self.study.scans, self.study.recipe
        plain = validate(Recipe, recipe.model_dump(exclude={"report"}) | {"linear_start": False} | changes)
        return replace(self.study, recipe=plain, scans=scans[scans.scans["atlas"].isin(atlases)])
