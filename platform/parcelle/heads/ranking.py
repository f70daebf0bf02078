"""The AUC under many weightings of the units at once: [draws, n] weights -> [draws]."""

import numpy as np


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive unit outscores a negative one, with ties counting half."""
    order = np.argsort(scores[~positive])
    negatives = scores[~positive][order]
    passed = np.pad(weights[:, ~positive][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(passed[:, negatives.searchsorted(scores[positive], side)] for side in ("left", "right")) / 2
    return (weights[:, positive] * beaten).sum(axis=1) / (weights[:, positive].sum(axis=1) * passed[:, -1])
