"""Build the head that a model saves, from a fit on all of a study's people."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import NO_GLOBAL_SIGNAL
from parcelle.corpus.columns import matrix_kinds
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.heads.calibration import Calibration, Mix, Validity
from parcelle.heads.damage import length_drift
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.linear_score import mean_score
from parcelle.heads.method import Fit
from parcelle.heads.scoring import Scorer
from parcelle.heads.sites import FEWEST_PEOPLE, describe_sites, grouped_by_site
from parcelle.study.study import Study

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

_MOST_COHORTS = 8
_SCANS_FOR_DRIFT = (8, 32)
"""A head's drift with length is measured on an eighth of its scans, within these bounds."""


def build_head(
    study: Study,
    fit: Fit | None,
    tangent: Fit | None = None,
    validity: Validity | None = None,
    misses: pd.DataFrame | None = None,
) -> Head:
    """The head that gives new scans the scores of `fit`, or of `tangent` for a linear model.

    Args:
        study: The people whom the fits were trained on.
        fit: The model's fit, with a rule on embeddings for each atlas.
        tangent: The tangent ridge that the model mixes in. It is stored even if unused, as a baseline.
        validity: By default, that of the fit's held-out scores.
        misses: For a fit within sites, how far each scan's scores fall short of those expected for its label.
            Each site's scores are shifted by their mean.
    """
    whole, backbone = fit or tangent, fit.backbone if fit else None
    assert whole is not None
    target, scans, atlases = study.target, grouped_by_site(study.scans, study.recipe), {}
    mix = (fit.mix or Mix.network_alone(target.outputs)) if fit else Mix.linear_alone(target.outputs)
    for name, atlas in scans.atlases.items():
        theirs, linear, reference = scans.on(name), None, None
        if tangent:
            space = tangent.references[name]
            atlas, linear, reference = replace(space.atlas, name=name), tangent.rules[name], space.mean
        own = AtlasHead(
            atlas, _cohort_means(theirs, atlas), fit.rules[name] if fit else None, mix, linear, reference
        )
        own = _with_sites(own, study, theirs, misses)
        atlases[name] = replace(own, length_drift=_measure_drift(backbone, own, study, theirs))
    placed = [fit.rules[name] for name in atlases if name in backbone.placed] if fit and backbone else []
    known, fewest = np.isfinite(whole.scores[:, 0]), scans.scans["volumes"].min()
    return Head(
        study.recipe.portable(),
        target,
        target.prior(study.labels[scans.scans["_unit"].unique()]),
        whole.design,
        atlases,
        mean_score(placed) if placed else None,
        validity or Validity.of(target, study.labels[known], whole.scores[known]),
        people_by_cohort(scans.scans),
        None if np.isnan(fewest) else float(fewest),
        _describe_training(study, list(atlases.values())),
        matrix_kind=matrix_kinds(study.scans.scans).iloc[0],
    )


def people_by_cohort(scans: pd.DataFrame) -> dict[str, int]:
    return {str(name): int(count) for name, count in scans.groupby("cohort")["person"].nunique().items()}


def largest_cohorts(scans: pd.DataFrame) -> pd.Index:
    """The cohorts, from the one with the most scans."""
    return scans.groupby("cohort").size().sort_values(ascending=False, kind="stable").index


def _cohort_means(scans: Selection, atlas: Atlas) -> np.ndarray:
    cohorts = largest_cohorts(scans.scans)[:_MOST_COHORTS]
    return np.stack([mean_connectome(scans[scans.scans["cohort"] == each], atlas) for each in cohorts])


def _with_sites(own: AtlasHead, study: Study, scans: Selection, misses: pd.DataFrame | None) -> AtlasHead:
    table, target = scans.scans, study.target
    labels = target.indicators(study.labels[table["_unit"]])[:, bool(target.classes) :]
    sites, effects = describe_sites(scans, own.atlas, target.outputs, labels)
    if misses is None:
        return replace(own, sites=tuple(sites.values()), label_effects=effects)
    for batch, site in sites.items():
        # A site of very few people says too little of its offset, and takes that of its cohort.
        rows = table["_batch"] == batch if site.mean else table["cohort"] == site.cohort
        sites[batch] = replace(
            site, calibration=Calibration(np.ones(1), misses.loc[table.index[rows]].mean().to_numpy())
        )
    return replace(own, sites=tuple(sites.values()), label_effects=effects)


def _measure_drift(
    backbone: "Backbone | None", own: AtlasHead, study: Study, scans: Selection
) -> np.ndarray | None:
    """On a sample that is spread evenly over the labels."""
    table = scans.scans[scans.scans["volumes"].notna()]
    if table.empty:
        return None
    order = np.argsort(study.labels[table["_unit"]], kind="stable")
    count = min(int(np.clip(len(table) // 8, *_SCANS_FOR_DRIFT)), len(table))
    sample = table.index[order[(2 * np.arange(count) + 1) * len(table) // (2 * count)]]
    return length_drift(scans[scans.scans.index.isin(sample)].read(series=True), Scorer(backbone, scans, own))


def _describe_training(study: Study, atlases: list[AtlasHead]) -> dict[str, Any]:
    table, target = study.scans.scans, study.target
    units = study.units.iloc[table["_unit"].unique()]
    counts = units.groupby("label")["person"].nunique()
    ages = study.ages.groupby(table["person"]).mean().dropna()
    signals = {site.mean.mean_r < NO_GLOBAL_SIGNAL for own in atlases for site in own.sites if site.mean}
    recorded = table.reindex(columns=["denoise", "censoring"]).stack().dropna().unique()
    return {
        "class_counts": {name: int(counts.get(at, 0)) for at, name in enumerate(target.classes)} or None,
        "age": {"mean": float(ages.mean()), "sd": float(ages.std())} if len(ages) >= FEWEST_PEOPLE else None,
        "tasks": sorted(study.tasks.unique()),
        "denoising": [
            *(f"global signal {'removed' if each else 'kept'}" for each in sorted(signals)),
            *recorded,
        ],
    }
