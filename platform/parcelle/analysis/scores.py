"""Scores of predictions in which each person counts once, with intervals from resampling families."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from parcelle.heads import ranking

_RESAMPLES = 500


def person_weights(people: pd.Series) -> np.ndarray:
    """Each scan's share of its person."""
    return 1 / people.map(people.value_counts()).to_numpy(float)


def auc(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean over classes of each one's AUC against the rest: [B], [B, classes], [R, B] -> [R]."""
    return np.mean(
        [ranking.auc(labels == label, scores, weights) for label, scores in enumerate(predicted.T)], axis=0
    )


def r2(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of variance that is explained: [B], [B], [R, B] -> [R]."""
    means = weights @ values / weights.sum(axis=1)
    return 1 - weights @ np.square(values - predicted) / (weights * np.square(values - means[:, None])).sum(
        axis=1
    )


def compared(
    truth: np.ndarray, predictions: Mapping[str, np.ndarray], scans: pd.DataFrame, seed: int
) -> dict[str, float]:
    """Each prediction's AUC or R², and the `difference` of the first less the second, with 95% intervals.

    `scans` has each one's `person` and `_group`.
    """
    groups, names = pd.factorize(scans["_group"])
    drawn = np.random.default_rng(seed).multinomial(
        len(names), np.full(len(names), 1 / len(names)), _RESAMPLES
    )
    weights = np.vstack([np.ones(len(names)), drawn])[:, groups] * person_weights(scans["person"])
    with np.errstate(invalid="ignore", divide="ignore"):  # A resample may lack a class.
        scores = {
            name: (auc if each.ndim == 2 else r2)(truth, each, weights) for name, each in predictions.items()
        }
        first, second, *_ = scores.values()
        scores["difference"] = first - second
    found: dict[str, float] = {}
    for name, values in scores.items():
        low, high = np.percentile(values[np.isfinite(values)], (2.5, 97.5))
        found |= {name: float(values[0]), f"{name}_low": float(low), f"{name}_high": float(high)}
    return found
