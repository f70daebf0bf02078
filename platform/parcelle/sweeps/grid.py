"""A grid: every row under every seed, scored on the same folds."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from parcelle.cluster.session import ray_session
from parcelle.models.config import PretrainConfig
from parcelle.sweeps.config import PRETRAINED, SEEDED
from parcelle.sweeps.records import trial_table
from parcelle.sweeps.results import Row, SweepResults, summarise
from parcelle.sweeps.scoring import Predictions
from parcelle.sweeps.setting import Setting, Swept
from parcelle.sweeps.trials import TrialFolder, recorded, remembered, run_trial

logger = logging.getLogger(__name__)


class Trial(NamedTuple):
    row: int
    offset: int
    """Its entry in `seeds`."""
    folder: TrialFolder
    point: dict[str, Any]
    config: PretrainConfig
    method: str | None


def sweep_grid(setting: Setting, blank: SweepResults) -> Swept:
    scorer = setting.scorer
    rows, trials = _lay_out(setting)
    due = [trial for trial in trials if not trial.folder.state["finished"]]
    logger.info("%d trials, of which %d are done.", len(trials), len(trials) - len(due))
    if due:
        _run(setting, due)

    done = {at: trial for at, trial in enumerate(trials) if trial.folder.state["finished"]}
    rows = [
        replace(
            row,
            by_seed={each.offset: each.folder.predictions for each in done.values() if each.row == at},
            samples={each.offset: each.folder.sample for each in done.values() if each.row == at},
        )
        for at, row in enumerate(rows)
    ]
    logger.info("Scoring tangent ridge on the same folds.")
    summary = summarise(scorer, rows, {on: _tangent(setting, on) for on in {row.atlases for row in rows}})
    # Among a row's seeds the first stays first: its best seed would be chosen by luck.
    ranked = sorted(done, key=lambda at: -scorer.sign * summary["mean"][done[at].row])
    folders = [trial.folder for trial in trials]
    results = replace(
        blank,
        facts={**blank.facts, "Folds": len(scorer.folds)},
        trials=trial_table(folders, [trial.point for trial in trials]),
        varied=list(rows[0].labels),
        winner=next(iter(ranked), None),
        summary=summary,
    )
    best_model = next((at for at in ranked if done[at].method in PRETRAINED), None)
    return Swept(results, folders, scorer.study, best_model)


def _lay_out(setting: Setting) -> tuple[list[Row], list[Trial]]:
    plan, scorer = setting.plan, setting.scorer
    tables = {title: {"method": title} for title in scorer.tables}
    rows, trials = list[Row](), list[Trial]()
    for labels, changes in plan.rows(list(setting.scans(setting.config({})).atlases), tables):
        config, method = setting.config(changes), changes.get("method")
        for offset in plan.seeds if method in SEEDED else plan.seeds[:1]:
            seeded = config.model_copy(update={"seed": config.seed + offset})
            folder = TrialFolder.of(setting.root, (labels, seeded.model_dump(exclude={"cluster"})))
            trials.append(Trial(len(rows), offset, folder, {**labels, "seed": seeded.seed}, seeded, method))
        rows.append(Row(labels, scorer.atlases_for(setting.checked(config).scans.atlases), {}))
    return rows, trials


def _run(setting: Setting, trials: list[Trial]) -> None:
    def run(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        trial = trials[point["number"]]
        scores = run_trial(
            trial.folder, trial.config, setting.scans(trial.config), setting.scorer, method=trial.method
        )
        return recorded(trial.folder, trial.point, scores)

    with ray_session():
        from parcelle.cluster.tuning import run_grid

        announce = setting.announcer(lambda point: trials[point["number"]].folder, len(trials))
        run_grid(run, len(trials), setting.trial_resources(), announce)


def _tangent(setting: Setting, atlases: tuple[str, ...]) -> Predictions:
    file = TrialFolder.of(setting.root / "tangent", atlases).location / "predictions.safetensors"
    return remembered(file, lambda: setting.scorer.predict_by_tangent(atlases))
