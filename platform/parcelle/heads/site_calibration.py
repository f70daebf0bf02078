"""Adapt a head to a new site, pipeline or atlas: its scores are shifted and scaled, and their order stays."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.corpus.where import matches
from parcelle.heads.building import people_by_cohort
from parcelle.heads.calibration import relative
from parcelle.heads.head import Head
from parcelle.heads.scoring import score
from parcelle.models.backbone import Backbone
from parcelle.study.labels import read_labels
from parcelle.study.phenotypes import Phenotypes, plain
from parcelle.study.recipe import Recipe

FEWEST_PEOPLE = 5
_PRIOR_PEOPLE = 3
"""The local spread of scores is drawn towards that at home, as if by this many more people."""
_CONTROLS = ("control", "controls", "healthy", "hc", "cn", "td")


def known_labels(head: Head, scans: Selection, recipe: Recipe, controls: str | None) -> pd.Series:
    """The label of each scan that has one. With a filter of `controls`, only those who pass it count."""
    table, classes = scans.scans, [plain(name) for name in head.target.classes]
    if controls:
        table = table[matches(table, controls, "--controls")]
        if table.empty:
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
    return pd.Series(named[0] if named else 0, table.index)


def calibrated(backbone: Backbone, head: Head, scans: Selection, labels: pd.Series, recipe: Recipe) -> Head:
    """The head, made to give each class of these people the scores that it had at home, on each of their atlases."""
    target, validity, atlases = head.target, head.validity, dict(head.atlases)
    for name in scans.atlases:
        theirs, own = scans.on(name), head.on(name, backbone)
        people, true = theirs.scans["person"].nunique(), labels[theirs.scans.index].to_numpy()
        assert own is not None
        if people < FEWEST_PEOPLE:
            raise ParcelleError(
                f"Calibrating needs {FEWEST_PEOPLE} or more people on an atlas, and {name} has {people} "
                "with a label and a usable scan whom the head has not seen.",
                "Add people, or choose atlases with data.atlases.",
            )
        scores, scale, spread = score(backbone, head, theirs, recipe), 1.0, 0.0
        if target.classes:
            scores = relative(scores)
            freedom = max(people - len(set(true)), 1)
            about_class = scores - pd.DataFrame(scores).groupby(true).transform("mean").to_numpy()
            spread = float(np.sqrt(np.square(about_class).mean() * people / freedom))
            if home := validity.score_spread:
                scale = home / np.sqrt(
                    (freedom * spread**2 + _PRIOR_PEOPLE * home**2) / (freedom + _PRIOR_PEOPLE)
                )
        shift = (validity.expected(target, true, spread) - scale * scores).mean(axis=0)
        mix = replace(own.mix, slopes=scale * own.mix.slopes, bias=scale * own.mix.bias + shift)
        atlas = replace(own.atlas, name=name)
        atlases[name] = replace(own, atlas=atlas, means=mean_connectome(theirs, atlas)[None], mix=mix)
    cohorts = Counter(head.cohorts) + Counter(people_by_cohort(scans.scans))
    return replace(head, atlases=atlases, cohorts=dict(cohorts))
