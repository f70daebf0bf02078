"""`parcelle sweep`."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from parcelle.bundle import Bundle
from parcelle.cluster.session import ray_session
from parcelle.config.pretrain import PretrainConfig
from parcelle.config.recipe import load_recipe
from parcelle.config.sweep import Range, SearchConfig, Sweep, load_sweep
from parcelle.data.corpus import Place
from parcelle.data.selection import Selection, select
from parcelle.errors import ParcelleError
from parcelle.evaluation.folds import make_folds
from parcelle.evaluation.overlap import check_overlap
from parcelle.evaluation.sweep_findings import Row, SweepFindings, TestScore, summarise
from parcelle.evaluation.sweep_scoring import Examiner, Predictions
from parcelle.report.sweep import sweep_page
from parcelle.storage import Location, run_storage
from parcelle.tracking.client import TrackingError
from parcelle.tracking.registry import require_valid_name
from parcelle.workflows.preparation import Pretraining
from parcelle.workflows.pretrain import alone
from parcelle.workflows.studies import open_study
from parcelle.workflows.sweep_records import crown, track, trial_table
from parcelle.workflows.trials import TrialFolder, load_predictions, recorded, run_trial, save_predictions

if TYPE_CHECKING:
    from parcelle.cluster.tuning import Pool

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Setting:
    """What all trials share. It travels to each of them."""

    plan: Sweep
    overrides: Sequence[str]
    data: Sequence[Location]
    examiner: Examiner
    root: Location

    def config(self, changes: Mapping[str, Any]) -> PretrainConfig:
        return self.plan.config(changes, self.overrides)

    def scans(self, config: PretrainConfig) -> Selection:
        return select(self.data, config.data.where, config.data.atlases)

    def checked(self, config: PretrainConfig) -> Pretraining:
        run = Pretraining(config, self.scans(config))
        self.examiner.atlases_for(run.scans.atlases)
        if run.parent:
            check_overlap(run.parent, str(config.start_from), self.examiner.study.scans)
        return run

    def tangent(self, atlases: Sequence[str]) -> Predictions:
        file = TrialFolder.of(self.root / "baselines", tuple(atlases)).location / "predictions.safetensors"
        if not file.exists():
            save_predictions(file, self.examiner.predict_by_tangent(atlases))
        return load_predictions(file)


def sweep(
    source: str | os.PathLike[str],
    data: Place | Sequence[Place],
    out: Place,
    overrides: Sequence[str] = (),
    eval_data: Place | Sequence[Place] | None = None,
    name: str | None = None,
) -> SweepFindings:
    """Run a sweep's trials, report on them and register the winner. The same call again resumes it."""
    plan, pretraining, scoring = load_sweep(source, overrides)
    name = name or f"sweep-{Path(source).stem}"
    require_valid_name(name)
    base = plan.config({}, pretraining)
    scans = select(data, base.data.where, base.data.atlases)
    recipe = plan.recipe or ("synthetic" if select(eval_data or data).synthetic else "abide")
    study = open_study(eval_data or data, load_recipe(recipe, scoring), scans.atlases)
    examiner = Examiner(study, make_folds(study))

    settings = (
        base.model_dump_json(exclude={"cluster"}) + plan.model_dump_json() + study.recipe.model_dump_json()
    )
    people = scans.fingerprint + study.scans.fingerprint + study.units.to_csv()
    key = f"{name}-{hashlib.sha256((settings + people).encode()).hexdigest()[:16]}"
    location = _claim(Location.of(out), key)
    places = [source.location for source in scans.sources]
    setting = _Setting(
        plan, pretraining, places, examiner, run_storage(base.cluster.storage) / "sweeps" / key
    )
    facts = {
        "Base config": " ".join(
            [plan.base, *(f"{key}={value}" for key, value in plan.settings.items()), *pretraining]
        ),
        "Recipe": " ".join([recipe, *scoring]),
        "Labelled people": study.people,
        "Of these, in the pretraining corpus without labels": len(
            set(study.units["person"]) & set(scans.scans["person"])
        ),
    }
    blank = SweepFindings(
        plan.description, examiner.metric, scans.synthetic or study.scans.synthetic, facts, pd.DataFrame(), ()
    )
    with alone(key):
        (location / "sweep.json").write_json({"sweep": key})
        findings, folders, judge = (
            _search(setting, plan.search, blank) if plan.search else _grid(setting, blank)
        )
        try:
            parent = track(name, key, findings, folders)
            if findings.winner is not None:
                chosen = folders[findings.winner]
                run = setting.checked(Bundle.load(chosen.location / "model").config)
                findings = replace(
                    findings, registered=crown(run, chosen, judge.study.scans, name, key, parent)
                )
        except TrackingError as error:
            logger.warning("%s\nThe results are kept. Repeat the command to register the winner.", error)
    (location / "trials.parquet").write(findings.trials.to_parquet(index=False))
    sweep_page(findings, plan.plot == "lines").save(location)
    if findings.winner is None:
        raise ParcelleError(
            f"No trial finished. The first failed with: {findings.trials['error'].dropna().iloc[0]}"
        )
    return findings


