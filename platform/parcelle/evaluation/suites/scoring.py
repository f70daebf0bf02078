"""One task of a suite: every method at every number of labels, on `finetune`'s folds."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from parcelle.core.config import validate, with_keys
from parcelle.core.errors import ParcelleError
from parcelle.evaluation.cross_validation import cross_validate, most_labels
from parcelle.evaluation.finetuning import Finetuning
from parcelle.evaluation.methods import Method, TangentRidge, pearson_ridge, table_ridges, table_title
from parcelle.evaluation.model_methods import ModelMethods
from parcelle.evaluation.outside import score_outside
from parcelle.evaluation.scoreboard import Averaged, Mean, Scoreboard
from parcelle.heads.priors import Priors
from parcelle.model import Model
from parcelle.study.folds import make_folds
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study
from parcelle.study.target import Prediction

ALL, OVERALL = "all", "overall"
"""Every label of the training fold, and the mean over a task's numbers of labels other than none."""
_DRAWS = 50

_log = logging.getLogger(__name__)


class Cell(NamedTuple):
    """A method's score or, with `against`, its paired difference from another's."""

    labels: str
    method: Method
    against: Method | None = None


Scores = dict[Cell, Mean]


def benchmark_rows(models: Iterable[str], tables: Iterable[str]) -> list[Method]:
    """Each model with its two controls, then the tables of embeddings, then the ridges."""
    rows = [row for name in models for row in (Method.of_model(name), *controls_of(name))]
    rows += [Method(table_title(name), "embeddings") for name in tables]
    return [*rows, Method.baseline("tangent"), Method.baseline("pearson")]


def controls_of(model: str) -> tuple[Method, Method]:
    """A model's network and its untrained encoder, both frozen and with local labels only."""
    return (
        Method(f"{model}, encoder alone", "local", model=model),
        Method(f"{model}, untrained", "untrained", model=model),
    )


class TaskScorer:
    """The constructor checks the study against the models, so that a mistake is refused before any work."""

    def __init__(self, name: str, study: Study, models: Mapping[str, Model], draws: int | None) -> None:
        recipe, folds = study.recipe, make_folds(study)
        if recipe.mode == "scratch":
            raise ParcelleError(
                "A benchmark compares pretrained models.", "For mode=scratch, use `finetune`."
            )
        self.name, self.most_labels = name, most_labels(study, folds)
        counts = sorted(set(recipe.report.label_counts))
        self.skipped = [count for count in counts if count > self.most_labels]
        report = {"label_counts": counts[: len(counts) - len(self.skipped)]}
        recipe = validate(Recipe, with_keys(recipe.model_dump(), {"report": report}))
        self.job = Finetuning(replace(study, recipe=recipe), models)
        # A network that trains is too slow to be fitted several times in each fold.
        self.draws = math.ceil((draws or (_DRAWS if recipe.mode == "probe" else 1)) / len(folds))
        self.metric = "auc" if study.target.classes else "r"
        self.rows = benchmark_rows(models, self.job.tables)

    def run(self) -> Scores:
        job, study, tangent = self.job, self.job.study, TangentRidge(self.job.study)
        models = [
            ModelMethods(study, each.name, each.model, tangent, True) for each in job.candidates.values()
        ]
        methods = [method for each in models for method in each.methods()]
        methods += [*table_ridges(study, job.tables), tangent.method, pearson_ridge(study)]
        tested = cross_validate(study, methods, job.folds, draws=self.draws, ranks_only=True)
        boards = {str(count): board for count, board in tested.curve.items()} | {ALL: tested.board}
        boards |= {OVERALL: Averaged(list(boards.values())), "0": self._without_labels()}
        return {cell: mean for labels, board in boards.items() for cell, mean in self._cells(labels, board)}

    def _cells(self, labels: str, board: Scoreboard) -> Iterator[tuple[Cell, Mean]]:
        rows = {row: method for row in self.rows if (method := self._scored_as(row, labels, board))}
        for row, key in rows.items():
            yield Cell(labels, row), board.mean(key)
        for first, second in permutations(rows, 2):
            yield Cell(labels, first, second), board.mean(rows[first], rows[second])

    def _scored_as(self, row: Method, labels: str, board: Scoreboard) -> Method | None:
        """The method on the board that fills a row, if there is one."""
        if row.model is None:
            return row if row in board.predictions else None
        own = {method.role: method for method in board.methods if method.model == row.model}
        if row.role == "local" and labels != "0" and self.job.study.recipe.mode == "probe":
            # With no head to leave out, the network itself has local labels alone.
            return own.get("local") or own.get("network") or own["model"]
        return own.get(row.role)

    def _without_labels(self) -> Scoreboard:
        """The frozen heads for this label, on the same test folds."""
        study, folds = self.job.study, [replace(each, train=each.train[:0]) for each in self.job.folds]
        predictions = {
            key: [Prediction(said.scores[fold.test], said.prior) for fold in folds]
            for key, each in self.job.candidates.items()
            if (said := _frozen(each.name, each.model, study))
        }
        return Scoreboard(study.target, study.labels, study.groups, folds, predictions, ranks_only=True)


def _frozen(name: str, model: Model, study: Study) -> Prediction | None:
    """None unless the model has a head for the study's label that can score everyone."""
    backbone = model.backbone.covering(study.scans.atlases)
    priors = Priors.of(backbone, model.heads.values(), study)
    if not priors or not (head := priors.matching):
        return None
    readable = [atlas for atlas in study.scans.atlases if head.on(atlas, backbone)]
    scans = study.scans[study.scans.scans["atlas"].isin(readable)]
    if scans.scans["_unit"].nunique() < len(study.units):
        return None
    try:
        board, _ = score_outside(name, backbone, head, replace(study, scans=scans), ranks_only=True)
    except ParcelleError as error:  # It needs confounds that these scans lack.
        _log.warning("A head has no score without labels. %s", error)
        return None
    scores = board.predictions["model"][0].scores
    return Prediction(priors.ordered(scores), study.target.prior(study.labels))
