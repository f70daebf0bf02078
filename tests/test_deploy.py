"""What can be checked of deploy/ without a container engine."""

import os
import shlex
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from parcelle.cli.main import build_parser
from parcelle.models.catalogue import load_config

ROOT = Path(__file__).resolve().parents[1]


def test_the_ray_job_runs_a_valid_command_on_as_many_gpus_as_it_gets():
    job, _ = yaml.safe_load_all((ROOT / "deploy/rayjob.yaml").read_text())
    _, script, *words = shlex.split(job["spec"]["entrypoint"])
    assert (ROOT / script).is_file()
    arguments, rest = build_parser().parse_known_args([Path(script).stem, *words])
    config = load_config(arguments.config, [*arguments.overrides, *rest])
    cluster = job["spec"]["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert config.cluster.workers == group["replicas"] * limits["nvidia.com/gpu"]
    assert cluster["authOptions"] == {"mode": "token"}


def test_mlflow_has_no_default_secret_and_listens_on_loopback():
    services = yaml.safe_load((ROOT / "deploy/mlflow/compose.yaml").read_text())["services"].values()
    settings = {name: value for service in services for name, value in service["environment"].items()}
    secrets = {name: value for name, value in settings.items() if "PASSWORD" in name or "SECRET" in name}
    assert len(secrets) == 4
    assert all(value.startswith(f"${{{name}:?") for name, value in secrets.items())
    assert [port for service in services for port in service.get("ports", [])] == ["127.0.0.1:5000:5000"]


def test_the_pods_and_the_network_policy_fit_the_schemas_of_kubernetes():
    job, policy = yaml.safe_load_all((ROOT / "deploy/rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}}
    groups = (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    for resource in (policy, *(pod | {"template": group["template"]} for group in groups)):
        assert kubernetes_validate.validate(resource, "1.34", strict=True) == "1.34"


@pytest.mark.parametrize("named", ["", "mlflow.example.org"])
def test_mlflow_still_answers_on_loopback_when_it_has_a_name(named, tmp_path, monkeypatch):
    from mlflow.server.security import get_allowed_hosts, is_allowed_host_header

    (tmp_path / "mlflow").write_text('#!/bin/sh\nprintf %s "$MLFLOW_SERVER_ALLOWED_HOSTS"')
    (tmp_path / "mlflow").chmod(0o755)
    needed = ("DATABASE_URI", "ARTIFACTS_URI", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
    given = dict.fromkeys(needed, "x") | {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path)}
    given["MLFLOW_SERVER_ALLOWED_HOSTS"] = named
    passed = subprocess.check_output(["bash", ROOT / "deploy/mlflow/serve.sh"], env=given, text=True)
    monkeypatch.setenv("MLFLOW_SERVER_ALLOWED_HOSTS", passed)
    hosts = ("127.0.0.1:5000", "localhost:5000", "mlflow.example.org", "other.example.org")
    assert [is_allowed_host_header(get_allowed_hosts(), host) for host in hosts] == [
        True,
        True,
        bool(named),
        False,
    ]


STAND_INS = {
    "scontrol": "echo head; echo second",
    # A step sees the four GPUs that the job asked for, and runs on the node that it names.
    "srun": """while [[ $1 == --* ]]; do [[ $1 == --nodelist=* ]] && export NODE=${1#*=}; shift; done
        CUDA_VISIBLE_DEVICES=0,1,2,3 exec "$@" """,
    "getent": """if [[ $2 == "${NODE:-head}" && -n $DEBIAN ]]; then echo "127.0.1.1 STREAM $2"
        elif [[ $2 == second ]]; then echo "10.0.0.2 STREAM $2"
        elif [[ -z $NO_DNS ]]; then echo "10.0.0.1 STREAM $2"; else exit 2; fi""",
    "hostname": '[[ $NODE == head ]] && echo "fe80::1 10.0.0.1 172.17.0.1 "',
    "ray": """for word; do
          [[ $word == --num-gpus=* ]] && (( ${word#*=} > 4 )) && exit 1
        done
        echo "$NODE $*" >> "$LOG" """,
    # Waiting for N nodes succeeds once they have started.
    "python": """if [[ $1 == -c ]]; then [[ $2 =~ "< "([0-9]+) ]] && (( $(wc -l < "$LOG") >= BASH_REMATCH[1] ))
        else echo "driver $RAY_ADDRESS $*" >> "$LOG"; fi""",
    "sleep": "exec /bin/sleep 0.05",
}


@pytest.mark.parametrize(("debian", "no_dns"), [("", ""), ("yes", ""), ("yes", "yes")])
def test_slurm_starts_on_nodes_with_spare_gpus_whatever_the_heads_name_resolves_to(debian, no_dns, tmp_path):
    (tmp_path / "bin").mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (log := tmp_path / "log").touch()
    job = {"JOB_ID": "7", "JOB_NODELIST": "two", "CPUS_PER_TASK": "16", "GPUS_ON_NODE": "8"}
    given = {f"SLURM_{name}": value for name, value in job.items()} | {"DEBIAN": debian, "NO_DNS": no_dns}
    given |= {"PARCELLE_HOME": tmp_path, "PARCELLE_ENV": tmp_path, "LOG": log, "PATH": os.defpath}
    subprocess.run(["bash", ROOT / "deploy/slurm.sbatch", "doctor"], env=given, check=True)
    head, second, driver = (line.split() for line in log.read_text().splitlines())
    assert {"head", "--head", "--node-ip-address=10.0.0.1"} <= set(head)
    assert {"second", "--address=10.0.0.1:20007", "--node-ip-address=10.0.0.2"} <= set(second)
    assert driver == ["driver", "10.0.0.1:20007", "-m", "parcelle", "doctor"]