def _claim(location: Location, key: str) -> Location:
    marker = location / "sweep.json"
    if not marker.exists():
        location.require_empty()
    elif marker.read_json()["sweep"] != key and (location / "trials.parquet").exists():
        raise ParcelleError(f"{location} holds the results of another sweep. Choose another --out.")
    return location


def _pool(setting: _Setting) -> "Pool":
    """A trial with one worker trains in its own process, which saves starting Ray Train for each."""
    from parcelle.cluster import resources, tuning

    config = setting.config({})
    allocation = resources.allocate(
        config.cluster, config.train.batch_size if config.cluster.workers else 1, 1
    )
    resources.require_shared(run_storage(config.cluster.storage))
    for corpus in (*setting.data, *(source.location for source in setting.examiner.study.scans.sources)):
        resources.require_visible(corpus, "Trials read the corpus themselves, so put it on shared storage.")
    alone_in_trial = {"CPU": 1, "GPU": int(allocation.gpu)}
    # Workers reserve their own resources, and Tune refuses a trial that asks for nothing at all.
    reserved = alone_in_trial if allocation.workers == 1 else {"memory": 1}
    return tuning.Pool(reserved, resources.capacity(allocation), setting.root / "ray")


def _in_trial(config: PretrainConfig) -> PretrainConfig:
    if (config.cluster.workers or 1) > 1 or config.train.zero_stage:
        return config
    return config.model_copy(update={"cluster": config.cluster.model_copy(update={"engine": "torch"})})


def _announcer(
    folder_of: Callable[[dict[str, Any]], TrialFolder], metric: str, total: int
) -> Callable[[Any], None]:
    counter = iter(range(1, 10**9))

    def announce(point: dict[str, Any]) -> None:
        state = folder_of(point).state
        outcome = state.get("error") or (f"{metric} {state['scores'][-1]:.3f}" if state["scores"] else "died")
        logger.info(
            "%d/%d %s: %s", next(counter), total, " ".join(map(str, state.get("point", {}).values())), outcome
        )

    return announce


