"""The label that is predicted, and how scores become probabilities and predictions of it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from parcelle.corpus.columns import find_columns, plain
from parcelle.people.training_record import TrainingSet


@dataclass(frozen=True)
class Target:
    name: str
    """Its column."""
    classes: tuple[str, ...] = ()
    """Empty for regression. Of two classes, the second is the positive one. A label is an index into it."""
    identity: str | None = None
    """The recipe's `label.name`, if it has one."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Target":
        return cls(stored["name"], tuple(stored["classes"]), stored.get("identity"))

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def centred(self, scores: np.ndarray) -> np.ndarray:
        """[n, K] scores less each column's mean and, for classes, each row's. Neither changes a ranking."""
        centred = scores - scores.mean(axis=0)
        return centred - centred.mean(axis=1, keepdims=True) if self.classes else centred

    def prior(self, labels: np.ndarray) -> np.ndarray | None:
        """Each class's share of the labels."""
        return np.bincount(labels, minlength=self.outputs) / len(labels) if self.classes else None

    def indicators(self, labels: np.ndarray) -> np.ndarray:
        """The targets of a linear model: [n] -> [n, K]. Each class is divided by its share, so all count equally."""
        if not self.classes:
            return labels[:, None].astype(float)
        members = np.eye(self.outputs)[labels]
        return members / np.maximum(members.mean(axis=0), 1 / len(labels))

    def same_as(self, other: "Target") -> bool:
        """Whether both are surely one label: they have the same name, and the same classes in any order."""
        return bool(self.identity and other.identity) and self.may_be(other)

    def may_be(self, other: "Target") -> bool:
        """Whether a head for one can be a prior for the other. If either has no name, classes or columns must do."""
        if {name.casefold() for name in self.classes} != {name.casefold() for name in other.classes}:
            return False
        if self.identity and other.identity:
            return plain(self.identity) == plain(other.identity)
        return bool(self.classes) or self._in_column_of(other)

    def _in_column_of(self, other: "Target") -> bool:
        names = [self.name, other.name]
        return plain(self.name) == plain(other.name) or any(
            len(find_columns(names, role)) == 2 for role in ("age", "sex")
        )

    def leaked_by(self, learned: TrainingSet) -> bool:
        """Whether a test of this label on a training set's people would score too well."""
        # An encoder that was trained on one label knows its people, and so any label that goes with that one.
        if learned.label is None or learned.use == "encoder":
            return True
        other = Target.from_json(learned.label)
        if learned.use == "selection" and self._in_column_of(other):
            return True
        if self.identity and other.identity:
            return plain(self.identity) == plain(other.identity)
        return self.may_be(other) and self._in_column_of(other)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def named(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.classes, dtype=object)[labels] if self.classes else labels


def log_shares(scores: np.ndarray) -> np.ndarray:
    """The log softmax of [n, K] scores. SciPy's takes longer to import than a small study to score."""
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


@dataclass(frozen=True)
class Prediction:
    scores: np.ndarray
    """[n, K] the log-likelihood of each class, up to a constant; for regression, [n, 1] values."""
    prior: np.ndarray | None
    """[K] or [n, K]: the share of each class among the training labels."""

    @property
    def probabilities(self) -> np.ndarray:
        assert self.prior is not None
        return np.exp(log_shares(self.scores + np.log(self.prior)))

    @property
    def decisions(self) -> np.ndarray:
        """The class whose probability most exceeds its share, so that a rare class is not passed over."""
        return self.scores[:, 0] if self.prior is None else self.scores.argmax(axis=1)

    @property
    def margins(self) -> np.ndarray:
        """[n, K]: how far each class stands above the others. Unlike probabilities, these never saturate."""
        if self.prior is None:
            return self.scores
        classes = range(self.scores.shape[1])
        others = [np.logaddexp.reduce(np.delete(self.scores, own, axis=1), axis=1) for own in classes]
        return self.scores - np.column_stack(others)

    def ranking(self, target: Target) -> dict[str, np.ndarray]:
        """The `score` column: the log odds of the positive or else the likeliest class, or the predicted value."""
        margins = self.margins
        if target.outputs <= 2:
            return {"score": margins[:, -1]}
        return {"score": margins.max(axis=1)} | {
            f"score_{name}": each for name, each in zip(target.classes, margins.T, strict=True)
        }

    def columns(self, target: Target) -> dict[str, Any]:
        """The columns of a table of predictions."""
        columns = {"prediction": target.named(self.decisions)}
        if target.binary:
            return columns | {"probability": self.probabilities[:, 1]}
        shares = self.probabilities.T if target.classes else ()
        return columns | {
            f"probability_{name}": each for name, each in zip(target.classes, shares, strict=True)
        }
