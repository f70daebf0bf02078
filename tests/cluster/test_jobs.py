"""`ray job submit` with an MLflow server and S3 storage."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import parcelle
from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth
from tests.support.servers import mlflow_server, s3_server

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        synth("s3://scans/corpus", 80, regions=20, effect=2.0)
        yield environment


def test_a_corpus_on_s3_is_the_same_as_on_disk(s3, cohort):
    remote, local = parcelle.Corpus("s3://scans/corpus"), parcelle.Corpus(cohort)
    assert remote.fingerprint == local.fingerprint
    np.testing.assert_array_equal(remote.matrix(local.scans["scan"][9]), local.matrix(local.scans["scan"][9]))


def test_results_on_s3_are_replaced_and_the_users_files_kept(s3):
    out = Location.of("s3://scans/replaced")
    for name in ("tables/old.csv", "tables/new.csv"):
        with output_folder(out, "finetune", overwrite=True) as folder:
            (folder / name).write(b"ours")
        (out / "tables/mine.csv").write(b"mine")
    assert out.files() == [".parcelle-finetune.json", "tables/mine.csv", "tables/new.csv"]


def test_a_database_keeps_its_models_on_s3(s3, cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "head"))
    pretrain("default", cohort, "remote", ["train.epochs=0", "cluster.storage=s3://scans/kept"])
    shutil.rmtree(tmp_path / "head")
    assert any(
        name.endswith("bundle.json") for name in Location.of("s3://scans/kept/mlflow-artifacts").files()
    )
    assert len(parcelle.load("remote").embed(cohort)) == 80


def test_storage_that_only_one_node_can_see_is_refused_at_the_start(s3, ray_address):
    import ray

    # The nodes keep their own keys, and the second node's are wrong.
    ray.init(runtime_env={"env_vars": {"AWS_ENDPOINT_URL": s3["AWS_ENDPOINT_URL"]}}, log_to_driver=False)
    try:
        with pytest.raises(ParcelleError, match=r"^Node [^,]* cannot see s3://scans/unshared"):
            pretrain("default", "s3://scans/corpus", "unshared", ["cluster.storage=s3://scans/unshared"])
    finally:
        ray.shutdown()


def test_a_jobs_model_outlives_the_job(s3, ray_cluster, tmp_path, monkeypatch):
    with mlflow_server(tmp_path) as uri:
        variables = s3 | {"MLFLOW_TRACKING_URI": uri, "PARCELLE_HOME": str(tmp_path / "gone")}
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", ray_cluster.jobs]
        submit += ["--working-dir", ".", "--runtime-env-json", json.dumps({"env_vars": variables}), "--"]
        command = [
            sys.executable,
            "jobs/pretrain.py",
            "default",
            "--data",
            "s3://scans/corpus",
            "--name",
            "job",
        ]
        command += [
            "cluster.workers=2",
            "cluster.storage=s3://scans/work",
            "train.epochs=2",
            "train.checkpoint_seconds=0",
        ]
        done = subprocess.run(
            [*submit, *command], cwd=Path(__file__).parents[2], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        shutil.rmtree(tmp_path / "gone")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        facts = parcelle.load("job").facts
    assert facts["scans_seen"] == 2 * 72
    assert (Location.of("s3://scans/work/runs") / facts["run"] / "model/bundle.json").exists()
