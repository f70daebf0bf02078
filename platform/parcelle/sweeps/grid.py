"""A grid: every row under every seed, scored on the same folds."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parcelle.cluster.session import ray_session
from parcelle.core.cache import Cache
from parcelle.models.config import PretrainConfig
from parcelle.sweeps.config import PRETRAINED, SEEDED
from parcelle.sweeps.context import SweepContext
from parcelle.sweeps.differences import Sample, differences
from parcelle.sweeps.results import SweepResults, Swept, trial_table
from parcelle.sweeps.scoring import Predictions
from parcelle.sweeps.trials import Scorer, TrialFolder, recorded, remembered, run_trial

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """A row of a grid: its label on each axis, and its predictions under each seed that finished."""

    labels: Mapping[str, str]
    atlases: tuple[str, ...]
    by_seed: Mapping[int, Predictions]
    samples: Mapping[int, Sample] = field(default_factory=dict)


class Trial(NamedTuple):
    row: int
    offset: int
    """Its entry in `seeds`."""
    folder: TrialFolder
    point: dict[str, Any]
    config: PretrainConfig
    method: str | None
    linked: list[list[str]]

    def run(self, context: SweepContext) -> Iterator[tuple[int, float]]:
        scans = context.scans(self.config)
        scores = run_trial(
            self.folder, self.config, scans, context.scorer, method=self.method, linked=self.linked
        )
        return recorded(self.folder, self.point, scores)


def sweep_grid(context: SweepContext, blank: SweepResults) -> Swept:
    scorer = context.scorer
    rows, trials = _lay_out(context)
    for trial in trials:
        trial.folder.restart_if_damaged()
    due = [trial for trial in trials if not trial.folder.state["finished"]]
    logger.info("%d trials, of which %d are done.", len(trials), len(trials) - len(due))
    if due:
        _run(context, due)

    done = {at: trial for at, trial in enumerate(trials) if trial.folder.state["finished"]}
    rows = [
        replace(
            row,
            by_seed={each.offset: each.folder.predictions for each in done.values() if each.row == at},
            samples={each.offset: each.folder.sample for each in done.values() if each.row == at},
        )
        for at, row in enumerate(rows)
    ]
    logger.info("Scoring %s on the same people.", scorer.baseline)
    summary = summarise(scorer, rows, {on: _tangent(context, on) for on in {row.atlases for row in rows}})
    # Among a row's seeds the first stays first: its best seed would be chosen by luck.
    ranked = sorted(done, key=lambda at: -scorer.sign * summary["mean"][done[at].row])
    folders = [trial.folder for trial in trials]
    results = replace(
        blank,
        facts={**blank.facts, **scorer.facts},
        trials=trial_table(folders, [trial.point for trial in trials]),
        varied=list(rows[0].labels),
        winner=next(iter(ranked), None),
        summary=summary,
    )
    best_model = next((at for at in ranked if done[at].method in PRETRAINED), None)
    return Swept(results, folders, scorer.study, best_model)


def _lay_out(context: SweepContext) -> tuple[list[Row], list[Trial]]:
    plan, scorer = context.plan, context.scorer
    tables = {title: {"method": title} for title in scorer.tables}
    rows, trials = list[Row](), list[Trial]()
    for labels, changes in plan.rows(list(context.scans(context.config({})).atlases), tables):
        config, method = context.config(changes), changes.get("method")
        run = context.checked(config)
        for offset in plan.seeds if method in SEEDED else plan.seeds[:1]:
            seeded = config.model_copy(update={"seed": config.seed + offset})
            folder = TrialFolder.of(context.root, (labels, seeded.model_dump(exclude={"cluster"})))
            trials.append(
                Trial(len(rows), offset, folder, {**labels, "seed": seeded.seed}, seeded, method, run.linked)
            )
        rows.append(Row(labels, scorer.atlases_for(run.scans.atlases), {}))
    return rows, trials


def _run(context: SweepContext, trials: list[Trial]) -> None:
    def run(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        return trials[point["number"]].run(context)

    with ray_session():
        from parcelle.cluster.tuning import run_grid

        announce = context.announcer(lambda point: trials[point["number"]].folder, len(trials))
        run_grid(run, len(trials), context.trial_resources(), announce)


def _tangent(context: SweepContext, atlases: tuple[str, ...]) -> Predictions:
    entry = Cache(context.root).entry("tangent", atlases)
    return remembered(entry, lambda: context.scorer.predict_by_baseline(atlases))


def summarise(
    scorer: Scorer, rows: Sequence[Row], tangent: Mapping[tuple[str, ...], Predictions]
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
    """How far a row's models are from the reference's under the same seed and, as a yardstick, from each other."""
    seeds = () if reference is row else sorted(row.samples.keys() & reference.samples.keys())
    pairs = [(row.samples[seed], reference.samples[seed]) for seed in seeds]
    return {
        "embeddings_differ": differences(pairs, "embeddings"),
        "masks_differ": differences(pairs, "masks"),
        "seeds_differ": differences(list(itertools.combinations(row.samples.values(), 2)), "embeddings"),
    }
