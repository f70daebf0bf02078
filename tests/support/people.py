"""Corpora of people with no disorder, some of whom are there twice."""

from functools import cache

import numpy as np
import pandas as pd

import parcelle
from parcelle.corpus.synthetic import PlacedPopulation, Population, built_in_atlases


def scan_of(number, regions=60):
    return Population(regions, sites=1, effect=0).person(number)[1]


def visit_of(number, visit, regions=60):
    """One of two scans of a person, which have no volume in common."""
    return Population(regions, sites=1, volumes=240, effect=0).person(number)[1][visit * 125 :][:115]


@cache
def on_two_atlases(number):
    """One recording, on aal and on ho."""
    return PlacedPopulation(built_in_atlases(["aal", "ho"]), sites=1, effect=0).acquisition(number)[1]


def ids(count, prefix="sub-"):
    return [f"{prefix}{at:02d}" for at in range(count)]


def random_labels(count, seed=0):
    return np.random.default_rng(seed).permutation(np.resize(["control", "patient"], count))


def ages(count, seed=0):
    return np.random.default_rng(seed).uniform(8, 70, count).round(1)


def corpus_of(folder, series, subjects=None, atlas="toy", **columns):
    subjects = subjects or ids(len(series))
    table = pd.DataFrame({"subject": subjects, **columns}) if columns else None
    parcelle.ingest(series, folder, table, atlas, subjects=subjects)
    return folder
