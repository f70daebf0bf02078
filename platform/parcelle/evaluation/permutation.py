"""Shuffled labels for a permutation test."""

import numpy as np
import pandas as pd

from parcelle.study.study import Study


def permuted_labels(study: Study, count: int) -> np.ndarray:
    """[count, units] labels, exchanged whole among groups of one site and one size.

    Where people go through the classes themselves, as with tasks, labels are shuffled within each person.
    """
    units = study.units
    random = np.random.default_rng(study.recipe.seed)
    people = units.groupby("person")
    if study.target.classes and (people["label"].nunique() > 1).mean() > 0.5:
        cells = [np.asarray(rows)[:, None] for rows in people.indices.values()]
    else:
        rows_of: dict[tuple, list[np.ndarray]] = {}
        sites = pd.factorize(units["site"])[0]
        for rows in units.groupby("group").indices.values():
            rows_of.setdefault(tuple(sites[rows]), []).append(rows)
        cells = [np.array(rows) for rows in rows_of.values()]
    labels = study.labels
    shuffled = np.tile(labels, (count, 1))
    for cell in cells:
        order = random.permuted(np.tile(np.arange(len(cell)), (count, 1)), axis=1)
        shuffled[:, cell] = labels[cell[order]]
    return shuffled


def p_value(observed: float, permuted: np.ndarray, sign: int) -> float:
    """The share of labellings, the real one among them, that score as well as it does."""
    return float((1 + (sign * permuted >= sign * observed - 1e-12).sum()) / (1 + len(permuted)))
