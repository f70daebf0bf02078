"""How often are two equally good methods called different? Run: python -m benchmarks.accuracy.false_verdicts [TRIALS]

Each trial draws 150 new people. Two ridge classifiers see independent features with the same signal, and
are trained and compared on the default recipe's folds.
"""

import sys

import numpy as np
from scipy import stats
from sklearn.model_selection import RepeatedStratifiedKFold

from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.study.folds import Fold
from parcelle.study.recipe import FoldsConfig
from parcelle.study.target import Prediction, Target

PEOPLE = 150
FEATURES = 30
TARGET = Target("label", ("control", "patient"))
FIRST, SECOND = Method.of_model("first"), Method.of_model("second")


def ridge(features: np.ndarray, labels: np.ndarray, fold: Fold) -> Prediction:
    centred = features - features[fold.train].mean(axis=0)
    train = centred[fold.train]
    weights = np.linalg.solve(train.T @ train + FEATURES * np.eye(FEATURES), train.T @ labels[fold.train])
    return Prediction(np.outer(centred[fold.test] @ weights, [-1, 1]), TARGET.prior(labels[fold.train]))


def draw(random: np.random.Generator, labels: np.ndarray, signal: float) -> np.ndarray:
    return random.normal(labels[:, None] * signal / FEATURES**0.5, size=(len(labels), FEATURES))


def folds_of(labels: np.ndarray, seed: int) -> list[Fold]:
    settings = FoldsConfig()
    splitter = RepeatedStratifiedKFold(n_splits=settings.count, n_repeats=settings.repeats, random_state=seed)
    return [
        Fold(*divmod(at, settings.count), *split) for at, split in enumerate(splitter.split(labels, labels))
    ]


def simulate(trials: int, signals: tuple[float, float], patients: float = 0.5) -> dict[str, float]:
    """Shares of trials called different. A signal is the distance between the classes' means."""
    random, everyone = np.random.default_rng(1), np.arange(PEOPLE)
    labels = (everyone < patients * PEOPLE).astype(int)
    calls = []
    for trial in range(trials):
        folds, predictions = folds_of(labels, trial), {}
        for name, signal in zip((FIRST, SECOND), signals, strict=True):
            features = draw(random, labels, signal)
            predictions[name] = [ridge(features, labels, fold) for fold in folds]
        board = Scoreboard(TARGET, labels, everyone, folds, predictions)
        plain = stats.ttest_rel(board.by_fold(FIRST), board.by_fold(SECOND)).pvalue
        calls.append((board.compare(FIRST, SECOND).outcome != "not distinguishable", plain < 0.05))
    return dict(zip(("different", "plain_t_test"), np.mean(calls, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("signal  patients  called different  by a plain t-test over folds")
    for signal, patients in ((0.0, 0.5), (0.8, 0.5), (1.5, 0.5), (0.8, 0.2)):
        shares = simulate(trials, (signal, signal), patients)
        print(
            f"{signal:6}  {patients:8.0%}  {shares['different']:16.1%}  {shares['plain_t_test']:28.1%}",
            flush=True,
        )
