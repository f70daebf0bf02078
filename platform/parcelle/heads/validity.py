"""How a head's held-out scores went with its labels at home: what is expected of it at another site."""

from dataclasses import dataclass

import numpy as np

from parcelle.study.target import Target

_USUAL_R = 0.45


@dataclass(frozen=True)
class Validity:
    r: float = _USUAL_R
    """The correlation of scores and labels. The default stands in for a head that has no record of it."""
    label_spread: float | None = None
    """Of a measurement."""
    class_means: tuple[tuple[float, ...], ...] = ()
    """[K, K]: the mean scores of each class's people."""
    score_spread: float | None = None
    """Of scores about their class's mean."""

    @classmethod
    def of(cls, target: Target, labels: np.ndarray, scores: np.ndarray) -> "Validity":
        said, true = target.centred(scores), target.centred(target.indicators(labels))
        r = float(np.vdot(said, true) / max(np.linalg.norm(said) * np.linalg.norm(true), 1e-300))
        if not target.classes:
            return cls(r, float(labels.std()))
        scores = relative(scores)
        means = np.array([scores[labels == each].mean(axis=0) for each in range(target.outputs)])
        return cls(r, None, tuple(map(tuple, means.tolist())), float((scores - means[labels]).std()))

    def r_among(self, target: Target, labels: np.ndarray) -> float:
        """The correlation to expect among people with these labels. A narrower range lowers it (Thorndike)."""
        r = max(self.r, 0)
        ratio = labels.std() / self.label_spread if self.label_spread and not target.classes else 1
        return float(r * ratio / np.sqrt(max(1 - r**2 + (r * ratio) ** 2, 1e-12)))

    def expected(self, target: Target, labels: np.ndarray, spread: float) -> np.ndarray:
        """[n, K] the mean scores of people with these labels.

        Without a record, scores of this `spread` are taken as true log-likelihoods, whose means follow from it.
        """
        if not target.classes:
            return labels[:, None].astype(float)
        count = target.outputs
        means = self.class_means or relative(np.eye(count)) * spread**2 * count / (count - 1)
        return np.asarray(means)[labels]


def relative(scores: np.ndarray) -> np.ndarray:
    """[n, K] less what all classes share."""
    return scores - scores.mean(axis=1, keepdims=True)
