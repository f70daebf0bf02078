"""How well features tell the site at which someone was scanned, and how far the label goes with it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.heads.feature_sets import FeatureSet
from parcelle.heads.method import mean_over_atlases
from parcelle.heads.ridge import MOST_EXACT
from parcelle.study.study import Study
from parcelle.study.target import Target

_LEAST_PEOPLE = 5
_STRONG = 0.25
_INSEPARABLE = 0.9


@dataclass(frozen=True)
class SiteLink:
    share: float
    """The share of the label's variance that lies between sites, beyond what chance gives (ω²)."""
    within_sites: float
    """The model's AUC or r inside each site in which the label varies, averaged by their people. NaN without one."""
    strong: bool
    inseparable: bool


def site_link(study: Study, board: Scoreboard) -> SiteLink | None:
    """How far the label goes with the site. None unless there are two sites."""
    sites = study.units["site"]
    known, count = sites.notna().to_numpy(), sites.nunique()
    if not 2 <= count < known.sum():
        return None
    labels = pd.DataFrame(study.target.centred(study.target.indicators(study.labels[known])))
    within = np.square(labels - labels.groupby(sites[known].to_numpy()).transform("mean")).to_numpy().sum()
    share = 1 - within / (len(labels) - count) / max(
        np.square(labels).to_numpy().sum() / (len(labels) - 1), 1e-300
    )
    metric, scores, sizes = "auc" if study.target.classes else "r", [], []
    for rows in sites.groupby(sites).indices.values():
        if len(set(study.labels[rows])) > 1:
            folds = board.among(np.isin(np.arange(len(sites)), rows)).by_fold("model", metric)
            scores += [folds.mean()] * bool(np.isfinite(folds).all())
            sizes += [len(rows)] * bool(np.isfinite(folds).all())
    score = float(np.average(scores, weights=sizes)) if scores else np.nan
    return SiteLink(max(float(share), 0), score, bool(share >= _STRONG), bool(share >= _INSEPARABLE))


def decodable_sites(study: Study) -> list[str]:
    """The sites that have enough people to learn from; none unless there are two."""
    people = pd.Series(study.related).groupby(study.units["site"]).nunique()
    sites = people.index[people >= _LEAST_PEOPLE].tolist()
    return sites if len(sites) > 1 else []


def site_accuracy(study: Study, feature_sets: Mapping[str, FeatureSet]) -> float:
    """The balanced accuracy of ridge at naming the site, with each person left out in turn.

    A large cohort is cut down, evenly over its sites, to as many people as the exact solver takes.
    """
    target = Target("site", tuple(decodable_sites(study)))
    site, parts = pd.Index(target.classes).get_indexer(study.units["site"]), []
    for features in feature_sets.values():
        rows = np.flatnonzero(site[features.units] >= 0)
        rows = np.random.default_rng(0).permutation(rows)
        turns = pd.Series(rows).groupby(site[features.units[rows]]).cumcount().to_numpy()
        rows = np.sort(rows[turns.argsort(kind="stable")[:MOST_EXACT]])
        if len(units := features.units[rows]) > 1:
            ridge = features.ridge(rows, np.ones((len(rows), 1)), study.groups[units])
            parts.append((units, ridge.fit(target.indicators(site[units])).held_out))
    right = mean_over_atlases((len(site), target.outputs), parts).argmax(axis=1) == site
    tried = np.unique(np.concatenate([units for units, _ in parts]))
    return float(pd.Series(right[tried]).groupby(site[tried]).mean().mean())
