"""A whole sweep: what tells it from another, its trials, and its winner in the registry."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, run_storage
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.evaluation.methods import table_title
from parcelle.evaluation.studies import open_study
from parcelle.heads.feature_sets import table_features
from parcelle.model import Model
from parcelle.study.folds import make_folds
from parcelle.study.recipe import load_recipe
from parcelle.sweeps.config import load_sweep
from parcelle.sweeps.grid import sweep_grid
from parcelle.sweeps.records import crown, track
from parcelle.sweeps.results import SweepResults
from parcelle.sweeps.scoring import TrialScorer
from parcelle.sweeps.search import sweep_search
from parcelle.sweeps.setting import Setting, Swept
from parcelle.tracking.client import TrackingError
from parcelle.tracking.registry import require_valid_name

logger = logging.getLogger(__name__)

_MARKER, _TRIALS = "sweep.json", "trials.parquet"


@dataclass(frozen=True)
class SweepRun:
    name: str
    key: str
    """The same for the same settings and scans, so that such a sweep resumes."""
    setting: Setting
    blank: SweepResults

    def require_own(self, out: Location) -> None:
        marker = out / _MARKER
        if marker.exists() and marker.read_json() != {"sweep": self.key} and (out / _TRIALS).exists():
            raise ParcelleError(f"{out} holds the results of another sweep.", "Choose another --out.")

    def finish(self, out: Location) -> SweepResults:
        """Run the trials that are left, register the winner, and write the table of trials."""
        setting, search = self.setting, self.setting.plan.search
        swept = sweep_search(setting, search, self.blank) if search else sweep_grid(setting, self.blank)
        results = replace(swept.results, registered=self._publish(swept))
        (out / _MARKER).write_json({"sweep": self.key})
        (out / _TRIALS).write(results.trials.to_parquet(index=False))
        return results

    def _publish(self, swept: Swept) -> str | None:
        """Write the trials to MLflow, and return the winner's place in the registry."""
        try:
            parent = track(self.name, self.key, swept.results, swept.folders)
            if swept.best_model is not None:
                chosen = swept.folders[swept.best_model]
                run = self.setting.checked(Model.load(chosen.location / "model").config)
                return crown(run, chosen, swept.judged_by, self.name, self.key, parent)
        except TrackingError as error:
            logger.warning("%s\nThe results are kept. Repeat the command to register the winner.", error)
        return None


def plan_sweep(
    source: str | os.PathLike[str],
    data: Place | Sequence[Place],
    eval_data: Place | Sequence[Place] | None,
    name: str,
    overrides: Sequence[str],
) -> SweepRun:
    plan, pretraining, scoring = load_sweep(source, overrides)
    require_valid_name(name)
    base = plan.config({}, pretraining)
    scans = select(data, base.data.where, base.data.atlases)
    recipe = plan.recipe or ("synthetic" if select(eval_data or data).synthetic else "abide")
    study = open_study(eval_data or data, load_recipe(recipe, scoring), lambda _: scans.atlases)
    tables = {
        table_title(each): table_features(study, file) for each, file in study.recipe.embeddings.items()
    }
    scorer = TrialScorer(study, make_folds(study), tables)

    identity = [each.model_dump_json(exclude={"cluster"}) for each in (base, plan, study.recipe)]
    identity += [scans.fingerprint, study.scans.fingerprint, study.units.to_csv()]
    identity += [space.digest for space in tables.values()]
    key = f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    root = run_storage(base.cluster.storage) / "sweeps" / key
    setting = Setting(plan, pretraining, [each.location for each in scans.sources], scorer, root)
    facts = {
        "Base config": " ".join([plan.base, *(f"{k}={v}" for k, v in plan.settings.items()), *pretraining]),
        "Recipe": " ".join([recipe, *scoring]),
        "Labelled people": study.people,
        "Of these, in the pretraining corpus": len(set(study.units["person"]) & set(scans.scans["person"])),
    }
    synthetic = scans.synthetic or study.scans.synthetic
    blank = SweepResults(plan.description, scorer.metric, synthetic, facts, pd.DataFrame(), ())
    return SweepRun(name, key, setting, blank)
