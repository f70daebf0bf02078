"""A grid: every row under every seed, scored on the same folds."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from parcelle.cluster.session import ray_session
from parcelle.config.pretrain import PretrainConfig
from parcelle.evaluation.sweep_findings import Row, SweepFindings, summarise
from parcelle.evaluation.sweep_scoring import Predictions
from parcelle.workflows.sweep.records import trial_table
from parcelle.workflows.sweep.setting import Setting, Swept
from parcelle.workflows.sweep.trials import TrialFolder, recorded, remembered, run_trial

logger = logging.getLogger(__name__)

Trial = tuple[TrialFolder, dict[str, Any], PretrainConfig]


def sweep_grid(setting: Setting, blank: SweepFindings) -> Swept:
    examiner, seeds = setting.examiner, len(setting.plan.seeds)
    trials: list[Trial] = []
    rows = []
    for labels, changes in setting.plan.rows(list(setting.scans(setting.config({})).atlases)):
        config = setting.config(changes)
        rows.append(Row(labels, examiner.atlases_for(setting.checked(config).scans.atlases), {}))
        for offset in setting.plan.seeds:
            seeded = config.model_copy(update={"seed": config.seed + offset})
            folder = TrialFolder.of(setting.root, (labels, seeded.model_dump(exclude={"cluster"})))
            trials.append((folder, {**labels, "seed": seeded.seed}, seeded))

    due = [trial for trial in trials if not trial[0].state["finished"]]
    logger.info("%d trials, of which %d are done.", len(trials), len(trials) - len(due))
    if due:
        _run(setting, due)

    folders = [folder for folder, _, _ in trials]
    for at, row in enumerate(rows):
        own = enumerate(folders[at * seeds : (at + 1) * seeds])
        rows[at] = replace(
            row, by_seed={seed: each.predictions for seed, each in own if each.state["finished"]}
        )
    logger.info("Scoring tangent ridge on the same folds.")
    summary = summarise(examiner, rows, {on: _tangent(setting, on) for on in {row.atlases for row in rows}})
    winner = None
    if summary["seeds"].any():
        # The best row's first seed: its best seed would be chosen by luck.
        best = int((examiner.sign * summary["mean"]).idxmax())
        winner = best * seeds + min(rows[best].by_seed)
    findings = replace(
        blank,
        facts={**blank.facts, "Folds": len(examiner.folds)},
        trials=trial_table(folders, [point for _, point, _ in trials]),
        varied=list(rows[0].labels),
        winner=winner,
        summary=summary,
    )
    return Swept(findings, folders, examiner.study.scans)


def _run(setting: Setting, trials: list[Trial]) -> None:
    def run(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        folder, labels, config = trials[point["number"]]
        return recorded(folder, labels, run_trial(folder, config, setting.scans(config), setting.examiner))

    with ray_session():
        from parcelle.cluster.tuning import run_grid

        announce = setting.announcer(lambda point: trials[point["number"]][0], len(trials))
        run_grid(run, len(trials), setting.pool(), announce)


def _tangent(setting: Setting, atlases: tuple[str, ...]) -> Predictions:
    file = TrialFolder.of(setting.root / "tangent", atlases).location / "predictions.safetensors"
    return remembered(file, lambda: setting.examiner.predict_by_tangent(atlases))
