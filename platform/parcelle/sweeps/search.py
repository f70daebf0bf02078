"""A search: trials are ranked on validation people, and the winner meets the test people once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from parcelle.cluster.search_space import Range, SearchConfig
from parcelle.cluster.session import ray_session
from parcelle.core.cache import Cache
from parcelle.model import Model
from parcelle.study.publication import names_people
from parcelle.sweeps.config import changed
from parcelle.sweeps.context import SweepContext
from parcelle.sweeps.results import SweepResults, Swept, TestScore, trial_table
from parcelle.sweeps.trials import TrialFolder, recorded, remembered, run_trial


def sweep_search(context: SweepContext, search: SearchConfig, blank: SweepResults) -> Swept:
    validation, test = context.scorer.split(search.test_share)
    corner = {key: each.low if isinstance(each, Range) else each[0] for key, each in search.space.items()}
    run = context.checked(context.config(corner))  # A mistyped key fails here, not in each trial.
    same_people = not any(key.partition(".")[0] == "data" for key in search.space)
    base, linked = run.config, run.linked if same_people else None
    cache = Cache(context.root)
    closed = cache.entry("the test people have been scored")
    damaged = [TrialFolder(each).restart_if_damaged() for each in (context.root / "trials").children()]

    def folder_of(point: dict[str, Any]) -> TrialFolder:
        return TrialFolder.of(context.root, sorted(point.items()))

    def scores(point: dict[str, Any]) -> Iterator[tuple[int, float]]:
        config = changed(base.model_dump(), point)  # The config's file may be on the driver's node alone.
        yield from run_trial(
            folder_of(point), config, context.scans(config), validation, search.rungs, linked=linked
        )

    # Once the test people have been scored, more trials would be chosen with knowledge of them.
    if not closed.read() or any(damaged):
        with ray_session():
            from parcelle.cluster.tuning import run_search

            run_search(
                lambda point: recorded(folder_of(point), point, scores(point)),
                search,
                base.seed,
                [folder.state["point"] for folder in _started(context)],
                context.trial_resources(),
                context.announcer(folder_of, search.trials),
            )
    folders = _started(context)
    states = [folder.state for folder in folders]
    table = trial_table(folders, [state["point"] for state in states])
    for key, choices in search.space.items():
        if isinstance(choices, list):
            people = context.scans(base).scans
            hidden = (at for at, each in enumerate(choices) if names_people({key: each}, people))
            table[key] = table[key].replace({choices[at]: f"choice {at + 1}" for at in hidden})
    results = replace(blank, trials=table, varied=list(search.space))
    finished = table[table["status"] == "finished"]
    if finished.empty:
        return Swept(results, folders, validation.study)

    from parcelle.cluster.tuning import importance

    winner = int((validation.sign * finished["score"]).idxmax())
    backbone = Model.load(folders[winner].location / "model").backbone
    closed.write(True)
    said = remembered(cache.entry("test", folders[winner].location.name), lambda: test.predict(backbone))
    linear = test.predict_by_baseline(test.atlases_for(backbone.atlases))
    comparison = test.compare([said], [linear])
    people = test.people - validation.people
    results = replace(
        results,
        facts={**blank.facts, "Validation people": validation.people, "Test people": people},
        winner=winner,
        test=TestScore(people, test.score(said), test.score(linear), comparison),
        importance=importance(
            search, [(each["point"], each["scores"][0]) for each in states if each["scores"]]
        ),
    )
    return Swept(results, folders, validation.study, winner)


def _started(context: SweepContext) -> list[TrialFolder]:
    found = [TrialFolder(child) for child in (context.root / "trials").children()]
    return sorted((each for each in found if "point" in each.state), key=lambda each: each.state["started"])
