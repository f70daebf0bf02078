"""Build the head that a model saves, from a fit on all of a study's people."""

from dataclasses import replace

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.heads.calibration import Mix, Validity
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.linear_score import mean_score
from parcelle.heads.method import Fit
from parcelle.study.study import Study

_MOST_COHORTS = 8


def build_head(
    study: Study,
    fit: Fit,
    tangent: Fit | None = None,
    validity: Validity | None = None,
    most_cohorts: int = _MOST_COHORTS,
) -> Head:
    """The head that gives new scans the scores of `fit`.

    Args:
        study: The people whom the fits were trained on.
        fit: The model's fit, with a rule on embeddings for each atlas.
        tangent: The tangent ridge that the model mixes in. It is stored even if unused, as a baseline.
        validity: By default, that of the fit's held-out scores.
        most_cohorts: For how many of each atlas's largest cohorts the scores are calibrated.
    """
    assert fit.backbone is not None
    target, table, atlases = study.target, study.scans.scans, {}
    mix = fit.mix or Mix.network_alone(target.outputs)
    for name, atlas in study.scans.atlases.items():
        linear, reference = None, None
        if tangent:
            space = tangent.references[name]
            atlas, linear, reference = replace(space.atlas, name=name), tangent.rules[name], space.mean
        means = _cohort_means(study.scans.on(name), atlas, most_cohorts)
        atlases[name] = AtlasHead(atlas, means, fit.rules[name], mix, linear, reference)
    placed = [fit.rules[name] for name in atlases if name in fit.backbone.placed]
    known, fewest = np.isfinite(fit.scores[:, 0]), table["volumes"].min()
    return Head(
        study.recipe.portable(),
        target,
        target.prior(study.labels[table["_unit"].unique()]),
        fit.design,
        atlases,
        mean_score(placed) if placed else None,
        validity or Validity.of(target, study.labels[known], fit.scores[known]),
        people_by_cohort(table),
        None if np.isnan(fewest) else float(fewest),
    )


def people_by_cohort(scans: pd.DataFrame) -> dict[str, int]:
    return {str(name): int(count) for name, count in scans.groupby("cohort")["person"].nunique().items()}


def largest_cohorts(scans: pd.DataFrame) -> pd.Index:
    """The cohorts, from the one with the most scans."""
    return scans.groupby("cohort").size().sort_values(ascending=False, kind="stable").index


def _cohort_means(scans: Selection, atlas: Atlas, most: int) -> np.ndarray:
    cohorts = largest_cohorts(scans.scans)[:most]
    return np.stack([mean_connectome(scans[scans.scans["cohort"] == each], atlas) for each in cohorts])
