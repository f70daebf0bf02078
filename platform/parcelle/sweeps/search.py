"""A search: trials are ranked on validation people, and the winner meets the test people once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from parcelle.cluster.search_space import Range, SearchConfig
from parcelle.cluster.session import ray_session
from parcelle.model import Model
from parcelle.sweeps.config import changed
from parcelle.sweeps.records import trial_table
from parcelle.sweeps.results import SweepResults, TestScore
from parcelle.sweeps.setting import Setting, Swept
from parcelle.sweeps.trials import TrialFolder, recorded, remembered, run_trial


def sweep_search(setting: Setting, search: SearchConfig, blank: SweepResults) -> Swept:
    validation, test = setting.scorer.split(search.test_share)
    corner = {key: each.low if isinstance(each, Range) else each[0] for key, each in search.space.items()}
    base = setting.checked(setting.config(corner)).config  # A mistyped key fails here, not in each trial.
    tested = setting.root / "test.safetensors"

    def folder_of(point: dict[str, Any]) -> TrialFolder:
        return TrialFolder.of(setting.root, sorted(point.items()))

    def scores(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        config = changed(base.model_dump(), point)  # The config's file may be on the driver's node alone.
        yield from run_trial(folder_of(point), config, setting.scans(config), validation, search.rungs)

    # Once the test people have been scored, more trials would be chosen with knowledge of them.
    if not tested.exists():
        with ray_session():
            from parcelle.cluster.tuning import run_search

            run_search(
                lambda point: recorded(folder_of(point), point, scores(point)),
                search,
                base.seed,
                [folder.state["point"] for folder in _started(setting)],
                setting.trial_resources(),
                setting.announcer(folder_of, search.trials),
            )
    folders = _started(setting)
    states = [folder.state for folder in folders]
    table = trial_table(folders, [state["point"] for state in states])
    results = replace(blank, trials=table, varied=list(search.space))
    finished = table[table["status"] == "finished"]
    if finished.empty:
        return Swept(results, folders, validation.study)

    from parcelle.cluster.importance import importance

    winner = int((validation.sign * finished["score"]).idxmax())
    backbone = Model.load(folders[winner].location / "model").backbone
    said = remembered(tested, lambda: test.predict(backbone))
    linear = test.predict_by_tangent(test.atlases_for(backbone.atlases))
    comparison = test.compare([said], [linear])
    people = test.study.people - validation.study.people
    results = replace(
        results,
        facts={**blank.facts, "Validation people": validation.study.people, "Test people": people},
        winner=winner,
        test=TestScore(people, test.score(said), test.score(linear), comparison),
        importance=importance(
            search, [(each["point"], each["scores"][0]) for each in states if each["scores"]]
        ),
    )
    return Swept(results, folders, validation.study, winner)


def _started(setting: Setting) -> list[TrialFolder]:
    found = [TrialFolder(child) for child in (setting.root / "trials").children()]
    return sorted((each for each in found if "point" in each.state), key=lambda each: each.state["started"])