def _grid(setting: _Setting, blank: SweepFindings) -> tuple[SweepFindings, list[TrialFolder], Examiner]:
    plan, examiner = setting.plan, setting.examiner
    rows = plan.rows(list(setting.scans(setting.config({})).atlases))
    configs = [setting.config(changes) for _, changes in rows]
    atlases = [examiner.atlases_for(setting.checked(config).scans.atlases) for config in configs]
    trials = [
        (
            {**labels, "seed": config.seed + seed},
            _in_trial(config).model_copy(update={"seed": config.seed + seed}),
        )
        for (labels, _), config in zip(rows, configs, strict=True)
        for seed in plan.seeds
    ]
    folders = [
        TrialFolder.of(setting.root, (point, config.model_dump(exclude={"cluster"})))
        for point, config in trials
    ]
    due = [number for number, folder in enumerate(folders) if not folder.state["finished"]]

    def trial(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        folder, (labels, config) = folders[due[point["number"]]], trials[due[point["number"]]]
        return recorded(folder, labels, run_trial(folder, config, setting.scans(config), examiner))

    logger.info("%d trials, of which %d are done.", len(trials), len(trials) - len(due))
    if due:
        with ray_session():
            from parcelle.cluster.tuning import run_grid

            announce = _announcer(lambda point: folders[due[point["number"]]], examiner.metric, len(due))
            run_grid(trial, len(due), _pool(setting), announce)

    table, seeds = trial_table(folders, [point for point, _ in trials]), len(plan.seeds)
    results = [
        Row(
            labels,
            on,
            {
                at: each.predictions
                for at, each in enumerate(folders[row * seeds :][:seeds])
                if each.state["finished"]
            },
        )
        for row, ((labels, _), on) in enumerate(zip(rows, atlases, strict=True))
    ]
    logger.info("Scoring tangent ridge on the same folds.")
    summary = summarise(examiner, results, {on: setting.tangent(on) for on in set(atlases)})
    winner = None
    if summary["seeds"].any():
        # The best row's first seed: its best seed would be chosen by luck.
        row = int((examiner.sign * summary["mean"]).idxmax())
        winner = row * seeds + min(results[row].by_seed)
    facts = {**blank.facts, "Folds": len(examiner.folds)}
    return (
        replace(blank, facts=facts, trials=table, varied=list(rows[0][0]), winner=winner, summary=summary),
        folders,
        examiner,
    )


def _search(
    setting: _Setting, search: SearchConfig, blank: SweepFindings
) -> tuple[SweepFindings, list[TrialFolder], Examiner]:
    validation, test = setting.examiner.split(search.test_share)
    corner = {
        key: values.low if isinstance(values, Range) else values[0] for key, values in search.space.items()
    }
    base = setting.checked(setting.config(corner)).config  # A mistyped key fails here, and not in each trial.

    def folder_of(point: dict[str, Any]) -> TrialFolder:
        return TrialFolder.of(setting.root, sorted(point.items()))

    def scores(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        config = _in_trial(setting.config(point))
        yield from run_trial(folder_of(point), config, setting.scans(config), validation, search.rungs)

    def started() -> list[TrialFolder]:
        found = [TrialFolder(child) for child in (setting.root / "trials").children()]
        return sorted(
            (each for each in found if "point" in each.state), key=lambda each: each.state["started"]
        )

    with ray_session():
        from parcelle.cluster.tuning import importance, run_search

        # Once the test people have been scored, more trials would be chosen with knowledge of them.
        if not (setting.root / "test.safetensors").exists():
            run_search(
                lambda point: recorded(folder_of(point), point, scores(point)),
                search,
                base.seed,
                [folder.state["point"] for folder in started()],
                _pool(setting),
                _announcer(folder_of, validation.metric, search.trials),
            )
    folders = started()
    states = [folder.state for folder in folders]
    table = trial_table(folders, [state["point"] for state in states])
    findings = replace(blank, trials=table, varied=list(search.space))
    finished = table[table["status"] == "finished"]
    if finished.empty:
        return findings, folders, validation

    winner = int((validation.sign * finished["score"]).idxmax())
    bundle = Bundle.load(folders[winner].location / "model")
    if not (setting.root / "test.safetensors").exists():
        save_predictions(setting.root / "test.safetensors", test.predict(bundle))
    said = load_predictions(setting.root / "test.safetensors")
    linear = test.predict_by_tangent(test.atlases_for(bundle.atlases))
    comparison = test.board({"model": [said], "tangent": [linear]}).compare("model", "tangent")
    tested = TestScore(
        test.study.people - validation.study.people, test.score(said), test.score(linear), comparison
    )
    shares = importance(search, [(state["point"], state["scores"][0]) for state in states if state["scores"]])
    facts = {**blank.facts, "Validation people": validation.study.people, "Test people": tested.people}
    return replace(findings, facts=facts, winner=winner, test=tested, importance=shares), folders, validation
