"""Heads that a pretrained model carries: each is fitted on every cohort and atlas that has its label.

Embeddings and labels are both centred within each site and atlas, so neither can become a shortcut to the label.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import Selection
from parcelle.corpus.where import matches
from parcelle.heads.building import build_head, largest_cohorts
from parcelle.heads.calibration import Validity, calibrate
from parcelle.heads.head import Evidence, Head
from parcelle.heads.linear_score import EMBEDDING, LinearScore
from parcelle.heads.method import Fit
from parcelle.heads.ridge import IterativeRidge
from parcelle.models.backbone import Backbone
from parcelle.study.labels import read_labels
from parcelle.study.phenotypes import Phenotypes
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study, build_study
from parcelle.training.engines import on_device

_FEWEST_PEOPLE = 10

Judge = Callable[[Study, np.ndarray], Evidence]
"""Tests held-out scores against their labels."""

logger = logging.getLogger(__name__)


def labelled_study(name: str, recipe: Recipe, scans: Selection) -> Study:
    """The scans that can teach a recipe's head: those of the sites in which its label varies."""
    recipe = recipe.model_copy(update={"label": recipe.label.model_copy(update={"others": "leave_out"})})
    if recipe.data.where:
        scans = scans[matches(scans.scans, recipe.data.where)]
    reasons = {str(cohort): _unusable(rows, recipe) for cohort, rows in scans.scans.groupby("cohort")}
    scans = scans[scans.scans["cohort"].map(reasons).isna()]
    if len(scans):
        study = build_study(scans, recipe)
        table = study.scans.scans
        varied = (
            pd.Series(study.labels[table["_unit"]], table.index).groupby(_strata(study)).transform("nunique")
            > 1
        )
        if table["person"][varied].nunique() >= _FEWEST_PEOPLE:
            for cohort, reason in reasons.items():
                if reason:
                    logger.info("Head %s takes nothing from %s: %s", name, cohort, reason)
            return replace(study, scans=study.scans[varied])
    detail = "".join(f"\n{cohort}: {reason}" for cohort, reason in reasons.items() if reason)
    raise ParcelleError(
        f"targets: a head for {name} needs {_FEWEST_PEOPLE} or more people at sites in which its label "
        "varies.",
        f"Add a cohort that has it, or leave {name} out.{detail}",
    )


def _unusable(scans: pd.DataFrame, recipe: Recipe) -> str | None:
    """Why a cohort cannot teach the recipe's label, if it cannot."""
    try:
        _, labels, _ = read_labels(Phenotypes(scans, recipe), recipe.label)
    except ParcelleError as error:
        return error.problem
    return None if labels.nunique() > 1 else "it lacks the recipe's classes, or has one value only."


def _strata(study: Study) -> np.ndarray:
    """A number for each scan's cohort, site and atlas."""
    table = study.scans.scans
    sites = study.units["site"].astype("string").fillna("").to_numpy()[table["_unit"]]
    return table.assign(_site=sites).groupby(["cohort", "_site", "atlas"]).ngroup().to_numpy()


def fit_heads(
    backbone: Backbone, scans: Selection, studies: Mapping[str, Study], judge: Judge
) -> dict[str, Head]:
    """A head for each study, whose scans are among `scans`. Each scan is embedded once."""
    wanted = scans.scans.index.isin([row for study in studies.values() for row in study.scans.scans.index])
    embedded = {
        row: embedding
        for block, embeddings in on_device(backbone).embed_blocks(scans[wanted])
        for row, embedding in zip(block.scans.index, embeddings.astype(np.float16), strict=True)
    }
    return {name: _pooled_head(backbone, study, embedded, judge) for name, study in studies.items()}


def _pooled_head(backbone: Backbone, study: Study, embedded: Mapping[int, np.ndarray], judge: Judge) -> Head:
    target, table, strata = study.target, study.scans.scans, _strata(study)
    labels, groups = study.labels[table["_unit"]], study.groups[table["_unit"]]
    # Atlases on the anchors share one rule, and each other atlas has its own.
    spaces = table["atlas"].mask(table["atlas"].isin(backbone.placed), "").to_numpy()
    ridges, held_out = {}, np.zeros((len(table), target.outputs))
    wanted = _within(target.indicators(labels), strata)
    for space in set(spaces):
        rows = spaces == space
        vectors = _within(np.array([embedded[row] for row in table.index[rows]], np.float32), strata[rows])
        units = table["_unit"][rows]
        # A unit counts once, on all its atlases.
        parts = 1 / units.map(units.value_counts()).to_numpy()
        ridge = IterativeRidge(vectors, np.arange(len(units)), np.ones((len(units), 1)), groups[rows], parts)
        solution = ridge.fit(wanted[rows], choose=False)
        assert solution.weights is not None
        ridges[space], held_out[rows] = LinearScore({EMBEDDING: solution.weights}), solution.held_out
    within_sites = labels if target.classes else wanted[:, 0]
    calibration = calibrate(target, within_sites, held_out)
    validity = Validity.of(target, within_sites, calibration(held_out))

    rules, misses = {}, pd.DataFrame(validity.expected(target, labels, 0), table.index)
    for name, own in table.groupby("atlas"):
        rule = calibration(ridges[spaces[table.index.get_loc(own.index[0])]])
        misses.loc[own.index] -= np.array([rule(embedding=embedded[row]) for row in own.index])
        # A site that the head does not know gets the offset of the cohort with the most scans.
        offset = misses.loc[own.index[own["cohort"] == largest_cohorts(own)[0]]].mean().to_numpy()
        misses.loc[own.index] -= offset
        rules[str(name)] = rule + offset
    by_unit = pd.DataFrame(calibration(held_out)).groupby(table["_unit"].to_numpy()).mean()
    scores = by_unit.reindex(study.units.index).to_numpy()
    head = build_head(study, Fit(scores, scores, rules, backbone=backbone), validity=validity, misses=misses)
    return replace(head, evidence=judge(study, scores))


def _within(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """[n, ·] less each stratum's mean, in place."""
    for rows in pd.Series(strata).groupby(strata).indices.values():
        values[rows] -= values[rows].mean(axis=0)
    return values
