"""Scores of predictions under many weightings of the units at once: [draws, n] weights -> [draws].

A score that a set of units cannot have, such as the AUC of one class, is NaN. scikit-learn takes one weighting
a call: 790 ms for 500 draws of one AUC on 830 people, against 2.5 ms here, for every fold, method and metric.
"""

from dataclasses import dataclass

import numpy as np

from parcelle.study.target import Prediction, Target

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Metric:
    title: str
    least: float = 0.0
    most: float = 1.0
    sign: int = 1
    """-1 where lower is better."""


METRICS = {
    "auc": Metric("AUC"),
    "accuracy": Metric("accuracy"),
    "balanced_accuracy": Metric("balanced accuracy"),
    "f1": Metric("F1"),
    "sensitivity": Metric("sensitivity"),
    "specificity": Metric("specificity"),
    "brier": Metric("Brier score", sign=-1),
    "calibration_error": Metric("calibration error", sign=-1),
    "mae": Metric("MAE", most=np.inf, sign=-1),
    "r": Metric("r", least=-1.0),
    "r2": Metric("R²", least=-np.inf),
    "restoration_error": Metric("restoration error", most=np.inf, sign=-1),
    "fill_error": Metric("hidden regions", most=np.inf, sign=-1),
    "shrink_error": Metric("short scans", most=np.inf, sign=-1),
}


def main_metric(target: Target) -> str:
    """The metric of the verdict."""
    return "auc" if target.binary else "balanced_accuracy" if target.classes else "mae"


def measure(
    target: Target, labels: np.ndarray, said: Prediction, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Every metric of the target's kind. With more than two classes, each is a mean over the classes."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        if not target.classes:
            return _regression(labels, said.decisions, weights)
        return _classification(target, labels, said, weights)


def confidence(target: Target, labels: np.ndarray, said: Prediction) -> tuple[np.ndarray, np.ndarray]:
    """The probability of the positive class, or else of the likeliest, and whether that is the label."""
    probabilities = said.probabilities
    chosen = np.ones_like(labels) if target.binary else probabilities.argmax(axis=1)
    return probabilities[np.arange(len(labels)), chosen], labels == chosen


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive unit outscores a negative one, with ties counting half."""
    order = np.argsort(scores[~positive])
    negatives = scores[~positive][order]
    passed = np.pad(weights[:, ~positive][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(passed[:, negatives.searchsorted(scores[positive], side)] for side in ("left", "right")) / 2
    return (weights[:, positive] * beaten).sum(axis=1) / (weights[:, positive].sum(axis=1) * passed[:, -1])


def explained_variance(labels: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """R², for labels and predicted values that are centred on the cohort's mean. A small fold's own is too noisy."""
    return 1 - weights @ np.square(labels - values) / (weights @ np.square(labels))


def _classification(
    target: Target, labels: np.ndarray, said: Prediction, weights: np.ndarray
) -> dict[str, np.ndarray]:
    one_hot, present = np.eye(target.outputs), np.unique(labels)
    true, called = one_hot[labels], one_hot[said.decisions]
    hits, actual, claimed = weights @ (true * called), weights @ true, weights @ called
    rejected, others = weights @ ((1 - true) * (1 - called)), weights @ (1 - true)
    scored, margins = np.array([1]) if target.binary else present, said.margins
    stated, right = confidence(target, labels, said)
    bins = np.eye(_CALIBRATION_BINS)[
        np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    ]
    return {
        "auc": np.mean([auc(labels == each, margins[:, each], weights) for each in scored], axis=0),
        "accuracy": hits.sum(axis=1),
        "balanced_accuracy": (hits / actual)[:, present].mean(axis=1) * (1 if len(present) > 1 else np.nan),
        "f1": np.where(actual > 0, 2 * hits / (actual + claimed), np.nan)[:, scored].mean(axis=1),
        "sensitivity": (hits / actual)[:, scored].mean(axis=1),
        "specificity": (rejected / others)[:, scored].mean(axis=1),
        # Halved, which for two classes is the usual Brier score, and for more stays within [0, 1].
        "brier": weights @ np.square(said.probabilities - true).sum(axis=1) / 2,
        "calibration_error": np.abs(weights @ (bins * (right - stated)[:, None])).sum(axis=1),
    }


def _regression(labels: np.ndarray, values: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    true, said = (each - (weights @ each)[:, None] for each in (labels, values))
    products = [(weights * a * b).sum(axis=1) for a, b in ((true, said), (true, true), (said, said))]
    defined = len(labels) > 2 and np.ptp(labels) > 0
    return {
        "mae": weights @ np.abs(labels - values),
        "r": products[0] / np.sqrt(products[1] * products[2]).clip(1e-12) * (1 if defined else np.nan),
    }
