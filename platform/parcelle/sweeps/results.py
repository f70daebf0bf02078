"""What a sweep found, as tables."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from parcelle.evaluation.scoreboard import Comparison
from parcelle.sweeps.differences import Sample, differences
from parcelle.sweeps.scoring import Predictions, TrialScorer


@dataclass(frozen=True)
class Row:
    """A row of a grid: its label on each axis, and its predictions under each seed that finished."""

    labels: Mapping[str, str]
    atlases: tuple[str, ...]
    by_seed: Mapping[int, Predictions]
    samples: Mapping[int, Sample] = field(default_factory=dict)


@dataclass(frozen=True)
class TestScore:
    """A search's winner on the people who took no part in choosing it."""

    people: int
    model: float
    tangent: float
    comparison: Comparison


@dataclass(frozen=True)
class SweepResults:
    title: str
    metric: str
    synthetic: bool
    facts: Mapping[str, object]
    trials: pd.DataFrame
    varied: Sequence[str]
    """The columns of `trials` that hold a grid's axes or a search's keys."""
    winner: int | None = None
    summary: pd.DataFrame | None = None
    test: TestScore | None = None
    importance: Mapping[str, float] = field(default_factory=dict)
    registered: str | None = None


def summarise(
    scorer: TrialScorer, rows: Sequence[Row], tangent: Mapping[tuple[str, ...], Predictions]
) -> pd.DataFrame:
    """Each row's mean and spread over seeds, paired with tangent ridge and with its reference row.

    The reference has the first label on the first axis, and the same labels on the others.
    """
    table = []
    for row in rows:
        scores = [scorer.score(said) for said in row.by_seed.values()]
        linear = tangent[row.atlases]
        entry: dict[str, object] = {
            **row.labels,
            "seeds": len(scores),
            "mean": np.mean(scores) if scores else np.nan,
            "sd": np.std(scores, ddof=1) if len(scores) > 1 else np.nan,
            "tangent": scorer.score(linear),
        }
        for metric in scorer.other_metrics:
            entry[metric] = np.mean([scorer.score(said, metric) for said in row.by_seed.values()] or np.nan)
        reference = next(
            each for each in rows if list(each.labels.values())[1:] == list(row.labels.values())[1:]
        )
        rivals = {
            "tangent": dict.fromkeys(row.by_seed, linear),
            "reference": {} if reference is row else reference.by_seed,
        }
        for name, rival in rivals.items():
            entry |= dict.fromkeys(f"{name}_{part}" for part in ("difference", "low", "high", "outcome"))
            if seeds := sorted(row.by_seed.keys() & rival.keys()):
                found = scorer.compare([row.by_seed[seed] for seed in seeds], [rival[seed] for seed in seeds])
                entry |= {
                    f"{name}_{part}": getattr(found, part)
                    for part in ("difference", "low", "high", "outcome")
                }
        table.append(entry | _how_different(row, reference))
    return pd.DataFrame(table)


def _how_different(row: Row, reference: Row) -> dict[str, float]:
    """From the reference under the same seed and, as a yardstick, from the row itself under other seeds."""
    seeds = () if reference is row else sorted(row.samples.keys() & reference.samples.keys())
    pairs = [(row.samples[seed], reference.samples[seed]) for seed in seeds]
    return {
        "embeddings_differ": differences(pairs, "embeddings"),
        "masks_differ": differences(pairs, "masks"),
        "seeds_differ": differences(list(itertools.combinations(row.samples.values(), 2)), "embeddings"),
    }
