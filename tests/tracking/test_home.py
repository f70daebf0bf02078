import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import parcelle
from parcelle.tracking import registry
from parcelle.tracking.client import TrackingError, connect
from parcelle.tracking.runs import TrackedRun
from parcelle.workflows.finetune import finetune
from parcelle.workflows.pretrain import pretrain
from tests.support.cohorts import QUICK as QUICK_RECIPE
from tests.support.releases import FIRST

QUICK = ["cluster.engine=torch", "train.epochs=1"]
SERIES = [np.random.default_rng(0).normal(size=(50, 20))]


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))
    return FIRST.copy_home(tmp_path / "home")


def test_a_home_of_0_1_0_works_after_each_move_whatever_its_path(old_home, cohort, monkeypatch):
    import mlflow.pyfunc

    home, names = old_home, ["brain@champion"]
    for at, folder in enumerate(["50% #1 ?x=ü%20'", "plain"]):
        home = home.rename(home.with_name(folder))
        monkeypatch.setenv("PARCELLE_HOME", str(home))
        names.append(pretrain("default", cohort, f"moved{at}", QUICK).uri)
        assert all(parcelle.load(name).atlases for name in names)
        assert [each.name for each in home.parent.iterdir()] == [folder]
    with connect() as client:
        assert mlflow.pyfunc.load_model(client.get_model_version_download_uri("brain", "1"))


def test_an_interrupt_while_the_database_is_made_leaves_none(tmp_path, monkeypatch):
    from sqlalchemy import Engine, event

    def interrupt(connection, cursor, statement, *_):
        if "CREATE TABLE model_versions" in statement:
            raise KeyboardInterrupt

    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "odd %41 #?"))
    event.listen(Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            registry.versions()
    finally:
        event.remove(Engine, "after_cursor_execute", interrupt)
    assert not list(tmp_path.rglob("*.db*"))
    assert registry.versions() == []
    assert [each.parent.name for each in tmp_path.rglob("*.db*")] == ["odd %41 #?"]


def test_a_database_that_0_1_0_left_half_made_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript("CREATE TABLE experiments (name); CREATE TABLE _alembic_tmp_runs (name);")
    assert TrackedRun.start("first", {}).id


def test_a_damaged_database_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path))
    shutil.copy(__file__, tmp_path / "mlflow.db")
    with pytest.raises(parcelle.ParcelleError, match="not a database"):
        registry.versions()
    assert (tmp_path / "mlflow.db").read_text().startswith("import shutil")


def test_a_deleted_experiment_stays_deleted_and_work_goes_on(old_home, cohort):
    with connect() as client:
        client.delete_experiment(client.get_experiment_by_name("parcelle").experiment_id)
    assert len(parcelle.load(pretrain("default", cohort, "after", QUICK).uri).embed(cohort)) == 80
    assert parcelle.load("brain@champion").atlases
    with connect() as client:
        experiments = [each.experiment_id for each in client.search_experiments()]
        assert [run.info.run_name for run in client.search_runs(experiments)] == ["after"]


def test_no_subject_in_a_filter_reaches_mlflow(old_home, cohort, tmp_path):
    where = "data.where=subject != 'synthetic-00007'"
    model = pretrain("default", cohort, "choosy", [*QUICK, where]).uri
    finetune("synthetic", model, cohort, tmp_path / "results", [*QUICK_RECIPE, where])
    TrackedRun.start("sweep", {"Base config": f"default {where}", "data": {"where": where[11:]}})
    stored = [old_home / "mlflow.db", *filter(Path.is_file, (old_home / "artifacts").rglob("*"))]
    assert not [file for file in stored if b"synthetic-00007" in file.read_bytes()]
    assert "synthetic-00007" in next(old_home.glob("runs/choosy-*/run.json")).read_text()
    assert parcelle.load("choosy-synthetic").config.data.where == "(withheld)"


@pytest.mark.parametrize("storage", ["shared", None])
def test_models_in_a_database_outlast_the_home_that_registered_them(storage, cohort, tmp_path, monkeypatch):
    (tmp_path / "database").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/database/mlflow.db")
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "head"))
    with connect() as client:  # As release 0.2.0 left it.
        client.create_experiment("parcelle", (tmp_path / "head/artifacts").as_uri())
    pretrain(
        "default", cohort, "lasting", [*QUICK, *[f"cluster.storage={tmp_path / 'shared'}"] * bool(storage)]
    )
    expected = parcelle.load("lasting").embed(cohort)
    shutil.rmtree(tmp_path / "head")
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "laptop"))
    np.testing.assert_array_equal(parcelle.load("lasting").embed(cohort), expected)
    assert (tmp_path / (storage or "database") / "mlflow-artifacts").stat().st_mode & 0o007 == 0


def test_a_database_with_no_place_for_models_is_refused_before_training(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://lab:secret@127.0.0.1:1/mlflow")
    with pytest.raises(TrackingError, match=r"no place for their files.*cluster.storage") as refusal:
        pretrain("default", cohort, "homeless", QUICK)
    assert "secret" not in str(refusal.value)
    assert not list(tmp_path.glob("runs/*"))
