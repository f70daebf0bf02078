"""How a sweep scores its trials: one recipe, and the same folds for all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcelle.bundle import Bundle
from parcelle.errors import ParcelleError
from parcelle.evaluation.contest import Contest
from parcelle.evaluation.cross_validation import cross_validate
from parcelle.evaluation.folds import Fold, make_folds, subsample
from parcelle.evaluation.metrics import METRICS, main_metric
from parcelle.evaluation.probe import Probe
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.evaluation.study import Study
from parcelle.evaluation.target import Prediction

Predictions = Sequence[Prediction]
"""One for each fold."""


@dataclass(frozen=True)
class Examiner:
    study: Study
    folds: list[Fold]

    @property
    def metric(self) -> str:
        return main_metric(self.study.target)

    @property
    def sign(self) -> int:
        """-1 where lower is better."""
        return METRICS[self.metric].sign

    def split(self, test_share: float) -> tuple["Examiner", "Examiner"]:
        """One that knows nothing of a share of the people, and one that trains on the rest and tests on them."""
        study, everyone = self.study, np.arange(len(self.study.units))
        test = subsample(
            study, everyone, study.labels, test_share, np.random.default_rng(study.recipe.seed), least=2
        )
        kept = np.setdiff1d(everyone, test)
        scans, units = study.scans_of(kept), study.units.iloc[kept].reset_index(drop=True)
        without = replace(
            study,
            scans=replace(scans, scans=scans.scans.assign(_unit=kept.searchsorted(scans.scans["_unit"]))),
            units=units.assign(group=units["group"].factorize()[0]),
            confounds=study.confounds.iloc[kept].reset_index(drop=True),
        )
        return Examiner(without, make_folds(without)), Examiner(study, [Fold(0, "test", kept, test)])

    def atlases_for(self, known: Collection[str]) -> tuple[str, ...]:
        """The atlases on which a model is scored: those that it knows, or all if it knows none."""
        scans = self.study.scans.scans
        chosen = tuple(atlas for atlas in self.study.scans.atlases if atlas in known) or tuple(
            self.study.scans.atlases
        )
        if scans["_unit"][scans["atlas"].isin(chosen)].nunique() < len(self.study.units):
            raise ParcelleError(
                f"Some labelled people have no scan on {', '.join(chosen)}, so the trials cannot be scored on the "
                "same folds. Keep those who have, with recipe.data.atlases or recipe.data.where."
            )
        return chosen

    def predict(self, bundle: Bundle) -> Predictions:
        contest = Contest(self._on(self.atlases_for(bundle.atlases)), [bundle], baselines=False)
        return cross_validate(contest, self.folds).board.predictions["model"]

    def predict_by_tangent(self, atlases: Sequence[str]) -> Predictions:
        study = self._on(atlases)
        contest, said = Contest(study, [], baselines=False), []
        for fold in self.folds:
            fit = Probe(study, contest.tangent(fold.train)[0]).fit(fold.train, study.labels)
            said.append(Prediction(fit.scores[fold.test], study.target.prior(study.labels[fold.train])))
        return said

    def score(self, predictions: Predictions) -> float:
        return float(np.nanmean(self.board({"model": [predictions]}).by_fold("model")))

    def board(self, methods: Mapping[str, Sequence[Predictions]]) -> Scoreboard:
        """Each method's predictions under each seed. Seeds count as repeats, so intervals include their spread."""
        seeds, repeats = len(next(iter(methods.values()))), self.folds[-1].repeat + 1
        folds = [
            replace(fold, repeat=seed * repeats + fold.repeat) for seed in range(seeds) for fold in self.folds
        ]
        said = {name: [each for by_fold in by_seed for each in by_fold] for name, by_seed in methods.items()}
        return Scoreboard(self.study.target, self.study.labels, self.study.groups, folds, said)

    def _on(self, atlases: Sequence[str]) -> Study:
        scans = self.study.scans
        recipe = self.study.recipe
        plain = recipe.model_copy(update={"report": type(recipe.report)()})  # No permutations or curves.
        return replace(self.study, recipe=plain, scans=scans[scans.scans["atlas"].isin(atlases)])
