"""A whole sweep: plan it, run its trials, record them in MLflow, and register the winner."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from parcelle.bundle.files import is_bundle
from parcelle.core.cache import cache_key
from parcelle.core.config import flatten
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import LOCAL, Executor
from parcelle.core.storage import Location, run_storage
from parcelle.core.wording import file_name, without_paths
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.store import Place
from parcelle.evaluation.methods import table_title
from parcelle.evaluation.studies import open_study
from parcelle.heads.feature_sets import table_features
from parcelle.model import Model
from parcelle.models.catalogue import load_config
from parcelle.pretraining.chosen_settings import note_choice
from parcelle.pretraining.preparation import Pretraining
from parcelle.pretraining.stages import complete, record, register
from parcelle.study.folds import make_folds
from parcelle.study.publication import names_people, public_filter
from parcelle.study.recipe import load_recipe
from parcelle.study.study import Study
from parcelle.sweeps.config import Sweep, load_sweep
from parcelle.sweeps.context import SweepContext
from parcelle.sweeps.grid import sweep_grid
from parcelle.sweeps.restoration import RestorationScorer
from parcelle.sweeps.results import SweepResults, Swept
from parcelle.sweeps.scoring import TrialScorer
from parcelle.sweeps.search import sweep_search
from parcelle.sweeps.trials import Scorer, TrialFolder
from parcelle.tracking.client import TrackingError
from parcelle.tracking.registry import require_valid_name
from parcelle.tracking.runs import Journal, TrackedRun

logger = logging.getLogger(__name__)

_MARKER, _TRIALS = "sweep.json", "trials.parquet"
_PARENT = "mlflow.parentRunId"


@dataclass(frozen=True)
class SweepRun:
    name: str
    key: str
    """It depends on the settings, the scans and the release. A sweep resumes only what has the same key."""
    context: SweepContext
    blank: SweepResults

    def require_own(self, out: Location) -> None:
        """Refuse to write over the finished results of a different sweep."""
        marker = out / _MARKER
        if marker.exists() and marker.read_json() != {"sweep": self.key} and (out / _TRIALS).exists():
            raise ParcelleError(
                f"{out} holds the results of another sweep, or of another release.", "Choose another --out."
            )

    def finish(self, out: Location) -> SweepResults:
        """Run the trials that are left, register the winner, and write the table of trials."""
        context, search = self.context, self.context.plan.search
        swept = sweep_search(context, search, self.blank) if search else sweep_grid(context, self.blank)
        results = replace(swept.results, registered=self._publish(swept))
        (out / _MARKER).write_json({"sweep": self.key})
        (out / _TRIALS).write(results.trials.to_parquet(index=False))
        return results

    def _publish(self, swept: Swept) -> str | None:
        """Write the trials to MLflow, and return the winner's place in the registry."""
        try:
            parent = _track(
                self.name, self.key, swept.results, swept.folders, self.context.config({}).cluster.storage
            )
            if swept.best_model is not None:
                chosen = swept.folders[swept.best_model]
                run = self.context.checked(Model.load(chosen.location / "model").config)
                return _register_winner(run, chosen, swept.judged_by, self, parent)
        except TrackingError as error:
            logger.warning("%s\nThe results are kept. Repeat the command to register the winner.", error)
        return None


def plan_sweep(
    source: str | os.PathLike[str],
    data: Place | Sequence[Place],
    eval_data: Place | Sequence[Place] | None,
    name: str,
    overrides: Sequence[str],
    executor: Executor = LOCAL,
) -> SweepRun:
    plan, pretraining, scoring = load_sweep(source, overrides)
    require_valid_name(name)
    base = plan.config({}, pretraining)
    scans = select(data, base.data.where, base.data.atlases)
    plan = _with_public_labels(plan, scans)
    if base.model.encoder == "restorer" and not plan.recipe:
        scorer, identity, facts = _by_restoration(plan, pretraining, scoring, scans, eval_data)
    else:
        scorer, identity, facts = _by_recipe(plan, scoring, scans, eval_data or data, executor)
    identity += [each.model_dump_json(exclude={"cluster"}) for each in (base, plan)]
    key = f"{name}-{cache_key(identity, scans.fingerprint, scorer.scans.fingerprint)[:16]}"
    root = run_storage(base.cluster.storage) / "sweeps" / key
    context = SweepContext(plan, pretraining, [each.location for each in scans.sources], scorer, root)
    settings = [*(f"{key}={value}" for key, value in plan.settings.items()), *pretraining]
    blank = SweepResults(
        plan.description,
        scorer.metric,
        scans.synthetic or scorer.scans.synthetic,
        {"Base config": _quoted(plan.base, settings, base.data.where, scans), **facts},
        pd.DataFrame(),
        (),
        baseline=scorer.baseline,
        restored=scorer.scans.restored,
        subjects=frozenset(name for each in (scans, scorer.scans) for name in each.whole().scans["subject"]),
    )
    return SweepRun(name, key, context, blank)


