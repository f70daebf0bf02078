"""How a sweep scores restorers: by their error at sites that no trial is trained on. It needs no labels."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from parcelle.connectome.correlation import MeanConnectome, present_pairs
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.evaluation.scoreboard import Comparison, Mean
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.restorer.inputs import site_numbers
from parcelle.models.restorer.shrinkage import FEWEST_VOLUMES
from parcelle.people.groups import groups
from parcelle.restoration import scoring
from parcelle.restoration.estimates import restore_site
from parcelle.study.target import Prediction
from parcelle.sweeps.scoring import Predictions

TASKS = ("fill_error", "shrink_error")
_HELD_OUT = 0.2
_FEWEST_AT_SITE, _MOST_AT_SITE = 8, 60


@dataclass(frozen=True)
class RestorationScorer:
    """A score is a squared error over that of the task's linear reference at the same site, so below 1 is better.

    Its predictions are those ratios: one [scans, tasks] array, with NaN where a scan takes no part in a task.
    """

    scans: Selection
    """With `_site`, and `_group` for who is one person or a relative."""
    excluded: frozenset[str]
    """The people who are kept out of pretraining: all at those sites, with their duplicates and relatives."""

    metric, other_metrics, sign = "restoration_error", TASKS, -1
    baseline, study = "the linear references", None

    @classmethod
    def of(cls, pretraining: Selection, held_out: Selection | None) -> "RestorationScorer":
        """Without `held_out` scans, a fifth of the sites are set aside, or of the people if there is one site."""
        scans = held_out or pretraining
        scans.require_measured("score restoration on")
        scans = scans.assign(_site=site_numbers(scans.scans), _group=np.asarray(groups(scans)))
        if not held_out:
            scans = _some_of(scans, "_site" if scans.scans["_site"].nunique() > 1 else "_group", _HELD_OUT)
        everyone = pretraining if not held_out else _together(pretraining, held_out)
        numbers = pd.Series(np.asarray(groups(everyone)), everyone.scans["person"].to_numpy())
        excluded = numbers.index[numbers.isin(numbers[numbers.index.isin(scans.scans["person"])])]
        if pretraining.scans["person"].isin(excluded).all():
            raise ParcelleError(
                "Restoration is scored on people whom no trial has seen, and that leaves nobody to pretrain on.",
                "Give other scans as --eval-data, or leave that out.",
            )
        # One scan of each person, so that nobody is their own peer.
        table = (
            scans.scans.drop_duplicates(["_group", "atlas"]).groupby(["_site", "atlas"]).head(_MOST_AT_SITE)
        )
        table = table[table.groupby(["_site", "atlas"])["scan"].transform("size") >= _FEWEST_AT_SITE]
        if table.empty:
            raise ParcelleError(
                f"Restoration is scored at held-out sites of {_FEWEST_AT_SITE} people or more, and there is none.",
                "Give such a corpus as --eval-data.",
            )
        return cls(replace(scans, scans=table), frozenset(excluded))

    @property
    def people(self) -> int:
        return self.scans.scans["_group"].nunique()

    @property
    def facts(self) -> dict[str, object]:
        return {"Held-out people": self.people, "Held-out sites": self.scans.scans["_site"].nunique()}

    @property
    def tables(self) -> dict[str, object]:
        return {}

    def for_pretraining(self, scans: Selection) -> Selection:
        return scans[~scans.scans["person"].isin(self.excluded)]

    def check_parent(self, parent: Model, name: str) -> None:
        if seen := parent.recognition(self.scans).scanned()[0]:
            raise ParcelleError(
                f"{name} was pretrained on {len(seen):,} of the people who would score it.",
                "Give other scans as --eval-data.",
            )

    def split(self, test_share: float) -> tuple["RestorationScorer", "RestorationScorer"]:
        """One scorer to choose by, and one on other people, to test on once."""
        table = self.scans.scans
        key = "_site" if table["_site"].nunique() > 1 else "_group"
        test = table["_group"].isin(
            _some_of(self.scans, key, test_share if key == "_site" else 0.5).scans["_group"]
        )
        return replace(self, scans=self.scans[~test]), replace(self, scans=self.scans[test])

    def atlases_for(self, known: Collection[str]) -> tuple[str, ...]:
        """A restorer reads every atlas."""
        return tuple(self.scans.atlases)

    def predict(
        self, backbone: Backbone, method: str | None = None, training: Selection | None = None
    ) -> Predictions:
        return self._ratios(
            lambda holed, local, _: scoring.joined(scoring.fill_each(backbone, holed, local)).scans.triangles,
            lambda first, _: restore_site(backbone, first, shrink=True).scans.triangles,
        )

    def predict_by_baseline(self, atlases: Sequence[str]) -> Predictions:
        return self._ratios(lambda _, __, reference: reference, lambda _, reference: reference)

    def score(self, predictions: Predictions, metric: str | None = None) -> float:
        return float(self._by_person(predictions, metric).mean())

    def compare(self, trial: Sequence[Predictions], rival: Sequence[Predictions]) -> Comparison:
        """Paired by person and by seed. The interval includes the spread of both."""
        gaps = np.array([self._by_person(a) - self._by_person(b) for a, b in zip(trial, rival, strict=True)])
        seeds, people = gaps.shape
        by_people = gaps.mean(axis=0).var(ddof=1) / people
        by_seeds = gaps.mean(axis=1).var(ddof=1) / seeds if seeds > 1 else 0.0
        spread = by_people**2 / (people - 1) + by_seeds**2 / max(seeds - 1, 1)
        freedom = (by_people + by_seeds) ** 2 / spread if spread else people - 1  # Welch and Satterthwaite.
        return Mean(float(gaps.mean()), math.sqrt(by_people + by_seeds), int(freedom)).comparison(self.metric)

    def _by_person(self, predictions: Predictions, metric: str | None = None) -> pd.Series:
        ratios = (
            pd.DataFrame(predictions[0].scores, columns=TASKS)
            .groupby(self.scans.scans["_group"].to_numpy())
            .mean()
        )
        return (ratios[metric] if metric in TASKS else ratios.mean(axis=1)).dropna()

    def _ratios(self, fill: Callable[..., np.ndarray], shrink: Callable[..., np.ndarray]) -> Predictions:
        ratios = np.full((len(self.scans), len(TASKS)), np.nan)
        for rows, site in self._sites():
            local = min(scoring.LOCAL_SCANS, len(site) // 2)
            peers, whole = site.take(np.arange(local)), site.take(np.arange(local, len(site)))
            mean = MeanConnectome(site.atlas.regions).add(peers.triangles, peers.present).matrix()
            holed = scoring.hide_regions(whole, mean)
            reference = scoring.best_regression(whole, holed, mean)
            found = fill(holed, peers, reference), reference
            ratios[rows[local:], 0] = _relative(
                *found, whole.triangles, scoring.hidden_connections(whole, holed)
            )
            long = np.flatnonzero(
                [each is not None and len(each) >= 2 * (FEWEST_VOLUMES + scoring.GAP) for each in site.series]
            )
            if len(long) >= _FEWEST_AT_SITE // 2:
                first, second = scoring.halves(site.take(long))
                scored = present_pairs(first.present & second.present)
                reference = scoring.shrink_to_answers(scoring.three_views(first), second.triangles, scored)
                ratios[rows[long], 1] = _relative(
                    shrink(first, reference), reference, second.triangles, scored
                )
        return [Prediction(ratios, np.zeros(0))]

    def _sites(self) -> Iterator[tuple[np.ndarray, Connectomes]]:
        for rows in self.scans.scans.groupby(["_site", "atlas"]).indices.values():
            if len(rows) >= _FEWEST_AT_SITE // 2:
                yield rows, replace(self.scans, scans=self.scans.scans.iloc[rows]).read(series=True)


def _relative(
    estimates: np.ndarray, reference: np.ndarray, answers: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    return (
        scoring.squared_errors(estimates, answers, scored)
        / scoring.squared_errors(reference, answers, scored).mean()
    )


def _some_of(scans: Selection, key: str, share: float) -> Selection:
    """The scans of that share of the sites or groups, spread evenly over them."""
    values = scans.scans[key].unique()
    count = math.ceil(share * len(values))
    return scans[scans.scans[key].isin(values[((np.arange(count) + 0.5) * len(values) / count).astype(int)])]


def _together(first: Selection, second: Selection) -> Selection:
    table = second.scans.assign(_source=second.scans["_source"] + len(first.sources))
    return replace(
        first,
        sources=first.sources + second.sources,
        scans=pd.concat([first.scans, table], ignore_index=True),
    )
