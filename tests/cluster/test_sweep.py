import signal
import sys

import pandas as pd
import pytest
import yaml

import parcelle
from parcelle.cluster.session import ray_session
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.tracking.client import connect
from parcelle.workflows.finetune import finetune
from parcelle.workflows.sweep import sweep
from tests.support.graphs import SMALL
from tests.support.servers import running, wait_for

QUICK = [*SMALL, "train.epochs=4", "folds.repeats=1", "recipe.train.epochs=1"]


def write(folder, name, **content):
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return folder / f"{name}.yaml"


@pytest.mark.slow
def test_an_interrupted_grid_resumes_and_goes_on_past_a_failed_trial(cohort, home, ray_address, tmp_path):
    rows = {"paper": {"base": "gmae"}, "<b>ours": {}, "diverging": {"train.learning_rate": 1e30}}
    rows |= {"labels alone": {"base": "gdc", "method": "scratch"}, "ridge": {"method": "tangent"}}
    file, out = (
        write(tmp_path, "grid", base="transformer", seeds=[0, 1], grid={"Model": rows}),
        tmp_path / "out",
    )

    def models():
        return {
            file: file.stat().st_mtime for file in home.glob("sweeps/sweep-grid-*/trials/*/model/bundle.json")
        }

    command = [sys.executable, "-m", "parcelle", "sweep", file, "--data", cohort, "--out", out, *QUICK]
    with running(command, tmp_path / "log") as driver:
        wait_for(lambda: "1/9" in (tmp_path / "log").read_text() or driver.poll() is not None, "a trial")
        done = models()
        driver.send_signal(signal.SIGINT)
        assert driver.wait(120) == 130, (tmp_path / "log").read_text()

    results = sweep(file, cohort, out, QUICK)
    assert done.items() & models().items()
    trials = pd.read_parquet(out / "trials.parquet")
    assert trials["status"].tolist() == ["finished"] * 4 + ["failed"] * 2 + ["finished"] * 3
    assert "not finite" in trials["error"][5]
    assert trials["epochs"][6:].tolist() == [0, 0, 0]
    assert trials["score"][8] == pytest.approx(results.summary["tangent"][0])
    assert results.summary["mean"][:2].tolist() == pytest.approx(
        [trials["score"][:2].mean(), trials["score"][2:4].mean()]
    )
    assert results.summary["tangent"][0] > 0.8
    assert "<b>ours" not in (out / "report.html").read_text()

    winner = parcelle.load(results.registered)
    assert (winner.config.input.features == "log") == (results.summary["mean"][:2].idxmax() == 1)
    with connect() as client:
        runs = client.search_runs(
            [client.get_experiment_by_name("parcelle").experiment_id], "run_name LIKE 'sweep-grid%'"
        )
    (parent,) = (run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags)
    statuses = [run.info.status for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]
    assert sorted(statuses) == ["FAILED"] * 2 + ["FINISHED"] * 7
    with pytest.raises(ParcelleError, match="chosen by"):
        finetune("synthetic", results.registered, cohort, tmp_path / "leak")
    with pytest.raises(ParcelleError, match="another sweep"):
        sweep(file, cohort, out, [*QUICK, "seeds=[5]"])


def test_a_search_stops_trials_early_and_keeps_its_test_people_apart(cohort, ray_address, tmp_path):
    space = {
        "train.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
        "model.readout": ["mean", "max", "regions"],
        "data.where": ["age > 0", "subject != 'synthetic-00007'"],
    }
    file = write(tmp_path, "search", base="transformer", search={"trials": 8, "space": space})
    results = sweep(file, cohort, tmp_path / "out", QUICK)
    trials = results.trials.set_index("status")
    assert set(trials.index) == {"finished", "stopped early"}
    assert trials["epochs"]["stopped early"].max() < trials["epochs"]["finished"].min() == 4
    assert results.importance.keys() == space.keys()
    assert set(trials["data.where"]) == {"age > 0", "choice 2"}
    assert results.test.people == 20
    (record,) = parcelle.load(results.registered).record.labels
    assert len(record.among(select(cohort).scans)) == 60

    again = sweep(file, cohort, tmp_path / "out", QUICK)
    assert (again.registered, again.test) == (results.registered, results.test)


@pytest.mark.slow
def test_a_trial_with_two_workers_scores_as_one_with_one(cohort, ray_address, tmp_path):
    file = write(tmp_path, "wide", base="transformer", seeds=[0], grid={"Model": {"ours": {}}})
    two = sweep(file, cohort, tmp_path / "two", [*QUICK, "cluster.workers=2"], name="two").trials
    one = sweep(file, cohort, tmp_path / "one", QUICK, name="one").trials
    assert two["status"].tolist() == ["finished"], two["error"][0]
    assert two["validation_loss"][0] == pytest.approx(one["validation_loss"][0], rel=1e-3)
    assert two["score"][0] == pytest.approx(one["score"][0], abs=0.01)


def test_trials_that_would_reserve_unlike_workers_are_refused(cohort, tmp_path):
    file = write(tmp_path, "unlike", base="transformer", grid={"Model": {"wide": {"cluster.workers": 2}}})
    with pytest.raises(ParcelleError, match="cannot vary in a sweep"):
        sweep(file, cohort, tmp_path / "out", QUICK)


@pytest.mark.slow
def test_trials_that_never_find_room_end_at_the_limit_of_a_wait(ray_address, tmp_path, monkeypatch):
    from parcelle.cluster import tuning

    monkeypatch.setenv("PARCELLE_WAIT_SECONDS", "5")
    monkeypatch.setattr(tuning, "_SECONDS_TO_START", 0)
    resources = tuning.TrialResources({"CPU": 64}, None, Location.of(tmp_path / "records"))
    with ray_session(), pytest.raises(ParcelleError, match="Gave up after waiting 5 s for room for a trial"):
        tuning.run_grid(lambda point: iter([(1, 0.0)]), 1, resources, lambda point: None)