def _with_public_labels(plan: Sweep, scans: Selection) -> Sweep:
    """A choice that picks out people may be named after them, and its name goes to the report and to MLflow."""
    grid = {
        axis: {
            f"choice {at}" if names_people(changes, scans.scans) else label: changes
            for at, (label, changes) in enumerate(choices.items(), 1)
        }
        for axis, choices in plan.grid.items()
    }
    return plan.model_copy(update={"grid": grid})


def _by_recipe(
    plan: Sweep, scoring: Sequence[str], scans: Selection, data: Place | Sequence[Place], executor: Executor
) -> tuple[Scorer, list[str], dict[str, object]]:
    """The scorer, what its scores depend on besides its scans, and its facts for the report."""
    recipe = plan.recipe or ("synthetic" if select(data).synthetic else "abide")
    study = open_study(data, load_recipe(recipe, scoring), lambda _: scans.atlases, executor)
    tables = {
        table_title(each): table_features(study, file) for each, file in study.recipe.embeddings.items()
    }
    identity = [study.recipe.model_dump_json(exclude={"cluster"}), study.units.to_csv()]
    facts = {
        "Recipe": _quoted(recipe, scoring, study.recipe.data.where, study.scans),
        "Labelled people": study.people,
        "Of these, in the pretraining corpus": len(set(study.units["person"]) & set(scans.scans["person"])),
    }
    scorer = TrialScorer(study, make_folds(study), tables)
    return scorer, identity + [space.digest for space in tables.values()], facts


def _by_restoration(
    plan: Sweep,
    pretraining: Sequence[str],
    scoring: Sequence[str],
    scans: Selection,
    eval_data: Place | Sequence[Place] | None,
) -> tuple[Scorer, list[str], dict[str, object]]:
    rows = [changes for _, changes in plan.rows([], {}, by_atlas=False)]
    if scoring or any(
        "method" in each or plan.config(each, pretraining).model.encoder != "restorer" for each in rows
    ):
        raise ParcelleError(
            "A sweep of restorers is scored by restoration error, so it takes no other model, no `method` and no key "
            "of a recipe.",
            "To score by a diagnosis, give recipe=RECIPE.",
        )
    scorer = RestorationScorer.of(scans, select(eval_data) if eval_data else None)
    return scorer, sorted(scorer.excluded), {}


def _quoted(config: str, overrides: Sequence[str], where: str | None, scans: Selection) -> str:
    """A config and its overrides as a report may show them. The filter is the one that they came to."""
    shown = [without_paths(each) for each in overrides if "where" not in each and "coding" not in each]
    return " ".join(
        [file_name(config), *shown, *([f"data.where={public_filter(where, scans.scans)}"] if where else [])]
    )


def _track(
    name: str, key: str, results: SweepResults, folders: Sequence[TrialFolder], storage: str | None
) -> TrackedRun:
    """The sweep's MLflow run, with a child run for each trial."""
    parent = TrackedRun.start(name, results.facts, {"synthetic": results.synthetic}, key, storage)
    for row, folder in zip(results.trials.to_dict("records"), folders, strict=True):
        params = {column: row[column] for column in (*results.varied, "seed") if column in row}
        tags = {_PARENT: parent.id, "synthetic": results.synthetic}  # Not the error, which can name people.
        child = TrackedRun.start(f"{name}-{row['trial']}", params, tags, f"{key}-{folder.location.name}")
        child.log_many(dict(enumerate(folder.state.get("history", ()), 1)))
        if row["status"] != "failed":
            child.log({results.metric: row["score"]})
        child.finish({"finished": "FINISHED", "failed": "FAILED"}.get(row["status"], "KILLED"))
    if results.test:
        parent.log(
            {
                f"test_{results.metric}": results.test.model,
                f"test_tangent_{results.metric}": results.test.tangent,
            }
        )
    parent.finish()
    return parent


def _register_winner(
    run: Pretraining, trial: TrialFolder, judged_by: Study | None, sweep: SweepRun, parent: TrackedRun
) -> str:
    """Register the winning trial. Its training record notes that the labels of `judged_by` chose it."""
    name, key, plan = sweep.name, sweep.key, sweep.context.plan
    folder = run_storage(run.config.cluster.storage) / "runs" / f"{key}-{trial.location.name}"
    if not is_bundle(folder / "model"):
        record(run, folder)
        model = complete(run, Model.load(trial.location / "model"), folder)
        labelled = [(judged_by.target.to_json(), judged_by.scans)] if judged_by else []
        chosen = model.record.with_labels(labelled, "selection")
        replace(model, record=chosen, facts={**model.facts, "sweep": key}).save(folder / "model")
    note_choice(folder, run.config, plan.varied, load_config(plan.base))
    journal = Journal(
        name,
        f"{key}-{trial.location.name}",
        flatten(run.config.model_dump(mode="json")),
        {_PARENT: parent.id},
    )
    return register(Model.load(folder / "model"), name, journal).uri
