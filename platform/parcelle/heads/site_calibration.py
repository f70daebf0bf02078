"""Teach a head a new site, on any atlas. Its scores there are shifted and scaled, and other sites' do not change."""

import logging
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.wording import examples
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.corpus.where import matches
from parcelle.heads.building import people_by_cohort
from parcelle.heads.calibration import Calibration, relative
from parcelle.heads.head import AtlasHead, Head
from parcelle.heads.scoring import Scorer, can_fill, with_design
from parcelle.heads.sites import FEWEST_PEOPLE, Site, describe_sites, grouped_by_site
from parcelle.study.labels import read_labels
from parcelle.study.phenotypes import Phenotypes, plain_value
from parcelle.study.recipe import Recipe

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

_PRIOR_PEOPLE = 3
"""A site's spread of scores is drawn towards that of the training cohort, as if by this many more people."""
_CONTROLS = ("control", "controls", "healthy", "hc", "cn", "td")
_PATIENTS = ("patient", "patients", "case")

_log = logging.getLogger(__name__)


def known_labels(head: Head, scans: Selection, recipe: Recipe, controls: str | None) -> pd.Series:
    """The label of each scan that has one. With a filter of `controls`, only those who pass it count."""
    table, classes = scans.scans, [plain_value(name) for name in head.target.classes]
    if controls and (table := table[matches(table, controls, "--controls")]).empty:
        raise ParcelleError(
            f"No scan passes --controls {controls!r}.", "See `parcelle inspect` for the values."
        )
    if not (controls and classes):
        return (
            read_labels(Phenotypes(table, recipe), recipe.label)[1].dropna().astype(int if classes else float)
        )
    named = [at for at, name in enumerate(classes) if name in _CONTROLS]
    if not named and not head.target.binary:
        raise ParcelleError(
            f"No class of {', '.join(head.target.classes)} stands for controls.",
            "Leave --controls out, to calibrate on all labelled people.",
        )
    control = named[0] if named else 0
    _refuse_patients(table, recipe, classes, control)
    return pd.Series(control, table.index)


def _refuse_patients(table: pd.DataFrame, recipe: Recipe, classes: list[str], control: int) -> None:
    """Controls need no label, and may have one that the recipe does not know, such as HC."""
    phenotypes, column = Phenotypes(table, recipe), recipe.label.column
    labels = phenotypes.text("label.column", (column,) if isinstance(column, str) else column).dropna()
    others = {*classes, *_PATIENTS, *phenotypes.meanings("label.column")} - {classes[control], *_CONTROLS}
    if len(wrong := labels[labels.map(plain_value).isin(others)]):
        subjects = table["subject"][wrong.index].unique()
        raise ParcelleError(
            f"--controls lets in {len(subjects):,} labelled as {examples(wrong.unique())} ({examples(subjects)}), "
            f"who would be taken for {classes[control]}.",
            "Add the label to the filter, or leave --controls out, to calibrate on all labelled people.",
        )


def at_large_enough_sites(scans: Selection, recipe: Recipe) -> Selection:
    """The scans of the sites that have enough people to calibrate on, on each atlas."""
    table = grouped_by_site(scans, recipe).scans
    people = table.groupby(["atlas", "_batch"])["person"].transform("nunique")
    few = table.assign(_people=people)[people < FEWEST_PEOPLE].drop_duplicates(["atlas", "_batch"])
    rows = few[["_site_name", "cohort", "_people", "atlas"]].itertuples(index=False)
    listed = examples([f"{site or cohort} has {count} on {atlas}" for site, cohort, count, atlas in rows])
    problem = (
        f"Calibrating a site needs {FEWEST_PEOPLE} or more people with a label and a usable scan whom the head has "
        f"not seen, and {listed}."
    )
    if (people < FEWEST_PEOPLE).all():
        raise ParcelleError(problem, "Add people.")
    if len(few):
        _log.warning("%s The other sites are calibrated.", problem)
    return scans[people >= FEWEST_PEOPLE]


def calibrated(
    backbone: "Backbone | None", head: Head, scans: Selection, labels: pd.Series, recipe: Recipe
) -> Head:
    """The head, made to give each class at each of these sites the scores that it had in training."""
    scans, atlases = grouped_by_site(with_design(head, scans, recipe), recipe), dict(head.atlases)
    for name in scans.atlases:
        theirs, own = scans.on(name), head.on(name, backbone)
        assert own is not None
        own = replace(own, atlas=replace(own.atlas, name=name))
        if not len(own.means):
            own = replace(own, means=mean_connectome(theirs, own.atlas)[None])
        batches, sites = zip(*describe_sites(theirs, own.atlas, head.target.outputs)[0].items(), strict=True)
        theirs = theirs.assign(_site=theirs.scans["_batch"].map(batches.index))
        blocks = Scorer(
            backbone, theirs, replace(own, sites=sites), fills=can_fill(backbone, head, name)
        ).blocks(theirs)
        scores, table = np.concatenate([block.model for block in blocks]), theirs.scans
        for place, site in enumerate(sites):
            rows = (table["_site"] == place).to_numpy()
            true, people = labels[table.index[rows]].to_numpy(), table["person"][rows].nunique()
            own = _with_site(
                own, replace(site, calibration=_to_training_scores(head, scores[rows], true, people))
            )
        atlases[name] = own
    cohorts = Counter(head.cohorts) + Counter(people_by_cohort(scans.scans))
    return replace(head, atlases=atlases, cohorts=dict(cohorts))


def _to_training_scores(head: Head, scores: np.ndarray, labels: np.ndarray, people: int) -> Calibration:
    target, validity, scale, spread = head.target, head.validity, 1.0, 0.0
    if target.classes:
        scores = relative(scores)
        freedom = max(people - len(set(labels)), 1)
        about_class = scores - pd.DataFrame(scores).groupby(labels).transform("mean").to_numpy()
        spread = float(np.sqrt(np.square(about_class).mean() * people / freedom))
        if home := validity.score_spread:
            scale = home / np.sqrt(
                (freedom * spread**2 + _PRIOR_PEOPLE * home**2) / (freedom + _PRIOR_PEOPLE)
            )
    return Calibration(
        np.array([scale]), (validity.expected(target, labels, spread) - scale * scores).mean(axis=0)
    )


def _with_site(own: AtlasHead, new: Site) -> AtlasHead:
    """A site that is calibrated again is replaced. One that only has the same name, and other scans, stays."""

    def replaced(old: Site) -> bool:
        differs = old.mean and new.mean and old.mean.differs_from(new.mean, own.label_effects)
        return plain_value(old.name) == plain_value(new.name) and not differs

    return replace(own, sites=(*(site for site in own.sites if not replaced(site)), new))
